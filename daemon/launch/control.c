#include "daemon/launch/control.h"

void launch_control(struct request *request)
{
    request_fail(request, WIRE__CAUSE__REFUSED, "launch is not built yet");
}

int launch_node_setup(char **args, struct error *error)
{
    return error_set(error, "launch is not built yet");
}

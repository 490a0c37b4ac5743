#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_run(char **args)
{
    return complain("run is not built yet");
}

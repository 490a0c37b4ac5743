#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_status(char **args)
{
    return complain("status is not built yet");
}

#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_up(char **args)
{
    return complain("up is not built yet");
}

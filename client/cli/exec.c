#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_exec(char **args)
{
    return complain("exec is not built yet");
}

#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_down(char **args)
{
    return complain("down is not built yet");
}

#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_withdraw(char **args)
{
    return complain("withdraw is not built yet");
}

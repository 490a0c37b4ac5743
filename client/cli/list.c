#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_list(char **args)
{
    return complain("list is not built yet");
}

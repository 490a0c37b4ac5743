#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_hosts(char **args)
{
    return complain("hosts is not built yet");
}

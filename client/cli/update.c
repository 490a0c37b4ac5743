#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_update(char **args)
{
    return complain("update is not built yet");
}

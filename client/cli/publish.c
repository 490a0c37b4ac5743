#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_publish(char **args)
{
    return complain("publish is not built yet");
}

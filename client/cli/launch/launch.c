#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_launch(char **args)
{
    return complain("launch is not built yet");
}

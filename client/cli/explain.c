#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_explain(char **args)
{
    return complain("explain is not built yet");
}

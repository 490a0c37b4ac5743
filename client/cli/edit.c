#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_edit(char **args)
{
    return complain("edit is not built yet");
}

#include "client/cli/verbs.h"
#include "proto/base/program.h"

int verb_doctor(char **args)
{
    return complain("doctor is not built yet");
}

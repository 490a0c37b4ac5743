#include "client/cli/queueing.h"

#include <string.h>

#include "proto/base/text.h"

static const struct submitter {
    const char *name;
    const char *const *waits; /* words with which it stays until the job ends */
    const char *variable;     /* that does the same */
} submitters[] = {
    {"sbatch", (const char *const[]){"--wait", "-W", NULL}, "SBATCH_WAIT"},
    {"qsub", (const char *const[]){"-I", "-sync", "block=true", "-Wblock=true", NULL}, NULL},
    {"bsub", (const char *const[]){"-K", "-I", "-Ip", "-Is", NULL}, NULL},
};

static bool waits(const struct submitter *submitter, char *const *args, const struct env *env)
{
    for (; *args; args++)
        if (text_is_one_of(*args, submitter->waits))
            return true;
    return submitter->variable && env_get(env, submitter->variable);
}

int queueing_check(char *const *argv, const struct env *env, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(submitters); i++)
        if (strcmp(text_basename(argv[0]), submitters[i].name) == 0 &&
            !waits(&submitters[i], argv + 1, env))
            return error_set(error,
                             "%s only queues the job, and the map would be gone when it starts; "
                             "put rankenv inside the batch script",
                             submitters[i].name);
    return 0;
}

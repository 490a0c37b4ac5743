#include "client/cli/queueing.h"

#include <string.h>

#include "proto/base/text.h"

static const struct submitter {
    const char *name;
    const char *const *waits; /* options with which it stays until the job ends */
    const char *variable;     /* that does the same */
} submitters[] = {
    {"sbatch", (const char *const[]){"--wait", "-W", NULL}, "SBATCH_WAIT"},
    {"qsub", (const char *const[]){"-I", "block=true", "-Wblock=true", NULL}, NULL},
    {"bsub", (const char *const[]){"-K", "-I", "-Ip", "-Is", NULL}, NULL},
};

static bool may_take_next_word(const char *word)
{
    return word[0] == '-' && !strchr(word, '=') && !strpbrk(word, "0123456789");
}

/* Words after the job's script are the script's own. Where a flag hides the script, this errs
 * towards running the command, and the receipts then tell. */
static bool waits(const struct submitter *submitter, char *const *argv, const struct env *env)
{
    for (char *const *word = argv + 1; *word; word++) {
        if (text_is_one_of(*word, submitter->waits) ||
            (strcmp(word[-1], "-sync") == 0 && **word == 'y'))
            return true;
        if (**word != '-' && !may_take_next_word(word[-1]))
            break;
    }
    return submitter->variable && env_get(env, submitter->variable);
}

int queueing_check(char *const *argv, const struct env *env, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(submitters); i++)
        if (strcmp(text_basename(argv[0]), submitters[i].name) == 0 &&
            !waits(&submitters[i], argv, env))
            return error_set(error,
                             "%s only queues the job, and the map would be gone when it starts; "
                             "put rankenv inside the batch script",
                             submitters[i].name);
    return 0;
}

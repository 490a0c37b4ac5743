/* qsub of PBS and Grid Engine, and LSF's bsub. Their jobs can't be given a map to keep, so they are
 * refused unless they stay until the job ends. */
#include <string.h>

#include "client/launchers/hooks.h"
#include "proto/util/text.h"

static bool may_take_next_word(const char *word)
{
    return word[0] == '-' && !strchr(word, '=') && !strpbrk(word, TEXT_DIGITS);
}

/* Words after the job's script are the script's own. Where a flag hides the script, this errs
 * towards running the command, and the receipts then tell. */
static bool waits(const char *const *options, char *const *argv)
{
    for (char *const *word = argv + 1; *word; word++) {
        if (text_is_one_of(*word, options) || text_after(*word, "-I") ||
            strstr(*word, "block=true") || (strcmp(word[-1], "-sync") == 0 && **word == 'y'))
            return true;
        if (**word != '-' && !may_take_next_word(word[-1]))
            break;
    }
    return false;
}

static int rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                        struct error *error)
{
    static const char *const of_qsub[] = {"--version", "-help", NULL};
    static const char *const of_bsub[] = {"-K", "-h", "-V", NULL};
    if (!waits(strcmp(hook->launcher_name, "qsub") == 0 ? of_qsub : of_bsub, command->words))
        return launcher_refuse_queueing(hook->launcher_name, error);
    /* The job's script gets this environment, and has no shim to hide. */
    hooks_arm(env, hook, HOOKS_VISIBLE);
    return 0;
}

const struct launcher launcher_qsub = {
    .name = "qsub",
    .programs = (const char *const[]){"qsub", "bsub", NULL},
    .rewrite_argv = rewrite_argv,
};

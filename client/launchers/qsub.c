/* qsub of PBS and Grid Engine, and LSF's bsub. Their jobs can't be given a map to keep, so they are
 * refused unless they stay until the job ends. */
#include <string.h>

#include "client/launchers/hooks.h"
#include "proto/util/text.h"

static bool may_take_next_word(const char *word)
{
    return word[0] == '-' && !strchr(word, '=') && !strpbrk(word, TEXT_DIGITS);
}

static bool option_makes_it_wait(const char *const *options, const char *before, const char *word)
{
    if (text_is_one_of(word, options) || text_after(word, "-I") || strstr(word, "block=true"))
        return true;
    return strcmp(before, "-sync") == 0 && *word == 'y';
}

/* Whether the command stays until its job ends, or queues none. `options` are this program's own
 * flags for that. Words after the job's script are the script's. Where the script can't be told
 * from an option's value, this errs towards running the command; missing receipts then show it. */
static bool waits_for_job(const char *const *options, char *const *argv)
{
    for (size_t i = 1; argv[i]; i++) {
        if (option_makes_it_wait(options, argv[i - 1], argv[i]))
            return true;
        if (*argv[i] != '-' && !may_take_next_word(argv[i - 1]))
            break;
    }
    return false;
}

static int qsub_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                             struct error *error)
{
    static const char *const qsub_options[] = {"--version", "-help", NULL};
    static const char *const bsub_options[] = {"-K", "-h", "-V", NULL};
    bool is_qsub = strcmp(hook->launcher_name, "qsub") == 0;
    if (!waits_for_job(is_qsub ? qsub_options : bsub_options, command->words))
        return launcher_refuse_queueing(hook->launcher_name, error);
    /* The job's script is started elsewhere with a copy of this environment, so the shim must be
     * visible in it. */
    hooks_arm(env, hook, HOOKS_VISIBLE);
    return 0;
}

const struct launcher launcher_qsub = {
    .name = "qsub",
    .programs = (const char *const[]){"qsub", "bsub", NULL},
    .rewrite_argv = qsub_rewrite_argv,
};

/* qsub of PBS and Grid Engine, and LSF's bsub. Their jobs can't be given a map to keep, so they are
 * refused unless they stay until the job ends. */
#include <string.h>

#include "client/launchers/hooks.h"
#include "proto/step/shim.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static bool may_take_next_word(const char *word)
{
    return word[0] == '-' && !strchr(word, '=') && !strpbrk(word, TEXT_DIGITS);
}

/* Returns the index of the job's script, after which the words are the script's. Where it can't be
 * told from an option's value, this errs towards a later word. */
static size_t find_script(char *const *argv)
{
    static const char *const with_two_values[] = {"-pe", "-binding", NULL};
    size_t at = 1;
    for (; argv[at]; at++) {
        bool is_second_value = at > 2 && text_is_one_of(argv[at - 2], with_two_values);
        if (*argv[at] != '-' && !may_take_next_word(argv[at - 1]) && !is_second_value)
            break;
    }
    return at;
}

/* What the options say. Each way to wait belongs to one scheduler. */
struct submission {
    bool syncs;       /* Grid Engine waits for the job */
    bool blocks;      /* PBS does */
    bool stays;       /* LSF does, or the job is interactive, or none is queued */
    bool exports_all; /* -V */
};

static struct submission read_options(char *const *argv, bool is_qsub)
{
    static const char *const qsub_options[] = {"--version", "-help", NULL};
    static const char *const bsub_options[] = {"-K", "-h", "-V", NULL};
    struct submission job = {0};
    size_t script = find_script(argv);
    for (size_t i = 1; i < script; i++) {
        if (strcmp(argv[i - 1], "-sync") == 0)
            job.syncs = *argv[i] == 'y';
        job.blocks |= strstr(argv[i], "block=true") != NULL;
        job.stays |= text_is_one_of(argv[i], is_qsub ? qsub_options : bsub_options) ||
                     text_after(argv[i], "-I");
        job.exports_all |= strcmp(argv[i], "-V") == 0;
    }
    return job;
}

/* Grid Engine adds these to what else is exported. The job keeps its own PATH. */
static void export_hooks(struct argv *command, const struct env *env)
{
    struct buffer names = {0};
    struct env_variable change;
    struct env *plain = check_oom(env_copy(env));
    hooks_disarm(plain);
    env_unset(plain, SHIM_NESTED_VARIABLE);
    for (size_t cursor = 0; env_next_change(plain, env, &cursor, &change);)
        if (change.value && strcmp(change.name, "PATH") != 0)
            buffer_format(&names, "%s%s", names.size ? "," : "", change.name);
    size_t at = 1;
    /* -clear drops the options before it. */
    for (size_t i = 1, script = find_script(command->words); i < script; i++)
        if (strcmp(command->words[i], "-clear") == 0)
            at = i + 1;
    argv_insert(command, at, "-v");
    argv_insert(command, at + 1, xbuffer_text(&names));
    buffer_release(&names);
    env_destroy(plain);
}

static int qsub_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                             struct error *error)
{
    struct submission job = read_options(command->words, strcmp(hook->launcher_name, "qsub") == 0);
    if (!job.syncs && !job.blocks && !job.stays)
        return launcher_refuse_queueing(hook->launcher_name, error);
    /* In PBS, a -v of ours would replace the script's. */
    if (job.blocks && !job.exports_all)
        return error_set(error, "qsub gives the job none of this environment, and so no map; add "
                                "-V, or put rankenv inside the script");
    /* The job's script is started elsewhere with a copy of this environment, so the shim must be
     * visible in it. */
    hooks_arm(env, hook, HOOKS_VISIBLE);
    if (job.syncs)
        export_hooks(command, env);
    return 0;
}

const struct launcher launcher_qsub = {
    .name = "qsub",
    .programs = (const char *const[]){"qsub", "bsub", NULL},
    .rewrite_argv = qsub_rewrite_argv,
};

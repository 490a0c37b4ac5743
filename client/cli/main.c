/* rankenv: chooses the verb. Only the first word can be one, and without one the verb is run.
 *
 * Values on the command line may be secrets. The verbs therefore get a copy of the words, and the
 * values are overwritten in the originals, which ps shows. */
#include <stdio.h>
#include <string.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/verbs.h"
#include "client/launchers/command_line.h"
#include "client/launchers/hooks.h"
#include "proto/util/argv.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static int run_default_verb(char **args);

static const struct verb {
    const char *name;
    int (*main)(char **args);
    const char *summary;
} verbs[] = {
    {"run", run_default_verb, "run a launcher, a script or any program with a map (the default)"},
    {"launch", verb_launch, "start the ranks too"},
    {"exec", verb_exec, "apply a map to this one process"},
    {"publish", verb_publish, "publish a map for every launcher in this shell"},
    {"update", verb_update, "add rules to a published map"},
    {"edit", verb_edit, "change a published map in $EDITOR"},
    {"withdraw", verb_withdraw, "end a published map"},
    {"explain", verb_explain, "show what a rank would get, and which rule decides it"},
    {"list", verb_list, "list your published maps"},
    {"status", verb_status, "show which ranks took which version"},
    {"diff", verb_diff, "show what differs between the ranks of a record, or between two records"},
    {"up", verb_up, "keep daemons running on some nodes, for faster launches"},
    {"down", verb_down, "end those daemons"},
    {"hosts", verb_hosts, "expand a host list or the current allocation"},
    {"doctor", verb_doctor, "check the daemon, authentication, nodes and launchers"},
};

/* `word` may be NULL. */
static const struct verb *find_verb(const char *word)
{
    if (!word)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strcmp(word, verbs[i].name) == 0)
            return &verbs[i];
    return NULL;
}

static bool is_verb(const char *word)
{
    return find_verb(word) != NULL;
}

static int run_default_verb(char **args)
{
    return verb_run(args, is_verb);
}

static void print_help(void)
{
    puts("Usage: rankenv [run] RULES [--] COMMAND...\n"
         "       rankenv VERB ...\n"
         "\n"
         "env(1) for parallel jobs: every rank gets these variables, whichever launcher\n"
         "starts it.\n"
         "\n"
         "  rankenv MASTER_PORT=1234 GPUS=0,1 srun -N2 ./app\n"
         "  rankenv --preset torch mpirun -n 8 python train.py\n"
         "\n"
         "Verbs (each has its own --help):");
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        printf("  %-10s%s\n", verbs[i].name, verbs[i].summary);
    putchar('\n');
    options_print_rules_help();
    puts("\nThe exit status is the command's own, or 128 plus the signal that ended it;\n"
         "125 if rankenv failed, 126 if the command can't run, 127 if it wasn't found.");
}

/* A first word that is no rule and no program may be a mistyped verb. */
static int run_or_suggest(char **args)
{
    struct error error;
    char path[PATH_MAX];
    if (args[0][0] == '-' || strpbrk(args[0], "=/"))
        return run_default_verb(args);
    if (exec_find(args[0], env_get(head_env(), "PATH"), path, &error) != EXIT_NOT_FOUND)
        return run_default_verb(args);

    struct suggestion nearest = {.typed = args[0]};
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        text_suggest(&nearest, verbs[i].name);
    const char *hint = options_file_hint(args[0]);
    if (strcmp(args[0], "version") == 0)
        hint = "; did you mean --version?";
    else if (!*hint)
        hint = nearest.hint;
    log_error("%s%s", error.text, hint);
    return EXIT_NOT_FOUND;
}

static int dispatch_verb(char **args)
{
    if (!args[0])
        return log_error("no command given; see rankenv --help");
    if (strcmp(args[0], "help") == 0 && find_verb(args[1]))
        return find_verb(args[1])->main((char *[]){"--help", NULL});
    if (text_is_one_of(args[0], (const char *[]){"help", "--help", "-h", NULL})) {
        print_help();
        return 0;
    }
    if (strcmp(args[0], "--version") == 0) {
        puts("rankenv " RANKENV_VERSION);
        return 0;
    }
    const struct verb *verb = find_verb(args[0]);
    return verb ? verb->main(args + 1) : run_or_suggest(args);
}

/* Whether word `i` is the VALUE in a launcher's "-genv NAME VALUE", or the like. */
static bool is_separate_value(char *const *words, size_t i)
{
    if (i < 2)
        return false;
    return command_is_option(words[i - 2], "genv env mca gmca") && !strchr(words[i - 1], '=');
}

/* Returns a copy of the words, and overwrites the values in the originals. The words of the command
 * are masked too, since it may be another rankenv with rules of its own. */
static char **copy_and_mask_args(char **shown)
{
    static struct argv copy;
    argv_init(&copy, (char *[]){NULL});
    for (size_t i = 0; shown[i]; i++) {
        argv_add(&copy, shown[i]);
        check_oom_status(copy.failed ? -1 : 0);
        if (is_separate_value(copy.words, i))
            memset(shown[i], '*', strlen(shown[i]));
        /* MXNet's spelling has a colon in place of the equals sign. */
        char *separator = strpbrk(shown[i], "=:");
        if (separator)
            memset(separator + 1, '*', strlen(separator + 1));
    }
    return check_oom(copy.words);
}

int main(int argc, char **argv)
{
    head_guard_descriptors();
    /* The environment is recorded before the shim's variables are removed from it. */
    head_env();
    hooks_leave_process();
    char **args = copy_and_mask_args(argc > 0 ? argv + 1 : argv);
    int status = dispatch_verb(args);
    if (fflush(stdout) != 0 || ferror(stdout))
        return log_error("can't write to standard output: %m");
    return status;
}

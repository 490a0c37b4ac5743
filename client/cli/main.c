/* rankenv: picks the verb. Only the first word can be one; without one the verb is run. */
#include <stdio.h>
#include <string.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/verbs.h"
#include "client/launchers/hooks.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/suggest.h"
#include "proto/util/text.h"

static const struct verb {
    const char *name;
    int (*main)(char **args);
    const char *summary;
} verbs[] = {
    {"run", verb_run, "run a launcher, a script or any program with a map (the default)"},
    {"launch", verb_launch, "start the ranks too"},
    {"exec", verb_exec, "apply a map to this one process"},
    {"publish", verb_publish, "publish a map for every launcher in this shell"},
    {"update", verb_update, "add rules to a published map"},
    {"edit", verb_edit, "change a published map in $EDITOR"},
    {"withdraw", verb_withdraw, "end a published map"},
    {"explain", verb_explain, "show what a rank would get, and which rule decides it"},
    {"list", verb_list, "list your published maps"},
    {"status", verb_status, "show which ranks took which version"},
    {"up", verb_up, "keep daemons running on some nodes, for faster launches"},
    {"down", verb_down, "end those daemons"},
    {"hosts", verb_hosts, "expand a host list or the current allocation"},
    {"doctor", verb_doctor, "check the daemon, authentication, nodes and launchers"},
};

static const struct verb *find_verb(const char *word)
{
    for (size_t i = 0; word && i < COUNT_OF(verbs); i++)
        if (strcmp(word, verbs[i].name) == 0)
            return &verbs[i];
    return NULL;
}

bool verbs_include(const char *word)
{
    return find_verb(word) != NULL;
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

/* A first word that is no rule and no program may be a verb with a slip in it. */
static int run_or_suggest(char **args)
{
    struct error error;
    char path[PATH_MAX];
    struct suggestion nearest = {.typed = args[0]};
    if (args[0][0] == '-' || strpbrk(args[0], "=/") ||
        exec_find(args[0], env_get(head_env(), "PATH"), path, &error) != EXIT_NOT_FOUND)
        return verb_run(args);
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        suggest_offer(&nearest, verbs[i].name);
    const char *file_hint = hints_file_hint(args[0]);
    if (strcmp(args[0], "version") == 0)
        log_error("%s; did you mean --version?", error.text);
    else
        log_error("%s%s", error.text, *file_hint ? file_hint : nearest.hint);
    return EXIT_NOT_FOUND;
}

static int dispatch(char **args)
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

/* Returns a copy of the words, and blots out the values in those that ps shows. All words are
 * treated so, since a command may be another rankenv with rules of its own. */
static char **take_words(char **shown)
{
    static struct argv copy;
    argv_init(&copy, (char *[]){NULL});
    for (; *shown; shown++) {
        argv_add(&copy, *shown);
        const char *flag = copy.count > 2 && !copy.failed ? copy.words[copy.count - 3] : "";
        if (command_is_option(flag, "genv env mca gmca") &&
            !strchr(copy.words[copy.count - 2], '='))
            memset(*shown, '*', strlen(*shown));
        /* MXNet's spelling has a colon in place of the equals sign. */
        char *mark = strpbrk(*shown, "=:");
        if (mark)
            memset(mark + 1, '*', strlen(mark + 1));
    }
    return check_oom(copy.failed ? NULL : copy.words);
}

int main(int argc, char **argv)
{
    head_guard_descriptors();
    head_env();
    hooks_leave_process();
    int status = dispatch(take_words(argv + (argc > 0)));
    if (fflush(stdout) != 0 || ferror(stdout))
        return log_error("can't write to standard output: %m");
    return status;
}

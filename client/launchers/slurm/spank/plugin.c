/* rankenv-spank.so, a SPANK plugin: srun and sbatch take --rankenv=FILE, and Slurm delivers a map
 * whose ticket is in a task's environment.
 *
 * Slurm loads only a plugin that was built for its release, so a node may lack the plugin that srun
 * or sbatch had. Nothing here may therefore take a hook out of a job.
 *
 * It is loaded into root's slurmstepd, so it links nothing of ours and parses nothing. It acts only
 * in task_init, where the process is already the user's, by running rankenv-slurm: the task's
 * environment goes in on stdin, and NAME=VALUE or NAME to unset comes back, each ended by a NUL. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <slurm/spank.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/launchers/slurm/variables.h"
#include "proto/util/error.h"

SPANK_PLUGIN(rankenv, 1)

#define HELPER "rankenv-slurm"
#define CLI "../../bin/rankenv"
/* Slurm passes an option on in these, and the next srun would take it as its own. */
#define OPTION_VARIABLE "_SLURM_SPANK_OPTION_rankenv_rankenv"

/* Steps from here up are Slurm's own, not a launch of the user's. */
#define FIRST_SPECIAL_STEP 0xfffffff0U
#define BATCH_STEP 0xfffffffbU

static char *map_file;

static int store_option(int value, const char *argument, int remote)
{
    free(map_file);
    map_file = strdup(argument ? argument : "");
    return map_file ? 0 : -1;
}

static _Noreturn void exit_with_error(const char *what)
{
    dprintf(STDERR_FILENO, "rankenv: the SPANK plugin can't %s: %s\n", what, strerror(errno));
    _exit(EXIT_OWN_FAILURE);
}

static void find_beside_plugin(const char *name, char path[PATH_MAX])
{
    Dl_info self;
    char plugin[PATH_MAX];
    if (!dladdr((void *)&map_file, &self) || !realpath(self.dli_fname, plugin))
        exit_with_error("find itself");
    *strrchr(plugin, '/') = '\0';
    if (snprintf(path, PATH_MAX, "%s/%s", plugin, name) >= PATH_MAX)
        exit_with_error("find its helper");
}

/* Reads strings that are each ended by a NUL from the rest of a file, and closes it. Returns them
 * as a list for free_words, after `spare` empty places that the caller must fill. */
static char **read_words(int fd, size_t spare)
{
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    char **words = calloc(spare + 1, sizeof *words);
    char *word = NULL;
    size_t size = 0;
    if (!file || !words)
        exit_with_error("read");
    for (size_t count = spare; getdelim(&word, &size, '\0', file) > 0; word = NULL) {
        words = reallocarray(words, count + 2, sizeof *words); /* NOLINT: failure exits */
        if (!words)
            exit_with_error("read");
        words[count++] = word;
        words[count] = NULL;
    }
    free(word);
    fclose(file);
    return words;
}

/* This uses posix_spawn, since fork would copy all of slurmstepd once more for each task. */
static pid_t start_helper(char **argv, int in, int out)
{
    pid_t child;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    int cause = posix_spawn(&child, argv[0], &actions, NULL, argv, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    errno = cause;
    return cause ? -1 : child;
}

/* Returns the helper's output. If the helper fails it has said why, and this process exits: for an
 * "optional" plugin Slurm would ignore an error, and start the task without its map. */
static char **run_helper(const char *mode, char *const *words, char *const *env)
{
    char helper[PATH_MAX];
    size_t count = 0;
    int status = 0;
    int in = memfd_create("rankenv", MFD_CLOEXEC);
    int out = memfd_create("rankenv", MFD_CLOEXEC);
    while (words[count])
        count++;
    char **argv = calloc(count + 3, sizeof *argv);
    find_beside_plugin(HELPER, helper);
    for (; in >= 0 && *env; env++)
        if (write(in, *env, strlen(*env) + 1) != (ssize_t)strlen(*env) + 1)
            exit_with_error("write");
    if (!argv || in < 0 || out < 0 || lseek(in, 0, SEEK_SET) < 0)
        exit_with_error("run " HELPER);
    argv[0] = helper;
    argv[1] = (char *)mode;
    memcpy(argv + 2, words, count * sizeof *words);
    pid_t child = start_helper(argv, in, out);
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        exit_with_error("run " HELPER);
    if (status != 0)
        _exit(EXIT_OWN_FAILURE);
    free(argv);
    close(in);
    lseek(out, 0, SEEK_SET);
    return read_words(out, 0);
}

static void free_words(char **words)
{
    for (char **word = words; *word; word++)
        free(*word);
    free(words);
}

static void change_task_environment(spank_t spank, const char *mode, char *const *words)
{
    char **env = NULL;
    uid_t owner = 0;
    errno = EPERM; /* for the message */
    if (spank_get_item(spank, S_JOB_ENV, &env) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_UID, &owner) != ESPANK_SUCCESS || getuid() != owner ||
        geteuid() != owner)
        exit_with_error("act as the job's user");
    char **changes = run_helper(mode, words, env);
    for (char **change = changes; *change; change++) {
        char *equals = strchr(*change, '=');
        spank_err_t result;
        if (equals) {
            *equals = '\0';
            result = spank_setenv(spank, *change, equals + 1, 1);
        } else {
            result = spank_unsetenv(spank, *change);
        }
        if (result != ESPANK_SUCCESS)
            exit_with_error("set a variable");
    }
    free_words(changes);
}

int slurm_spank_init(spank_t spank, int count, char **arguments)
{
    static struct spank_option option = {
        "rankenv", "FILE", "give the environment map in FILE to every rank", 1, 0, store_option};
    if (spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_REMOTE ||
        (spank_context() == S_CTX_ALLOCATOR &&
         strcmp(program_invocation_short_name, "sbatch") == 0))
        return spank_option_register(spank, &option);
    return 0;
}

/* Turns this command into rankenv run OPTION COMMAND. The command that this starts has --rankenv
 * too, and there this function returns. */
static void exec_rankenv_run(char *option)
{
    char cli[PATH_MAX];
    char command[PATH_MAX];
    char pid[16];
    const char *runner = getenv(SPANK_RUN_VARIABLE);
    if (runner && strtol(runner, NULL, 10) == getppid()) {
        unsetenv(SPANK_RUN_VARIABLE);
        return;
    }
    char *prefix[] = {cli, "run", option, "--", command};
    size_t count = sizeof prefix / sizeof *prefix;
    char **argv = read_words(open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC), count - 1);
    find_beside_plugin(CLI, cli);
    snprintf(pid, sizeof pid, "%d", (int)getpid());
    if (!argv[count - 1] || !realpath("/proc/self/exe", command) ||
        setenv(SPANK_RUN_VARIABLE, pid, 1) < 0)
        exit_with_error("find its command");
    memcpy(argv, prefix, sizeof prefix);
    execv(cli, argv);
    exit_with_error("run rankenv");
}

/* Checks the file now, and not when the job leaves the queue. The job also gets the shim, to stop
 * it on a node without the plugin. Only sbatch's wrapper can get the shim past --export, or keep
 * a map that is already in force, and an empty map is enough to bring that wrapper in. */
static void prepare_submission(void)
{
    const char *ticket = getenv("RANKENV_TICKET");
    if (!getenv(QUEUED_VARIABLE) && (getenv("SLURM_EXPORT_ENV") || (ticket && *ticket)))
        exec_rankenv_run("--allow-missing"); /* --test-only queues nothing */
    unsetenv(SPANK_RUN_VARIABLE);
    char **changes = run_helper("submit", (char *[]){map_file, NULL}, environ);
    for (char **change = changes; *change; change++) {
        char *value = *change;
        const char *name = strsep(&value, "=");
        if ((value ? setenv(name, value, 1) : unsetenv(name)) < 0)
            exit_with_error("set a variable");
    }
    free_words(changes);
}

int slurm_spank_init_post_opt(spank_t spank, int count, char **arguments)
{
    if (map_file && spank_context() == S_CTX_LOCAL) {
        char *option;
        if (asprintf(&option, "--file=%s", map_file) < 0)
            exit_with_error("run rankenv");
        exec_rankenv_run(option);
        free(option);
    }
    if (map_file && spank_context() == S_CTX_ALLOCATOR)
        prepare_submission();
    return 0;
}

static bool task_has(spank_t spank, const char *name)
{
    char unused[1];
    return spank_getenv(spank, name, unused, sizeof unused) != ESPANK_ENV_NOEXIST;
}

int slurm_spank_task_init(spank_t spank, int count, char **arguments)
{
    char pending[PATH_MAX];
    uint32_t step = FIRST_SPECIAL_STEP;
    int argc = 0;
    char **argv = NULL;
    spank_get_item(spank, S_JOB_STEPID, &step);
    if (map_file) {
        spank_unsetenv(spank, OPTION_VARIABLE);
        spank_unsetenv(spank, "SLURM_SPANK_" OPTION_VARIABLE);
    }
    /* With --export, Slurm 22.05 doesn't pass the option on to the node. */
    bool is_pending =
        spank_getenv(spank, SPANK_PENDING_VARIABLE, pending, sizeof pending) == ESPANK_SUCCESS;
    if (step == BATCH_STEP && (is_pending || map_file))
        change_task_environment(spank, "batch", (char *[]){is_pending ? pending : map_file, NULL});
    if (step >= FIRST_SPECIAL_STEP || !task_has(spank, SRUN_TICKET_VARIABLE) ||
        task_has(spank, SRUN_CONTAINER_VARIABLE))
        return 0;
    spank_get_item(spank, S_JOB_ARGV, &argc, &argv);
    change_task_environment(spank, "task", argv ? argv : (char *[]){NULL});
    return 0;
}

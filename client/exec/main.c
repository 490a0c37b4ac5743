/* rankenv-exec: the small static program behind every hook. Launchers and the shim call it:
 *
 *     rankenv-exec --hook LAUNCHER TICKET PROGRAM...   as a rank starts
 *     rankenv-exec --task NAME=VALUE... -- PROGRAM...  as a task of srun starts
 *     rankenv-exec --remote LAUNCHER TICKET NOTE TEXT  as the remote command of ssh
 *     rankenv-exec --qrsh TICKET '' +WORD...           as the command of qrsh
 *     rankenv-exec --flux FILE                         from Flux's job shell, for one task
 *     rankenv-exec --flux-names FILE                   before that, once for each node
 *     rankenv-exec --program PROGRAM...                behind the user's own agent
 *     rankenv-exec --proxy TICKET NOTE PROGRAM...      as a launcher's daemon starts on a node
 *     rankenv-exec --check                             before that, over ssh
 *     rankenv-exec --exec ... and --in-process         from the shim
 *     rankenv-exec --hold                              from the Python package
 *
 * Through its links it is also Slurm's task prolog, the first program in a container, and the
 * wrappers in PATH. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "client/exec/intercept.h"
#include "client/launchers/containers/container.h"
#include "client/launchers/containers/entry.h"
#include "client/launchers/flux/flux.h"
#include "client/launchers/gridengine/qrsh.h"
#include "client/launchers/hooks.h"
#include "client/launchers/hydra/hydra.h"
#include "client/launchers/openmpi/agent.h"
#include "client/launchers/slurm/srun.h"
#include "client/launchers/slurm/task.h"
#include "client/launchers/ssh/ssh.h"
#include "client/launchers/start.h"
#include "client/launchers/wrap.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static int hook_main(const char *name, const char *word, char **argv, struct env *env)
{
    static struct injection injection;
    struct error error;
    const struct launcher *launcher = launcher_named(name);
    if (!launcher || !launcher->identify) {
        error_set(&error,
                  "this rankenv has no hook for '%s'; install the same version on every node",
                  name);
        return start_refuse(NULL, &injection, env, &error);
    }
    if (launcher->identify(env, &injection, &error) < 0)
        return start_refuse(launcher, &injection, env, &error);
    const char *ticket = hook_read_word(word, env);
    return start_rank(&(struct start){.launcher = launcher, .ticket = ticket, .argv = argv},
                      &injection, env);
}

static int remote_main(const char *name, const char *ticket, const char *note, const char *text,
                       struct env *env)
{
    static struct argv shell;
    struct error error;
    if (ssh_remote_command(&shell, text, env, &error) < 0)
        return log_error("%s", error.text);
    ssh_skip_shell(&shell, env);
    if (shell.failed)
        return log_error("out of memory");
    env_set(env, SSH_NOTE_VARIABLE, note);
    return hook_main(name, ticket, shell.words, env);
}

/* Looks in PATH and then in the working directory, as the MPI launchers do. */
static int run_program(char **argv, struct env *env)
{
    struct error error;
    char path[PATH_MAX];
    char host[HOST_SIZE];
    int status = exec_find(argv[0], env_get(env, "PATH"), path, &error);
    if (status == EXIT_NOT_FOUND && exec_find(argv[0], ".", path, &(struct error){0}) == 0)
        status = 0;
    if (status == 0)
        status = wrap_exec(path, argv, env, &error);
    local_host(host);
    log_error("%s: %s", host, error.text);
    return status;
}

/* Fills in the hook. Returns 0, or the exit status, having said what this node lacks. */
static int check_helpers(struct hook *hook, const char *ticket, const struct env *env)
{
    struct error error;
    char host[HOST_SIZE];
    if (hook_init(hook, ticket, env, &error) == 0 && hook_check(hook, &error) == 0)
        return 0;
    local_host(host);
    return log_error("%s: %s", host, error.text);
}

/* Starts a Hydra proxy with the shim, which then sees it exec each rank. */
static int proxy_main(const char *word, const char *note, char **argv, struct env *env)
{
    struct hook hook;
    if (check_helpers(&hook, hook_read_word(word, env), env) != 0)
        return EXIT_OWN_FAILURE;
    hooks_arm(env, &hook, HOOKS_HIDDEN);
    env_set(env, SHIM_DAEMONS_VARIABLE, "1");
    env_set(env, HYDRA_NOTE_VARIABLE, note);
    /* The remote shell would have set it, had it started the proxy itself. */
    env_set(env, "_", argv[0]);
    return run_program(argv, env);
}

/* We were called through a link in the wrappers' folder, in place of ssh or pdsh. */
static int wrapper_main(const char *called, char **argv, struct env *env)
{
    struct error error;
    int status = wrap_exec(called, argv, env, &error);
    log_error("%s", error.text);
    return status;
}

/* Sends its environment to the socket on stdout, with an empty entry last, and waits for the other
 * end to close. */
static int hold_main(struct env *env)
{
    char byte;
    for (char **entry = check_oom(env_array(env)); *entry; entry++)
        fwrite(*entry, 1, strlen(*entry) + 1, stdout);
    if (putchar('\0') == EOF || fflush(stdout) != 0)
        return log_error("can't send the environment: %m");
    return TEMP_FAILURE_RETRY(read(STDOUT_FILENO, &byte, 1)) > 0;
}

static int run_mode(int argc, char **argv, struct env *env)
{
    const char *called = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    /* Launchers call us by an absolute path, which finds our installation quicker than /proc. */
    if (called && *called == '/' && strstr(called, "/" INSTALL_HELPERS "/"))
        install_anchor(called, &(struct error){0});
    if (called && argc > 0 && hooks_own_path(called, strlen(called)))
        return wrapper_main(called, argv, env);
    if (called && strcmp(text_basename(called), SRUN_PROLOG) == 0)
        return srun_prolog_main(env);
    if (called && argc > 0 && strcmp(text_basename(called), CONTAINER_ENTRY) == 0)
        return container_entry_main(argv + 1, env);
    if (argc > 4 && strcmp(argv[1], "--hook") == 0)
        return hook_main(argv[2], argv[3], agent_strip_defer_flag(argv + 4, env), env);
    if (argc > 2 && strcmp(argv[1], SRUN_TASK_FLAG) == 0)
        return srun_task_main(argv + 2, env);
    if (argc == 6 && strcmp(argv[1], SSH_REMOTE_FLAG) == 0)
        return remote_main(argv[2], argv[3], argv[4], argv[5], env);
    if (argc > 4 && strcmp(argv[1], QRSH_TASK_FLAG) == 0)
        return qrsh_task_main(argv + 2, env);
    if (argc == 3 && strcmp(argv[1], "--flux") == 0)
        return flux_task_main(argv[2]);
    if (argc == 3 && strcmp(argv[1], "--flux-names") == 0)
        return flux_names_main(argv[2]);
    if (argc > 2 && strcmp(argv[1], AGENT_DEFER_FLAG) == 0)
        return run_program(agent_strip_defer_flag(argv, env), env);
    if (argc > 4 && strcmp(argv[1], HYDRA_PROXY_FLAG) == 0)
        return proxy_main(argv[2], argv[3], argv + 4, env);
    if (argc > 2 && strcmp(argv[1], SHIM_EXEC_FLAG) == 0)
        return intercept_exec(argv + 2, env);
    if (argc == 2 && strcmp(argv[1], SHIM_IN_PROCESS_FLAG) == 0)
        return intercept_in_process(env);
    if (argc == 2 && strcmp(argv[1], "--hold") == 0)
        return hold_main(env);
    if (argc == 2 && strcmp(argv[1], "--check") == 0)
        return check_helpers(&(struct hook){0}, "", env);
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return puts(HOOKS_HELPER " " RANKENV_VERSION) < 0;
    return log_error(HOOKS_HELPER " is for launchers to call; by hand, use rankenv exec");
}

int main(int argc, char **argv)
{
    static struct env *env;
    env = check_oom(env_create(environ));
    hooks_leave_process();
    return run_mode(argc, argv, env);
}

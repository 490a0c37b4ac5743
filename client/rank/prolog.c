#include "client/rank/prolog.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/common/undo.h"
#include "client/launchers/hooks.h"
#include "client/launchers/srun.h"
#include "client/rank/start.h"
#include "proto/base/exec.h"
#include "proto/base/io.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

enum {
    MOST_PROLOG_OUTPUT = 16 * 1024 * 1024,
};

static char *trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

static void obey(char *line, struct env *env, struct buffer *out)
{
    char *equals = strchr(line, '=');
    if (text_after(line, "print ")) {
        buffer_format(out, "%s\n", line);
    } else if (text_after(line, "unset ")) {
        env_unset(env, trim(line + strlen("unset ")));
    } else if (text_after(line, "export ") && equals) {
        *equals = '\0';
        const char *name = trim(line + strlen("export "));
        if (*name)
            env_set(env, name, equals + 1);
    }
}

/* Does with the user's prolog what Slurm would have done, so that the map applies on top. */
static int run_own_prolog(const char *path, struct env *env, struct buffer *out,
                          struct error *error)
{
    int ends[2];
    int status = 0;
    struct buffer said = {.cap = MOST_PROLOG_OUTPUT};
    char **envp = must(env_array(env));
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0)
        return error_set(error, "can't run the task prolog %s: %m", path);
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        _exit(exec_file(path, (char *[]){(char *)path, NULL}, envp, error));
    }
    close(ends[1]);
    int result = io_read_all(ends[0], &said);
    close(ends[0]);
    waitpid(child, &status, 0);
    for (char *rest = said.data; rest;)
        obey(strsep(&rest, "\n"), env, out);
    buffer_release(&said);
    if (result < 0 || status != 0)
        return error_set(error, "your task prolog %s failed with status %d", path,
                         WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    return 0;
}

static int write_directive(struct buffer *out, const char *name, const char *value,
                           struct error *error)
{
    if (!srun_prolog_carries(name, value))
        return error_set(error,
                         "srun can't carry %s to this rank exactly: a value with a newline must "
                         "be the same in all ranks that have one, and srun must be started "
                         "through rankenv's hooks",
                         name);
    if (value)
        return buffer_format(out, "export %s=%s\n", name, value);
    return buffer_format(out, "unset %s\n", name);
}

static int write_changes(const struct env *given, const struct env *wanted, struct buffer *out,
                         struct error *error)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(given, &cursor, &variable);)
        if (!env_get(wanted, variable.name) && write_directive(out, variable.name, NULL, error) < 0)
            return -1;
    for (size_t cursor = 0; env_next(wanted, &cursor, &variable);) {
        const char *now = env_get(given, variable.name);
        if ((!now || strcmp(now, variable.value) != 0) &&
            write_directive(out, variable.name, variable.value, error) < 0)
            return -1;
    }
    return 0;
}

static int prepare(const struct env *given, struct env *env, struct take *take, struct buffer *out,
                   struct error *error)
{
    struct hook hook;
    const char *ticket = env_get(given, SRUN_TICKET_VARIABLE);
    const char *own_prolog = env_get(given, SRUN_OWN_PROLOG_VARIABLE);
    const char *nested = env_get(given, SRUN_NESTED_VARIABLE);
    if (launcher_srun.identify(given, take, error) < 0)
        return -1;
    if (!ticket)
        return error_set(error, SRUN_TICKET_VARIABLE " was lost on the way; leave it set");
    hooks_disarm(env);
    undo_revert(env, SRUN_SEEDS_VARIABLE);
    if (own_prolog && *own_prolog && run_own_prolog(own_prolog, env, out, error) < 0)
        return -1;

    struct env *wanted = take_apply(take, ticket, NULL, env, error);
    if (!wanted || hook_init(&hook, ticket, error) < 0)
        return -1;
    /* Without the wrapper, nobody has seen the task's command. */
    start_arm(wanted, &hook, !nested || strcmp(nested, "0") != 0);
    if (exec_check_size(NULL, must(env_array(wanted)), error) < 0 ||
        write_changes(given, wanted, out, error) < 0)
        return -1;
    return take_confirm(take, error);
}

int prolog_main(const struct env *given)
{
    static struct take take;
    struct error error = {"out of memory"};
    struct buffer out = {0};
    struct env *env = must(env_copy(given));
    bool ready = prepare(given, env, &take, &out, &error) == 0;
    if (!ready && !take_refuse(&take, &error)) {
        start_explain(&take, &error, &error);
        buffer_format(&out, "print rankenv: %s\n", error.text);
        /* The task's MPI peers would wait for it for ever. */
        if (*take.launch)
            launcher_cancel(&launcher_srun, take.launch, given, START_LAST_WORDS_MS, &error);
    }
    if (out.failed || io_write_all(STDOUT_FILENO, out.data, out.size) < 0)
        ready = false;
    buffer_release(&out);
    take_release(&take);
    env_destroy(env);
    return ready ? 0 : EXIT_OWN_FAILURE;
}

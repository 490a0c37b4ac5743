/* A command line, a word on each line. ssh's wrapper must leave it alone, or else keep its options
 * and carry the rest exactly, in text that no shell reads anything into. The other launchers'
 * syntaxes must stay within it. */
#include <stdlib.h>
#include <string.h>

#include "client/launchers/openmpi/agent.h"
#include "client/launchers/slurm/srun.h"
#include "client/launchers/ssh/ssh.h"
#include "tests/fuzz/fuzz.h"

static const struct hook hook = {.ticket = "rk1+a",
                                 .word = "rk1+a",
                                 .helpers = "/libexec/rankenv",
                                 .helper = "/libexec/rankenv/rankenv-exec"};

static void check(bool holds)
{
    if (!holds)
        abort();
}

static void check_remote(const char *remote, char *const *words, const struct env *env)
{
    struct error error;
    struct argv shell = {0};
    struct buffer joined = {0};
    for (size_t i = 0; words[i]; i++)
        buffer_format(&joined, "%s%s", i ? " " : "", words[i]);
    check(!strpbrk(strstr(remote, SSH_REMOTE_FLAG), "\n\t\"'\\$`&|;<>()*?[]{}!#~=%"));
    check(ssh_remote_command(&shell, strrchr(remote, ' ') + 1, env, &error) == 0);
    check(strcmp(shell.words[shell.count - 1], buffer_text(&joined)) == 0);
    buffer_release(&joined);
    argv_release(&shell);
}

static void check_ssh(const struct argv *original)
{
    struct error error;
    struct argv command;
    struct env *env = env_create(NULL);
    size_t at = ssh_read_line(original).command;
    argv_init(&command, original->words);
    check(launcher_named("ssh")->rewrite_argv(&command, env, &hook, &error) == 0 ||
          ssh_read_line(original).option);
    check(at ? command.count == at + 1 : command.count >= original->count);
    for (size_t i = 0; i < at; i++)
        check(command.words[i] == original->words[i]);
    if (at)
        check_remote(command.words[at], original->words + at, env);
    argv_release(&command);
    env_destroy(env);
}

static void check_syntax(const struct argv *command, command_syntax *syntax)
{
    for (struct command_app app = {0}; command_next_app(command, syntax, &app);)
        check(app.first <= app.program && app.program <= command->count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct argv command = {0};
    char *text = strndup((const char *)data, size);
    argv_add(&command, "ssh");
    for (char *rest = text; rest;)
        argv_add(&command, strsep(&rest, "\n"));
    check_ssh(&command);
    check_syntax(&command, srun_syntax);
    check_syntax(&command, agent_syntax);
    argv_release(&command);
    free(text);
    return 0;
}

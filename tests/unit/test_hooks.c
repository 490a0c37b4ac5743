/* Turning hooks on and off, and reading launchers' command lines. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "client/launchers/hooks.h"
#include "client/launchers/hydra/hydra.h"
#include "client/launchers/openmpi/agent.h"
#include "client/launchers/slurm/srun.h"
#include "client/launchers/ssh/ssh.h"
#include "proto/util/text.h"

#define HELPERS "/opt/r/libexec/rankenv"

static const struct hook hook = {
    .ticket = "rk1+one", .word = "rk1+one", .helpers = HELPERS, .helper = HELPERS "/" HOOKS_HELPER};
static const struct hook other = {.ticket = "rk1+two",
                                  .word = "rk1+two",
                                  .helpers = "/x/libexec/rankenv",
                                  .helper = "/x/libexec/rankenv/" HOOKS_HELPER};

/* A "~" stands for a space inside a word. */
static struct argv split_words(const char *line)
{
    struct argv command = {0};
    char copy[512];
    text_copy(copy, sizeof copy, line);
    for (char *rest = copy, *word; (word = strsep(&rest, " "));) {
        for (char *space; (space = strchr(word, '~'));)
            *space = ' ';
        argv_add(&command, word);
    }
    return command;
}

static void assert_within(const struct env *part, const struct env *whole)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(part, &cursor, &variable);) {
        assert_non_null(env_get(whole, variable.name));
        assert_string_equal(env_get(whole, variable.name), variable.value);
    }
}

static void off_undoes_on(void **state)
{
    char *const *environments[] = {
        (char *[]){NULL},
        (char *[]){"PATH=", "LD_AUDIT=", "RANK=1", "FLUX_URI=x", "FLUX_SHELL_RC_PATH=", NULL},
        (char *[]){"PATH=:/usr/bin::", "LD_AUDIT=a.so:b.so:", "SLURM_TASK_PROLOG=/my/prolog",
                   "OMPI_MCA_orte_fork_agent=my agent", "PRTE_MCA_odls_base_exec_agent=mine",
                   "FLUX_URI=x", "FLUX_SHELL_RC_PATH=/a:/b", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(environments); i++) {
        for (enum hooks_level level = HOOKS_VARIABLES; level <= HOOKS_VISIBLE; level++) {
            struct env *before = env_create(environments[i]);
            struct env *env = env_copy(before);
            hooks_arm(env, &other, HOOKS_VISIBLE);
            hooks_arm(env, &hook, level);
            assert_string_equal(env_get(env, "RANKENV_TICKET"), hook.ticket);
            for (char **entry = env_array(env); *entry; entry++)
                assert_true(!strstr(*entry, other.helpers) && !strstr(*entry, other.ticket));
            hooks_disarm(env);
            assert_within(env, before);
            assert_within(before, env);
            env_destroy(env);
            env_destroy(before);
        }
    }
}

static void ours_come_before_the_users_agent_and_audit_library(void **state)
{
    struct env *env = env_create(
        (char *[]){"LD_AUDIT=a.so", "PATH=/nowhere", "OMPI_MCA_orte_fork_agent=my agent", NULL});
    hooks_arm(env, &hook, HOOKS_VARIABLES);
    assert_string_equal(env_get(env, "LD_AUDIT"), "a.so");
    hooks_arm(env, &hook, HOOKS_VISIBLE);
    assert_string_equal(env_get(env, "LD_AUDIT"), HELPERS "/" HOOKS_SHIM ":a.so");
    assert_string_equal(env_get(env, "OMPI_MCA_orte_fork_agent"),
                        HELPERS "/rankenv-exec --hook orte rk1+one my agent");
    assert_string_equal(env_get(env, "PATH"), "/nowhere");
    assert_null(env_get(env, "FLUX_SHELL_RC_PATH"));
    env_destroy(env);
}

static void finds_each_program(void **state)
{
    static const struct {
        command_syntax *syntax;
        const char *line;
        const char *programs;
    } cases[] = {
        {srun_syntax, "srun -n 2 -N2 -l --mpi pmix --exclusive a -n 3", "a,"},
        {srun_syntax, "srun -lun 2 -K --wait 5 --overl a : --ntasks=2 -- b", "a,b,"},
        {srun_syntax, "srun --plugin-flag --pty -J a b", "b,"},
        {agent_syntax, "mpirun -np 2 --mca a b -x c --oversubscribe d e : -H f g", "d,g,"},
        {srun_syntax, "srun --plugin-flag sh -c a", "sh,"},
        {srun_syntax, "srun --plugin-option no-such-program -J sh b", "b,"},
        {hydra_syntax, "mpiexec -rankmap 0,1 -n=1 a : -genv A=1 -env B 2 --new=1 b", "a,b,"},
        {agent_syntax, "mpirun --app file", ""},
        {agent_syntax, "mpirun --mca a", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct argv command = split_words(cases[i].line);
        struct buffer found = {0};
        for (struct command_app app = {0}; command_next_app(&command, cases[i].syntax, &app);)
            if (command_has_program(&command, &app))
                buffer_format(&found, "%s,", command.words[app.program]);
        assert_string_equal(buffer_text(&found), cases[i].programs);
        buffer_release(&found);
        argv_release(&command);
    }
}

/* What the remote shell would run, or "" if the line was left as it was. */
static void assert_remote(const char *line, const char *expected)
{
    struct error error;
    struct argv shell = {0};
    struct argv command = split_words(line);
    struct argv original = split_words(line);
    struct env *env = env_create((char *[]){"USER=me", "SHELL=/bin/zsh", NULL});
    assert_int_equal(launcher_named("ssh")->rewrite_argv(&command, env, &hook, &error), 0);
    const char *last = command.words[command.count - 1];
    for (size_t i = 0; i < command.count - (*expected != '\0'); i++)
        assert_string_equal(command.words[i], original.words[i]);
    if (*expected) {
        assert_non_null(strstr(last, "; exec " HELPERS "/rankenv-exec --remote ssh rk1+one "));
        assert_int_equal(ssh_remote_command(&shell, strrchr(last, ' ') + 1, env, &error), 0);
        assert_int_equal(shell.count, 4);
        assert_string_equal(shell.words[0], "/bin/zsh");
        assert_string_equal(shell.words[3], expected);
    } else {
        assert_int_equal(command.count, original.count);
    }
    argv_release(&shell);
    argv_release(&command);
    argv_release(&original);
    env_destroy(env);
}

static void ssh_commands_are_taken_whole(void **state)
{
    assert_remote("ssh n2 ls -l", "ls -l");
    assert_remote("ssh -p 22 -oA=b -xTi key n2 -t a;~b 'c'", "a; b 'c'");
    assert_remote("ssh -l me -- n2 -x", "-x");
    assert_remote("ssh me@n2 -- $A\n`b`!", "$A\n`b`!");
    assert_remote("ssh -i -N n2 a", "a");
    assert_remote("ssh n2 pgrep orted", "pgrep orted");
    assert_remote("ssh n2 ./sorted -x", "./sorted -x");
    assert_remote("ssh n2 rsync -a b c", "rsync -a b c");
    assert_remote("ssh n2 scp a n3:", "scp a n3:");
    assert_remote("ssh n2 git pull", "git pull");
    assert_remote("ssh n2 ./app --runtime prted --steps 5", "./app --runtime prted --steps 5");
    assert_remote("ssh n2 orted -x", "orted -x");
    assert_remote("ssh n2 rsync~--version;~./app~--server", "rsync --version; ./app --server");
    assert_remote("ssh n2 rsync~--server~a~&&~./app", "rsync --server a && ./app");
    assert_remote("ssh n2 scp a b -t c", "scp a b -t c");
    assert_remote("ssh n2 svnserve~-d;~./app", "svnserve -d; ./app");
}

static void other_uses_of_ssh_are_left_alone(void **state)
{
    static const char *const lines[] = {"ssh",
                                        "ssh n2",
                                        "ssh n2 -t",
                                        "ssh n2 -l",
                                        "ssh -fN -L 1:a:2 n2",
                                        "ssh -s n2 sftp",
                                        "ssh n2 -s sftp",
                                        "ssh -W a:22 n2",
                                        "ssh -G n2 a",
                                        "ssh -O exit n2 a",
                                        "ssh --help a b",
                                        "ssh -oSessionType=subsystem n2 a",
                                        "ssh git@hub a",
                                        "ssh -l root n2 a",
                                        "ssh -o User~root me@n2 a",
                                        "ssh ssh://root@n2:22 a",
                                        "ssh -- n2 scp~-r~-t~/tmp",
                                        "ssh n2 rsync --server -e.L . /tmp",
                                        "ssh n2 git-upload-pack~'/a'",
                                        NULL};
    for (const char *const *line = lines; *line; line++)
        assert_remote(*line, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(off_undoes_on),
        cmocka_unit_test(ours_come_before_the_users_agent_and_audit_library),
        cmocka_unit_test(finds_each_program),
        cmocka_unit_test(ssh_commands_are_taken_whole),
        cmocka_unit_test(other_uses_of_ssh_are_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

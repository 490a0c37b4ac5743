/* Each command is a launch of one rank, as under ssh. A login at a terminal is left alone, and so
 * is the qrsh by which an MPI launcher starts its daemons. */
#include "client/launchers/gridengine/qrsh.h"

#include <string.h>

#include "client/launchers/hooks.h"
#include "client/launchers/hydra/hydra.h"
#include "client/launchers/ssh/ssh.h"
#include "client/launchers/start.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

#define SHELL_PROBE "''"
/* Before each word, so that an empty one outlasts a shell. */
#define WORD_MARK "+"

extern const struct launcher launcher_qrsh;

static const struct command_options qrsh_options = {
    .flags = "V clear cwd h hard help inherit noshell nostdin notify soft verbose verify",
    .with_one = "@ A C M N P R S ac ar b binding dc display e hold_jid hold_jid_ad j js jsv l m "
                "masterq now o p pty q sc suspend_remote v w wd",
    .with_two = "pe",
};

/* What qrsh's command line says. */
struct qrsh_line {
    size_t command; /* its first word; at least the number of words if there is none */
    bool inherits;
    bool has_name;
    bool sends_script;
    bool ignores_stdin;
};

static size_t qrsh_syntax(char *const *words)
{
    static const char *const binders[] = {"env", "pe", "set", NULL};
    if (strcmp(*words, "-binding") == 0 && words[1] && text_is_one_of(words[1], binders))
        return 3;
    return command_option_words(words, &qrsh_options);
}

static struct qrsh_line read_line(const struct argv *command)
{
    struct qrsh_line line = {.command = 1};
    while (line.command < command->count && *command->words[line.command] == '-') {
        char *const *option = command->words + line.command;
        line.inherits |= strcmp(*option, "-inherit") == 0;
        line.has_name |= strcmp(*option, "-N") == 0;
        line.ignores_stdin |=
            text_is_one_of(*option, (const char *[]){"-nostdin", "-help", "-verify", NULL});
        if (strcmp(*option, "-b") == 0 && option[1])
            line.sends_script = *option[1] == 'n' || *option[1] == 'N';
        line.command += qrsh_syntax(option);
    }
    if (line.inherits)
        line.command++; /* past the host */
    return line;
}

/* A job is named after its program, which would now be our helper. */
static void keep_job_name(struct argv *command, const char *program)
{
    struct buffer first_word = {0};
    buffer_append(&first_word, program, strcspn(program, " \t\n;"));
    const char *name = text_basename(buffer_text(&first_word));
    if (*name) {
        argv_insert(command, 1, "-N");
        argv_insert(command, 2, name);
    }
    buffer_release(&first_word);
}

static int qrsh_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                             struct error *error)
{
    struct qrsh_line line = read_line(command);
    /* Debian's qrsh is a script that calls the real one, which must not be wrapped again. */
    hooks_disarm(env);
    if (hook->starts_daemons) {
        hydra_guard_remote(command, hook);
        return 0;
    }
    if (line.command >= command->count) {
        if (line.ignores_stdin || !ssh_stdin_is_a_script())
            return 0;
        error_set(error,
                  "a login shell that reads commands from qrsh's input can't be given the map");
        return error_set_hint(error, "write qrsh bash -s, or RANKENV_TICKET= qrsh");
    }
    if (line.sends_script)
        return error_set(error, "a script that qrsh -b n sends can't be given the map; drop -b n, "
                                "or put rankenv inside the script");

    const char *program = command->words[line.command];
    for (size_t i = line.command; i < command->count; i++) {
        struct buffer escaped = {0};
        text_escape(&escaped, command->words[i]);
        argv_replace(command, i, WORD_MARK "%s", buffer_text(&escaped));
        command->failed |= escaped.failed;
        buffer_release(&escaped);
    }
    const char *const prefix[] = {hook->helper, QRSH_TASK_FLAG, hook->word, SHELL_PROBE};
    for (size_t i = 0; i < COUNT_OF(prefix); i++)
        argv_insert(command, line.command + i, prefix[i]);
    if (!line.inherits && !line.has_name)
        keep_job_name(command, program);
    return 0;
}

const struct launcher launcher_qrsh = {
    .name = "qrsh",
    .programs = (const char *const[]){"qrsh", NULL},
    .rewrite_argv = qrsh_rewrite_argv,
};

static const char *without_mark(const char *word)
{
    return *word ? word + strlen(WORD_MARK) : word;
}

static int restore_words(struct argv *command, char **words, struct error *error)
{
    for (; *words; words++) {
        struct buffer word = {0};
        const char *escaped = without_mark(*words);
        if (text_unescape(&word, escaped, strlen(escaped)) < 0) {
            buffer_release(&word);
            return error_set(error, "the command was changed on its way through qrsh");
        }
        argv_add_buffer(command, &word);
    }
    return 0;
}

static int restore_shell_line(struct argv *command, char **words, struct env *env,
                              struct error *error)
{
    struct buffer line = {0};
    for (size_t i = 0; words[i]; i++) {
        text_escape(&line, i ? " " : "");
        buffer_add_text(&line, without_mark(words[i]));
    }
    int result = ssh_remote_command(command, xbuffer_text(&line), env, error);
    buffer_release(&line);
    if (result == 0)
        ssh_skip_shell(command, env);
    return result;
}

int qrsh_task_main(char **words, struct env *env)
{
    static struct injection injection;
    static struct argv command;
    struct error error;
    int result;
    if (strcmp(words[1], SHELL_PROBE) == 0)
        result = restore_words(&command, words + 2, &error);
    else
        result = restore_shell_line(&command, words + 2, env, &error);
    if (result < 0 || inject_init_alone(&injection, &error) < 0)
        return log_error("%s", error.text);
    if (command.failed)
        return log_error("out of memory");
    injection.facts.launcher = launcher_qrsh.name;
    struct start start = {
        .launcher = &launcher_qrsh, .ticket = hook_read_word(words[0], env), .argv = command.words};
    return start_rank(&start, &injection, env);
}

/* OpenSSH's ssh. Each remote command is a launch of one rank, unless pdsh or clush joins them. */
#include "client/launchers/ssh/ssh.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/hydra/hydra.h"
#include "proto/util/process.h"
#include "proto/util/text.h"

_Static_assert(MAP_ID_LENGTH == 16, "a format below spells it out");

#define MISSING_CODE                                                                               \
    "echo \"rankenv: `uname -n` has no $0, so the command was not run; install rankenv there, or " \
    "run it without the map: RANKENV_TICKET= ssh HOST COMMAND\" >&2; exit 125"

static void disarm(struct env *env)
{
    env_unset(env, SSH_NOTE_VARIABLE);
}

/* A map goes only to its owner. */
static bool is_someone_else(const struct ssh_line *line, const struct env *env)
{
    const char *me = env_get(env, env_get(env, "USER") ? "USER" : "LOGNAME");
    return line->user && me &&
           (strlen(me) != line->user_length || strncmp(me, line->user, line->user_length) != 0);
}

/* These use ssh as a pipe to their own far end, whatever they were told to call that. */
static bool is_called_to_copy(void)
{
    static const char *const copiers[] = {"rsync", "scp", "sftp", "pdcp", "rpdcp", "unison", NULL};
    struct process parent;
    return process_read(getppid(), &parent) && text_is_one_of(parent.name, copiers);
}

static void read_note(const char *launcher, const char *note, struct injection *injection)
{
    const char *dot = strchr(note, '.');
    injection->facts = FACTS_NONE;
    injection->facts.launcher = launcher;
    injection->facts.rank = dot ? (int32_t)text_number(dot + 1, FACTS_MAX_RANKS - 1) : FACT_UNKNOWN;
    injection->facts.local_rank = injection->facts.app = 0;
    injection->facts.local_size = 1;
    injection->host_index = dot ? (uint32_t)strtoul(dot + 1, NULL, 10) : 0;
    snprintf(injection->launch, sizeof injection->launch, "%.*s", (int)strcspn(note, "."), note);
}

/* pdsh and clush don't say how many hosts there are, so each ssh has its own counted. */
static int announce(const char *launcher, const char *note, const char *host, const struct env *env,
                    const struct hook *hook, struct error *error)
{
    static struct injection injection;
    read_note(launcher, note, &injection);
    text_copy(injection.host, sizeof injection.host, host);
    injection.facts.host = injection.host;
    return inject_announce(&injection, hook->ticket, env, error);
}

/* "LAUNCHER TICKET NOTE" */
static int describe_launch(struct buffer *out, const struct ssh_line *line, const struct env *env,
                           const struct hook *hook, struct error *error)
{
    char id[MAP_ID_LENGTH + 1];
    char launcher[16];
    char note[sizeof id + 16];
    const char *fanout = env_get(env, SSH_FANOUT_VARIABLE);
    if (!fanout || sscanf(fanout, "%15[a-z].%16[0-9a-f]", launcher, id) != 2) {
        if (ticket_new_id(id, error) < 0)
            return -1;
        buffer_format(out, "ssh %s %s.0", hook->word, id);
        return 0;
    }
    snprintf(note, sizeof note, line->rank >= 0 ? "%s.%d" : "%s.+%d", id,
             line->rank >= 0 ? line->rank : (int)getpid());
    buffer_format(out, "%s %s %s", launcher, hook->word, note);
    return announce(launcher, note, line->host, env, hook, error);
}

static int rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                        struct error *error)
{
    struct ssh_line line = ssh_read_line(command);
    struct buffer remote = {0};
    /* What ssh itself starts, such as a ProxyCommand, is none of the user's ranks. */
    hooks_disarm(env);
    if (hook->starts_daemons)
        hydra_guard_remote(command, hook);
    if (!(line.command || line.option) || hook->starts_daemons || is_someone_else(&line, env) ||
        is_called_to_copy())
        return 0;
    if (line.option && strchr(line.option_value, '%'))
        return error_set(
            error,
            "a RemoteCommand with %% can't be given the map; put the command after the host");
    /* Every login shell reads this alike, and only sh can write to stderr. */
    buffer_add_text(&remote, "test -x ");
    text_shell_quote(&remote, hook->helper);
    buffer_add_text(&remote, " || exec /bin/sh -c '" MISSING_CODE "' ");
    text_shell_quote(&remote, hook->helper);
    buffer_add_text(&remote, "; exec ");
    text_shell_quote(&remote, hook->helper);
    buffer_add_text(&remote, " " SSH_REMOTE_FLAG " ");
    int result = describe_launch(&remote, &line, env, hook, error);
    buffer_add_char(&remote, ' ');
    if (line.option) {
        text_escape(&remote, line.option_value);
        command_set_option(command, line.option, line.option_value, buffer_text(&remote));
    } else {
        for (size_t i = line.command; i < command->count; i++) {
            text_escape(&remote, i == line.command ? "" : " ");
            text_escape(&remote, command->words[i]);
        }
        command->count = line.command;
        argv_add(command, buffer_text(&remote));
    }
    command->failed |= remote.failed;
    buffer_release(&remote);
    return result;
}

/* The login shell has read them already, and the map must come after. */
static const char *skip_rc_files(const char *shell)
{
    static const struct {
        const char *shell;
        const char *flag;
    } flags[] = {
        {"bash", "--norc"}, {"zsh", "-f"}, {"tcsh", "-f"}, {"csh", "-f"}, {"fish", "--no-config"}};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (strcmp(text_basename(shell), flags[i].shell) == 0)
            return flags[i].flag;
    return NULL;
}

int ssh_remote_command(struct argv *shell, const char *escaped, const struct env *env,
                       struct error *error)
{
    struct buffer text = {0};
    const char *path = env_get(env, "SHELL");
    int result = 0;
    if (!path || !*path)
        path = "/bin/sh";
    if (text_unescape(&text, escaped, strlen(escaped)) < 0)
        result = error_set(error, "the remote command was changed on its way through ssh");
    argv_add(shell, path);
    if (skip_rc_files(path))
        argv_add(shell, skip_rc_files(path));
    argv_add(shell, "-c");
    argv_add(shell, buffer_text(&text));
    buffer_release(&text);
    return shell->failed ? error_no_memory(error) : result;
}

void ssh_skip_shell(struct argv *shell, struct env *env)
{
    char *text = shell->words[shell->count - 1];
    size_t first = strcspn(text, " ");
    /* zsh expands a word that starts with an equals sign. */
    if (text[strspn(text, TEXT_ALPHANUMERIC " +,-./:=@_")] || !memchr(text, '/', first) ||
        memchr(text, '=', first) || strstr(text, " ="))
        return;
    shell->count = 0;
    shell->words[0] = NULL;
    for (char *rest, *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        argv_add(shell, word);
    env_set(env, "_", text);
}

int ssh_identify(const char *launcher, const struct env *env, struct injection *injection,
                 struct error *error)
{
    const char *note = env_get(env, SSH_NOTE_VARIABLE);
    if (!note)
        return error_set(error, "this process was not started by %s through rankenv", launcher);
    read_note(launcher, note, injection);
    return 0;
}

int ssh_begin_fanout(const char *launcher, struct env *env, const struct hook *hook,
                     struct error *error)
{
    char id[MAP_ID_LENGTH + 1];
    struct buffer fanout = {0};
    if (ticket_new_id(id, error) < 0)
        return -1;
    buffer_format(&fanout, "%s.%s", launcher, id);
    return env_set_buffer(env, SSH_FANOUT_VARIABLE, &fanout) < 0 ? error_no_memory(error) : 0;
}

static int identify(const struct env *env, struct injection *injection, struct error *error)
{
    if (ssh_identify("ssh", env, injection, error) < 0)
        return -1;
    injection->facts.size = 1;
    return 0;
}

static const char *const programs[] = {"ssh", NULL};

const struct launcher launcher_ssh = {
    .name = "ssh",
    .programs = programs,
    .in_path = programs,
    .disarm = disarm,
    .rewrite_argv = rewrite_argv,
    .identify = identify,
};

/* OpenSSH's ssh, and pdsh and clush, which run it. Each remote command is a launch of one rank,
 * unless pdsh or clush joins them into one launch. Only a command that is the user's own gets the
 * map: file transfers, tunnels and logins as another user are left alone. */
#include "client/launchers/ssh/ssh.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/hydra/hydra.h"
#include "proto/util/process.h"
#include "proto/util/text.h"

_Static_assert(MAP_ID_LENGTH == 16, "a format below spells it out");

/* What the remote sh runs if the helper, which is its $0, isn't there. */
#define HELPER_MISSING_SCRIPT                                                                      \
    "echo \"rankenv: `uname -n` has no $0, so the command was not run; install rankenv there, or " \
    "run it without the map: RANKENV_TICKET= ssh HOST COMMAND\" >&2; exit 125"

#define PDSH_ARGUMENTS_VARIABLE "PDSH_SSH_ARGS_APPEND"

/* The letters of ssh's options that take a value. */
#define WITH_VALUE "BDEFIJLOPQRSWbceilmopw"
/* Those with which ssh runs no command: tunnels, subsystems, and questions to ssh itself. */
#define RUNS_NOTHING "GNOQVWs"

struct ssh_parser {
    struct ssh_line line;
    bool runs_no_command;
    bool ignores_stdin;
};

static void set_user(struct ssh_line *line, const char *user, size_t length)
{
    /* ssh uses the first name that it is given. */
    if (!line->user) {
        line->user = user;
        line->user_length = length;
    }
}

static bool has_key(const char *setting, size_t key_length, const char *key)
{
    return key_length == strlen(key) && strncasecmp(setting, key, key_length) == 0;
}

/* Reads the value of a -o option. */
static void read_setting(struct ssh_parser *parser, const char *setting)
{
    size_t key = strcspn(setting, "= \t");
    const char *value = setting + key + strspn(setting + key, "= \t");
    const char *number = text_after(setting, SSH_RANK_OPTION);
    if (number)
        parser->line.rank = (int32_t)text_number(number, FACTS_MAX_RANKS - 1);
    else if (has_key(setting, key, "User"))
        set_user(&parser->line, value, strlen(value));
    else if (has_key(setting, key, "SessionType"))
        parser->runs_no_command |= strcasecmp(value, "default") != 0;
    else if (has_key(setting, key, "RemoteCommand") && !parser->line.option_value)
        parser->line.option_value = value;
}

/* Returns how many words it took. */
static size_t read_option(struct ssh_parser *parser, char *const *words)
{
    for (const char *letter = words[0] + 1; *letter; letter++) {
        parser->runs_no_command |=
            !isalnum((unsigned char)*letter) || strchr(RUNS_NOTHING, *letter);
        parser->ignores_stdin |= *letter == 'n' || *letter == 'f';
        if (!strchr(WITH_VALUE, *letter))
            continue;
        const char *value = letter[1] ? letter + 1 : words[1];
        if (value && *letter == 'l')
            set_user(&parser->line, value, strlen(value));
        if (value && *letter == 'o')
            read_setting(parser, value);
        return letter[1] || !value ? 1 : 2;
    }
    return 1;
}

static void read_destination(struct ssh_parser *parser, const char *destination)
{
    if (text_after(destination, "ssh://"))
        destination += strlen("ssh://");
    const char *at = strrchr(destination, '@');
    if (at)
        set_user(&parser->line, destination, (size_t)(at - destination));
    parser->line.host = at ? at + 1 : destination;
}

/* Whether a shell would run one program for these words, and nothing else. */
static bool is_simple_command(char *const *words)
{
    bool quoted = false;
    for (; *words; words++) {
        for (const char *byte = *words; *byte; byte++) {
            if (*byte == '\'')
                quoted = !quoted;
            else if (!quoted && *byte == '\\' && byte[1])
                byte++;
            else if (!quoted && strchr(";&|(`\"\n", *byte))
                return false;
        }
    }
    return true;
}

/* Copies the next word of a simple command without its quotes, and returns false at the end. ssh
 * joins its arguments with spaces, so one of them may hold several words. *rest is what is left of
 * the current argument, and *arguments are those after it. */
static bool next_remote_word(char *const **arguments, const char **rest, char word[PATH_MAX])
{
    const char *at = *rest + strspn(*rest, " \t");
    while (!*at) {
        if (!**arguments)
            return false;
        at = *(*arguments)++;
        at += strspn(at, " \t");
    }
    size_t length = 0;
    for (; *at && !strchr(" \t", *at); at++)
        if (*at != '\'' && length < PATH_MAX - 1)
            word[length++] = *at;
    word[length] = '\0';
    *rest = at;
    return true;
}

/* Whether the command is the far end of a program that uses ssh as its pipe. */
static bool is_file_transfer(char *const *words)
{
    static const char *const servers[] = {"git-upload-pack",
                                          "git-receive-pack",
                                          "git-upload-archive",
                                          "git-lfs-authenticate",
                                          "git-lfs-transfer",
                                          "git-annex-shell",
                                          "sftp-server",
                                          "svnserve",
                                          "mosh-server",
                                          "pdcp",
                                          "rpdcp",
                                          NULL};
    char word[PATH_MAX];
    const char *rest = "";
    if (!is_simple_command(words) || !next_remote_word(&words, &rest, word))
        return false;
    if (text_is_one_of(text_basename(word), servers))
        return true;
    bool rsync = strcmp(text_basename(word), "rsync") == 0;
    bool scp = strcmp(text_basename(word), "scp") == 0;
    while (next_remote_word(&words, &rest, word) && *word == '-') {
        if (rsync && strcmp(word, "--server") == 0)
            return true;
        if (scp && (strcmp(word, "-t") == 0 || strcmp(word, "-f") == 0))
            return true;
    }
    return false;
}

struct ssh_line ssh_read_line(const struct argv *command)
{
    struct ssh_parser parser = {.line.rank = FACT_UNKNOWN};
    bool has_destination = false;
    bool in_options = true;
    size_t at = 1;
    /* Options may stand on either side of the destination. */
    while (at < command->count) {
        const char *word = command->words[at];
        if (in_options && strcmp(word, "--") == 0) {
            in_options = false;
            at++;
        } else if (in_options && word[0] == '-' && word[1]) {
            at += read_option(&parser, command->words + at);
            if (parser.line.option_value && !parser.line.option)
                parser.line.option = at - 1;
        } else if (!has_destination) {
            read_destination(&parser, word);
            has_destination = true;
            at++;
        } else {
            break;
        }
    }
    bool has_command = at < command->count;
    if (has_command && !parser.runs_no_command) {
        char *const *remote = command->words + at;
        bool is_empty = !*remote[0] && !remote[1];
        if (!is_empty && !is_file_transfer(remote))
            parser.line.command = at;
    }
    bool option_is_none = parser.line.option && strcasecmp(parser.line.option_value, "none") == 0;
    if (has_command || parser.runs_no_command || option_is_none)
        parser.line.option = 0;
    parser.line.is_login = has_destination && !has_command && !parser.line.option &&
                           !parser.runs_no_command && !parser.ignores_stdin;
    return parser.line;
}

static void ssh_disarm(struct env *env)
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

bool ssh_stdin_is_a_script(void)
{
    struct stat status;
    return fstat(STDIN_FILENO, &status) == 0 &&
           (S_ISFIFO(status.st_mode) || S_ISREG(status.st_mode));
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

/* pdsh and clush don't say how many hosts there are, so each ssh tells the publisher of its own. */
static int announce_host(const char *launcher, const char *note, const char *host,
                         const struct env *env, const struct hook *hook, struct error *error)
{
    static struct injection injection;
    read_note(launcher, note, &injection);
    text_copy(injection.host, sizeof injection.host, host);
    injection.facts.host = injection.host;
    return inject_announce(&injection, hook->ticket, env, error);
}

/* Appends "LAUNCHER TICKET NOTE". */
static int add_launch_words(struct buffer *out, const struct ssh_line *line, const struct env *env,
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
    /* Where hosts aren't numbered, our pid tells this one from the others. */
    if (line->rank >= 0)
        snprintf(note, sizeof note, "%s.%d", id, line->rank);
    else
        snprintf(note, sizeof note, "%s.+%d", id, (int)getpid());
    buffer_format(out, "%s %s %s", launcher, hook->word, note);
    return announce_host(launcher, note, line->host, env, hook, error);
}

static int ssh_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                            struct error *error)
{
    struct ssh_line line = ssh_read_line(command);
    struct buffer remote = {0};
    /* What ssh itself starts, such as a ProxyCommand, is none of the user's ranks. */
    hooks_disarm(env);
    if (hook->starts_daemons) {
        hydra_guard_remote(command, hook);
        return 0;
    }
    if (is_someone_else(&line, env) || is_called_to_copy())
        return 0;
    /* A login shell would read its profile after the map, and so undo it. */
    if (line.is_login && ssh_stdin_is_a_script()) {
        error_set(error,
                  "a login shell that reads commands from ssh's input can't be given the map");
        return error_set_hint(error, "write ssh HOST bash -s, or RANKENV_TICKET= ssh HOST");
    }
    if (!line.command && !line.option)
        return 0;
    if (line.option && strchr(line.option_value, '%'))
        return error_set(
            error,
            "a RemoteCommand with %% can't be given the map; put the command after the host");
    /* Every login shell reads this alike. They write to stderr differently, so sh does that. */
    buffer_add_text(&remote, "test -x ");
    text_shell_quote(&remote, hook->helper);
    buffer_add_text(&remote, " || exec /bin/sh -c '" HELPER_MISSING_SCRIPT "' ");
    text_shell_quote(&remote, hook->helper);
    buffer_add_text(&remote, "; exec ");
    text_shell_quote(&remote, hook->helper);
    buffer_add_text(&remote, " " SSH_REMOTE_FLAG " ");
    int result = add_launch_words(&remote, &line, env, hook, error);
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

/* Returns the flag that keeps a shell from reading its rc files, or NULL. The login shell has read
 * them already, and they must not override the map. */
static const char *no_rc_files_flag(const char *shell)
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
    if (no_rc_files_flag(path))
        argv_add(shell, no_rc_files_flag(path));
    argv_add(shell, "-c");
    argv_add(shell, buffer_text(&text));
    buffer_release(&text);
    return shell->failed ? error_no_memory(error) : result;
}

void ssh_skip_shell(struct argv *shell, struct env *env)
{
    char *text = shell->words[shell->count - 1];
    size_t first = strcspn(text, " ");
    if (text[strspn(text, TEXT_ALPHANUMERIC " +,-./:=@_")])
        return;
    /* The first word must be a path, and no builtin or assignment. */
    if (!memchr(text, '/', first) || memchr(text, '=', first))
        return;
    /* zsh expands a word that starts with an equals sign. */
    if (strstr(text, " ="))
        return;
    shell->count = 0;
    shell->words[0] = NULL;
    for (char *rest, *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        argv_add(shell, word);
    env_set(env, "_", text); /* as the shell would have; `text` now ends after the first word */
}

static int identify_by_note(const char *launcher, const struct env *env,
                            struct injection *injection, struct error *error)
{
    const char *note = env_get(env, SSH_NOTE_VARIABLE);
    if (!note)
        return error_set(error, "this process was not started by %s through rankenv", launcher);
    read_note(launcher, note, injection);
    return 0;
}

/* Gives the launch an id, for each ssh that pdsh or clush starts to join. */
static int begin_fanout(const char *launcher, struct env *env, const struct hook *hook,
                        struct error *error)
{
    char id[MAP_ID_LENGTH + 1];
    struct buffer fanout = {0};
    if (ticket_new_id(id, error) < 0)
        return -1;
    buffer_format(&fanout, "%s.%s", launcher, id);
    return env_set_buffer(env, SSH_FANOUT_VARIABLE, &fanout) < 0 ? error_no_memory(error) : 0;
}

static int ssh_identify(const struct env *env, struct injection *injection, struct error *error)
{
    if (identify_by_note("ssh", env, injection, error) < 0)
        return -1;
    injection->facts.size = 1;
    return 0;
}

static const char *const ssh_programs[] = {"ssh", NULL};

const struct launcher launcher_ssh = {
    .name = "ssh",
    .programs = ssh_programs,
    .in_path = ssh_programs,
    .disarm = ssh_disarm,
    .rewrite_argv = ssh_rewrite_argv,
    .identify = ssh_identify,
};

/* pdsh can tell each ssh the number of its host, but not how many there are. */
static int pdsh_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                             struct error *error)
{
    struct buffer arguments = {0};
    const char *own = env_get(env, PDSH_ARGUMENTS_VARIABLE);
    if (!own || !strstr(own, SSH_RANK_OPTION)) {
        buffer_format(&arguments, "-o" SSH_RANK_OPTION "%%n%s%s", own ? " " : "", own ? own : "");
        env_set_buffer(env, PDSH_ARGUMENTS_VARIABLE, &arguments);
    }
    /* pdsh may be set-id, and then has no shim. */
    hooks_add_wrapper(env, hook, "ssh");
    return begin_fanout("pdsh", env, hook, error);
}

static int pdsh_identify(const struct env *env, struct injection *injection, struct error *error)
{
    return identify_by_note("pdsh", env, injection, error);
}

const struct launcher launcher_pdsh = {
    .name = "pdsh",
    .programs = (const char *const[]){"pdsh", NULL},
    .in_path = (const char *const[]){"pdsh", NULL},
    .rewrite_argv = pdsh_rewrite_argv,
    .identify = pdsh_identify,
};

static int clush_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                              struct error *error)
{
    return begin_fanout("clush", env, hook, error);
}

static int clush_identify(const struct env *env, struct injection *injection, struct error *error)
{
    return identify_by_note("clush", env, injection, error);
}

/* ClusterShell's clush doesn't number its hosts, so its commands have no rank. */
const struct launcher launcher_clush = {
    .name = "clush",
    .programs = (const char *const[]){"clush", NULL},
    .rewrite_argv = clush_rewrite_argv,
    .identify = clush_identify,
};

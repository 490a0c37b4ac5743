/* ssh, and the tools that run it on many hosts. The wrapper turns the remote command into
 *
 *     rankenv-exec --remote LAUNCHER TICKET NOTE TEXT
 *
 * where TEXT is the whole command, escaped so that any login shell passes it on unread. On the
 * other side the helper applies the map, and gives the text to that same shell. */
#pragma once

#include "client/launchers/launcher.h"

#define SSH_REMOTE_FLAG "--remote"
/* On the other side: the launch's id, a dot, and the rank or else "+" and the host index. */
#define SSH_NOTE_VARIABLE "RANKENV_REMOTE_NOTE"
/* From the wrapper of pdsh or clush to that of each ssh: its name, a dot and the launch's id. */
#define SSH_FANOUT_VARIABLE "RANKENV_REMOTE_LAUNCH"
/* An option that has no effect on ssh. pdsh puts the host's number after it. */
#define SSH_RANK_OPTION "SendEnv=RANKENV_NUMBER_"

/* What ssh's command line says. The strings point into its words. */
struct ssh_line {
    size_t command; /* the first word of the remote command; 0 if there is none to hook */
    size_t option;  /* or else the word that ends with the value of -o RemoteCommand; or 0 */
    const char *option_value;
    bool is_login;    /* the remote shell is to read its commands from ssh's stdin */
    const char *user; /* the login name, up to user_length; NULL if it names none */
    size_t user_length;
    const char *host;
    int32_t rank; /* from SSH_RANK_OPTION, or FACT_UNKNOWN */
};

struct ssh_line ssh_read_line(const struct argv *command);
/* Whether it is a pipe or a here-document, as opposed to a terminal or /dev/null. */
bool ssh_stdin_is_a_script(void);

/* Makes the command that runs `escaped` in the user's shell, without its rc files. Returns 0, or
 * -1. Either way the caller releases `shell`. */
int ssh_remote_command(struct argv *shell, const char *escaped, const struct env *env,
                       struct error *error);
/* If that command is only a program's path and plain words, which every shell reads alike, this
 * replaces it by those words, so that the shell doesn't start a second time. */
void ssh_skip_shell(struct argv *shell, struct env *env);

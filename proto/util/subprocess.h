/* Starts another program, with chosen descriptors and signals, and collects what it prints.
 *
 * It is built on posix_spawn, so it is safe in a threaded or large caller, and a failed exec is an
 * error here and not an exit status. Only code that must run in the child before the exec, such as
 * the start of a rank, forks by itself. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/util/buffer.h"
#include "proto/util/error.h"

enum {
    SUBPROCESS_MAX_FDS = 8,
    SUBPROCESS_DEV_NULL = -1,   /* as a descriptor's source */
    SUBPROCESS_NO_TIMEOUT = -1, /* for subprocess_capture */
};

/* Set `path`, `argv` and `envp`, which are borrowed, and zero the rest. The child then has the
 * caller's session and signals, and those of its descriptors that are not close-on-exec. */
struct subprocess {
    const char *path; /* not searched for; a script with no "#!" line is run by /bin/sh */
    char *const *argv;
    char *const *envp;
    bool new_session;
    const sigset_t *default_signals; /* these are no longer ignored; may be NULL */
    const sigset_t *signal_mask;     /* NULL keeps the caller's */
    struct {
        int target;
        int source;
    } fds[SUBPROCESS_MAX_FDS];
    size_t fd_count;
    bool too_many_fds;
};

/* Gives the child the caller's descriptor `source` as its `target`. They apply in order, as a
 * shell's redirections do. The caller still owns `source`. More than SUBPROCESS_MAX_FDS of them
 * make subprocess_start fail. */
void subprocess_redirect(struct subprocess *subprocess, int target, int source);

/* Returns the pid, which the caller must reap, or -1 with errno set. */
pid_t subprocess_start(const struct subprocess *subprocess, struct error *error);

/* Reaps the child, and returns its status as a shell would give it. Where SIGCHLD is ignored the
 * kernel keeps no status, and this returns 0. */
int subprocess_wait(pid_t pid);
/* The exit code in a status of waitpid, or 128 plus the signal. */
int subprocess_shell_status(int wait_status);

/* Runs the program and appends its standard output to `out`. It is killed if it runs past the
 * timeout, or prints past the buffer's cap. Returns as subprocess_wait, or -1 if it can't start. */
int subprocess_capture(const struct subprocess *subprocess, int64_t timeout_ms, struct buffer *out,
                       struct error *error);

/* subprocess_capture for a system tool such as getent or scontrol, which is looked for in /usr/bin
 * and then along PATH. Its stdin and stderr are /dev/null. Nothing is appended if it can't start.
 */
void subprocess_tool_output(char *const *argv, int64_t timeout_ms, struct buffer *out);

/* The positions of fields in a passwd entry. */
enum account_field {
    ACCOUNT_NAME = 0,
    ACCOUNT_HOME = 5,
};

/* Appends a field of the user's passwd entry, or nothing if there is none. `user` is NULL for this
 * process's user. It runs getent, since a static program can't load the name service's modules. */
void subprocess_account_field(const char *user, enum account_field field, struct buffer *out);

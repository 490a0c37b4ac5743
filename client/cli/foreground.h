/* Runs the command of rankenv run as a child that behaves as if its caller had started it directly.
 *
 * The child keeps the terminal, the process group, all descriptors and the ignored signals. A
 * signal that is sent only to us is passed on to it, and one that it received too is not. A signal
 * that it sends to its parent goes to our parent. When it stops, we stop. */
#pragma once

#include <stdbool.h>
#include <uv.h>

/* The fields are private. It must stay in place until the loop has closed `poll`. */
struct foreground {
    pid_t pid;
    int wait_status;
    bool interrupted;   /* SIGINT came to the whole process group, as from Ctrl-C */
    bool asked_to_stop; /* SIGTSTP came, and the child has not stopped since */

    int signal_fd;
    sigset_t old_mask;
    uv_poll_t poll; /* of signal_fd */

    int witness_fd; /* -1 if there is no witness; see foreground.c */
    pid_t witness_pid;
};

/* Forks, and calls `exec_command` in the child. If that returns, its result is the child's exit
 * status. The loop is stopped when the child has ended. Returns 0, or less with errno set. */
int foreground_start(struct foreground *child, uv_loop_t *loop, int (*exec_command)(void *arg),
                     void *arg);

/* Reaps the witness, which was killed when the child ended. Call it late, so that it need not wait.
 * A zeroed struct is allowed. */
void foreground_release(struct foreground *child);

/* Returns the child's exit code, or 128 plus the signal that ended it. */
int foreground_status(const struct foreground *child);
/* If Ctrl-C killed the child, kills us with SIGINT too, so that a shell's loop around us stops. */
void foreground_reraise_interrupt(const struct foreground *child);

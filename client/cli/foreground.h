/* Runs a command so that the process between it and its caller changes nothing. It keeps the
 * terminal, the process group, all descriptors and the signals that were ignored. A signal for us
 * alone is passed on, one that it got too is not, one that it sends its parent goes to ours, and
 * when it stops we stop. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct foreground {
    pid_t pid;
    int wait_status;
    bool interrupted; /* along with the whole group, as by Ctrl-C */

    int signals;
    int witness;
    pid_t witness_pid;
    bool asked_to_stop;
    sigset_t old_mask;
    uv_poll_t poll;
};

/* `become` runs in the new process and returns its exit status if it fails to exec. When the child
 * has ended, the loop is stopped. */
int foreground_start(struct foreground *child, uv_loop_t *loop, int (*become)(void *arg),
                     void *arg);

/* After its end, and best late: it waits for a process that is ending meanwhile. */
void foreground_release(struct foreground *child);

/* As a shell would give it. */
int foreground_status(const struct foreground *child);
/* If Ctrl-C ended the child, it ends us the same way, so that a shell's loop stops too. */
void foreground_share_fate(const struct foreground *child);

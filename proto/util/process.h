/* Reads what /proc says about a process of this node, and changes this process's own descriptors,
 * signals and session. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/types.h>

#include "proto/util/buffer.h"

/* The headers of RHEL 8 lack it, while the kernel that we run on may have it. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

struct process {
    pid_t pid;
    pid_t parent;
    uint64_t start_ticks; /* tells it from a later process with the same pid */
    char name[16];        /* as the kernel cuts it */
};

/* Returns false if there is no such process, or if it is a zombie. */
bool process_read(pid_t pid, struct process *process);
/* The pid that it has in its own PID namespace, or -1. */
pid_t process_own_pid(pid_t pid);
/* Whether it was started with exactly this NAME=VALUE. False if we may not look. */
bool process_has_variable(pid_t pid, const char *name, const char *value);
/* The value that it was started with, in `storage`, or NULL. */
const char *process_variable(pid_t pid, const char *name, struct buffer *storage);
/* Appends the CPUs that this thread may run on, as rising uint32_t. Returns how many it has added.
 */
size_t process_own_cpus(struct buffer *numbers);
/* Whether this is a word of its command line. */
bool process_has_argument(pid_t pid, const char *word);

/* Closes every descriptor from `lowest` up. It is safe after vfork. */
void process_close_from(int lowest);
/* Raises the soft limit on open files to the hard one. */
void process_allow_many_descriptors(void);
/* Drops what a child that outlives its caller must not inherit: every signal gets its default
 * action and is unblocked, and every CPU may be used. It is safe after vfork. */
void process_reset_signals_and_cpus(void);
/* Forks a child that nobody has to reap, in a session of its own, with its signals and CPUs reset.
 * Returns 0 in that child, and 1 or -1 in the caller. */
int process_fork_detached(void);

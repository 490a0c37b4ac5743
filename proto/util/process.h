/* What /proc says of a process of this node, and this process's own descriptors. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process {
    pid_t pid;
    pid_t parent;
    uint64_t start_ticks;
    char name[16]; /* as the kernel cuts it */
};

/* False if there is no such process, or it has ended and only waits to be reaped. */
bool process_read(pid_t pid, struct process *process);
/* Whether it was started with exactly this NAME=VALUE. False if we may not look. */
bool process_has_variable(pid_t pid, const char *name, const char *value);
/* Whether this is a word of its command line. */
bool process_has_argument(pid_t pid, const char *word);

/* Closes every descriptor from `lowest` up. Safe between fork and exec. */
void process_close_from(int lowest);
/* Raises the soft limit on open files to the hard one. */
void process_allow_many_descriptors(void);

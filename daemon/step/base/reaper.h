/* Ends what ranks leave behind. The caller is a child subreaper, so every orphan below it becomes
 * its child, whatever session it has moved to. Only children are signalled: until we reap them,
 * their pids can't go to anybody else. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

bool sweep_has_children(void);
void sweep_visit_children(void (*visit)(void *arg, pid_t child), void *arg);
/* Kills and reaps until no descendant is left. */
void sweep_kill_all(void);

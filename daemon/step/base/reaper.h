/* Finds and kills the processes that ranks leave behind.
 *
 * The caller must be a child subreaper (prctl(2)), so that every orphan below it becomes its child,
 * whatever session it has moved to. Only children and their process groups are signalled: until we
 * reap a child, its pid can't go to anybody else. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Children that have ended but are not yet reaped count too. */
bool reaper_has_children(void);
void reaper_visit_children(void (*visit)(void *arg, pid_t child), void *arg);
/* Kills and reaps until no descendant is left that we may kill. It blocks. */
void reaper_kill_all(void);

/* Holds back the signals that would end doctor, such as Ctrl-C's, while it has something to clean
 * up: a key file that it made, a launcher that it started, or a scratch folder. */
#pragma once

#include <stdbool.h>

/* Blocks those signals, apart from any that are ignored. It may be called more than once. */
void interrupt_defer(void);
bool interrupt_is_pending(void);
/* Returns a descriptor that is readable while one is pending, or -1. The caller closes it, and must
 * not read it, since that would discard the signal. */
int interrupt_open_fd(void);
/* Unblocks the signals. The process ends here if one is pending. */
void interrupt_allow(void);

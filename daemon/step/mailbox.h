/* How libpmix's thread has work done on the step's loop, in the order in which it was posted. */
#pragma once

void mailbox_open(void);
/* From any thread. */
void mailbox_post(void (*work)(void *arg), void *arg);
/* Does now what would be done at the loop's next turn. */
void mailbox_catch_up(void);

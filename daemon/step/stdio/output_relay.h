/* Carries output up the tree, from this node's pipes and from the children, in the order in which
 * it came. The bytes are not looked at: the CLI puts lines together.
 *
 * The parent's credit bounds how much is on its way. When that is used up, the children get no more
 * credit and the pipes are not read, so a slow reader slows the ranks and fills no memory. */
#pragma once

#include "daemon/step/job/job.h"

struct output_relay *output_relay_create(struct job *job);
void output_relay_destroy(struct output_relay *relay);

/* Takes `fd`, which is our end of a pipe or a terminal. Unless `file` is -1 it takes that too, and
 * writes the output there instead of sending it up. */
void output_relay_add_pipe(struct output_relay *relay, int fd, uint32_t rank, bool is_error,
                           int file);
/* Sends a copy of output of this node that came by no pipe. */
void output_relay_send(struct output_relay *relay, Step__Output *output);
void output_relay_handle_output(struct output_relay *relay, uint32_t child,
                                const struct channel_message *received);
void output_relay_handle_credit(struct output_relay *relay, uint32_t bytes);

/* Whether some process still has a pipe open. */
bool output_relay_has_writers(const struct output_relay *relay);
/* Whether some pipe is waiting for credit. */
bool output_relay_is_throttled(const struct output_relay *relay);
/* The size of all messages with this node's output so far. */
size_t output_relay_own_total(const struct output_relay *relay);
/* Call it when no process of ours is left. From then on a pipe is closed as soon as it is empty. */
void output_relay_drain(struct output_relay *relay);
/* Whether every pipe is closed and all output has been sent. */
bool output_relay_is_empty(const struct output_relay *relay);

/* Carries output up the tree, from this node's pipes and from the children, in the order in which
 * it came. The parent's credit bounds what is on its way; when that is used up, children get no
 * more credit and pipes are not read, so a slow reader slows the ranks and fills no memory. The
 * bytes are not looked at: the CLI puts lines together. */
#pragma once

#include "daemon/step/job/job.h"

struct relay *relay_create(struct job *job);
void relay_destroy(struct relay *relay);

/* Takes a pipe or a terminal, and `file`, where the output is to go if that is not -1. */
void relay_add_pipe(struct relay *relay, int fd, uint32_t rank, bool is_error, int file);
void relay_take_output(struct relay *relay, uint32_t child, const struct arrival *arrival);
/* Output that came by no pipe. */
void relay_add_output(struct relay *relay, Step__Output *output);
void relay_take_credit(struct relay *relay, uint32_t bytes);

/* Whether some process still has a pipe open. */
bool relay_has_writers(const struct relay *relay);
bool relay_is_held_up(const struct relay *relay);
/* Bytes of this node's output so far. */
size_t relay_own_total(const struct relay *relay);
/* No process of ours is left, so a pipe is finished once it is empty. */
void relay_drain(struct relay *relay);
bool relay_is_empty(const struct relay *relay);

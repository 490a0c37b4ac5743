/* Feeds rank 0's standard input, and tells the CLI how much was taken, so that it reads no further
 * ahead than that. */
#pragma once

#include "daemon/step/job/job.h"

/* Takes the descriptor: a pipe, or our end of the rank's terminal. */
struct input *input_create(const struct rank *rank, int fd, bool is_terminal);
void input_destroy(struct input *input);

/* No bytes mean the end. */
void input_add(struct input *input, ProtobufCBinaryData data);
void input_resize(struct input *input, const Step__Size *size);

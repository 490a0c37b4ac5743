/* Feeds rank 0's standard input, and tells the CLI how much was taken, so that it reads no further
 * ahead than that. */
#pragma once

#include "daemon/step/tree.h"

/* Takes the descriptor. */
struct input *input_create(struct tree *tree, int fd);
void input_destroy(struct input *input);

/* No bytes mean the end. */
void input_add(struct input *input, ProtobufCBinaryData data);

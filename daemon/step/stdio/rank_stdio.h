/* Opens the standard input, output and error of each rank, as pipes, files or terminals, and feeds
 * rank 0 its input. No other rank gets any. The CLI is told how much input was taken, so that it
 * reads no further ahead than that. */
#pragma once

#include "daemon/step/job/job.h"

struct rank_stdio *rank_stdio_create(struct job *job);
void rank_stdio_destroy(struct rank_stdio *stdio);

/* Whether the rank's input is a terminal, which it is to take as its controlling one. */
bool rank_stdio_is_interactive(const struct rank *rank);
/* Puts the rank's ends in `fds`, which the caller has zeroed, and gives our ends to job->output. A
 * rank without input keeps the 0, which is the step's /dev/null. Returns 0 or -1. Either way the
 * caller closes the descriptors in `fds` that are above 0. */
int rank_stdio_open(const struct rank *rank, int fds[3], struct error *error);

/* These do nothing unless rank 0 runs here and can take it. Empty data means the end of input. */
void rank_stdio_write_input(struct rank_stdio *stdio, ProtobufCBinaryData data);
void rank_stdio_resize(struct rank_stdio *stdio, const Step__Size *size);

/* Writes the ranks' output, and our own messages among it, on a thread of its own.
 *
 * Our standard output is shared with other programs, so it can't be made non-blocking, and a stuck
 * reader must not keep the launch from hearing of signals and failures. The thread starts with the
 * first output. Call every function here from the loop's thread. */
#pragma once

#include <uv.h>

#include "client/cli/launch/lines.h"
#include "proto/step/message.h"

struct printer_progress {
    size_t credit;         /* of the output that has been dealt with since the last report */
    size_t spawned_credit; /* the same for the output of spawned jobs */
    int write_error;       /* 0, or the errno of a write that failed; later output is dropped */
    bool finished;         /* all is written, up to printer_finish's message */
};

typedef void printer_progress_fn(void *arg, const struct printer_progress *progress);

/* `on_progress` is called from the loop. The options' targets must outlive the printer. */
struct printer *printer_create(uv_loop_t *loop, const struct lines_options *options,
                               printer_progress_fn *on_progress, void *arg);
/* Call it only after `finished` has been reported. The loop's next run frees the printer. */
void printer_close(struct printer *printer);

/* These three copy what they are given, and never wait for a write. `spawn` is the number of a
 * spawned job, or 0 for the first. */
void printer_add_output(struct printer *printer, uint32_t spawn, const Step__Output *output,
                        size_t credit);
/* Queues a line of our own for standard error, after the output so far. */
void printer_add_message(struct printer *printer, const char *text);
/* Writes the unfinished lines, and then `message` unless it is NULL. Nothing may follow. */
void printer_finish(struct printer *printer, const char *message);

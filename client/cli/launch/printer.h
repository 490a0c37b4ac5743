/* Writes the ranks' output on a thread of its own. Our standard output is shared with other
 * programs, so it can't be made non-blocking, and a stuck reader must not keep the launch from
 * hearing of signals and failures. The thread starts with the first output. */
#pragma once

#include "client/cli/launch/lines.h"
#include "proto/step/message.h"

struct printer *printer_create(const struct lines_options *options);
/* Only once printer_poll has said `finished`. */
void printer_destroy(struct printer *printer);

/* `cost` comes back as credit when the output has been dealt with. */
void printer_add(struct printer *printer, const Step__Output *output, size_t cost);
/* A line of our own, after the output so far. */
void printer_say(struct printer *printer, const char *text);
/* Writes what is still held, and then `last_words`, which may be NULL. */
void printer_finish(struct printer *printer, const char *last_words);

struct printer_news {
    size_t credit; /* since the last call */
    int failure;   /* the errno of a write; from then on output is dropped */
    bool finished;
};

/* Readable when there is news; -1 before the thread starts. */
int printer_fd(const struct printer *printer);
struct printer_news printer_poll(struct printer *printer);

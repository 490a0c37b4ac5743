/* Which elements a map added to a list, so that they can be taken out again after a script has
 * edited the list, as `module load` and `conda activate` do. The note holds only their hashes. */
#pragma once

#include "proto/util/buffer.h"

/* Appends a note of the elements that `list` has beyond those of `kept`. It is made of letters,
 * digits, "-./" alone, and is empty unless `list` has all of `kept` in order. `separator` is not
 * empty. Running out of memory fails the buffer. */
void elements_note_added(struct buffer *note, const char *list, const char *kept,
                         const char *separator);
/* Appends `list` without the elements of `note`, which is cut in place. */
void elements_remove_added(struct buffer *out, const char *list, char *note, const char *separator);

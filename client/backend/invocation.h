/* Another launcher's command line while it is put together, and the files that it names.
 * A zeroed invocation is empty. */
#pragma once

#include <stdbool.h>

#include "proto/util/argv.h"
#include "proto/util/buffer.h"
#include "proto/util/error.h"

struct invocation {
    bool dry_run;
    struct argv words;
    struct buffer files;    /* of int: descriptors; in a dry run there is `preamble` instead */
    struct buffer preamble; /* shell code that writes the files */
};

/* Adds one word. */
void invocation_add(struct invocation *call, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Adds the words of a list that ends with NULL. */
void invocation_add_all(struct invocation *call, char *const *words);
/* Adds what is in `text` as one word, and empties it. */
void invocation_add_taken(struct invocation *call, struct buffer *text);

/* Makes a file of these lines, which it empties, and returns the path to name it by, or NULL. The
 * file is in memory and ends with this process, however that ends. A dry run calls it `name`. */
const char *invocation_file(struct invocation *call, const char *name, struct buffer *lines,
                            struct error *error);

/* Exits if memory ran out on the way. */
char **invocation_argv(struct invocation *call);
/* Appends shell code that writes the files and runs the command, with no newline at its end. */
void invocation_as_shell(struct invocation *call, struct buffer *out);

void invocation_release(struct invocation *call);

/* --source: runs a script once in bash, and turns what it changes into rules. */
#pragma once

#include "proto/map/reader.h"

/* Fits map_reader_options.run_script. Adds the rules to `reader`, and returns 0 or -1. The
 * script's output goes to our stderr. */
int source_run(struct map_reader *reader, const struct map_reader_options *options,
               const struct map *so_far, const char *path, struct error *error);

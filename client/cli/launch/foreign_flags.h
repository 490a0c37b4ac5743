/* The flags of mpirun, Hydra and srun, in launch's own words. */
#pragma once

#include "proto/util/arena.h"
#include "proto/util/error.h"

/* If words[0] is such a flag, returns the words with ours in its place; `words` itself if it isn't;
 * or NULL for one that launch can't honour. `program` counts from 0. New words live in the arena.
 */
char **foreign_flags_respell(char **words, size_t program, struct arena *arena,
                             struct error *error);

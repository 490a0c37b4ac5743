/* The flags of mpirun, Hydra and srun, in launch's own words. */
#pragma once

#include <stdbool.h>

#include "proto/util/arena.h"
#include "proto/util/error.h"
#include "proto/util/table.h"

/* What earlier flags have said, where the other launcher doesn't go by their order. Zero it first,
 * and release the table. */
struct foreign_flags {
    struct table own_variables; /* the first program's -env values, which win over -genv */
    bool folder_is_own;         /* -wdir, unlike --chdir, covers only the first program */
    const char *common_folder;  /* of -gwdir, or NULL */
    size_t unbound_program;     /* 1 + the latest that had --bind-to none, which wins over PE= */
};

/* If words[0] is such a flag, returns the words with ours in its place; `words` itself if it isn't;
 * or NULL for one that launch can't honour. `program` counts from 0. New words live in the arena.
 */
char **foreign_flags_respell(struct foreign_flags *earlier, char **words, size_t program,
                             struct arena *arena, struct error *error);

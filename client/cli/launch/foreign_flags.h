/* Translates the flags of mpirun, Hydra and srun into those of rankenv launch, so that a command
 * line that works there works here. */
#pragma once

#include <stdbool.h>

#include "proto/util/arena.h"
#include "proto/util/error.h"
#include "proto/util/table.h"

/* What earlier flags have said. Our own options apply in order, but some of these win wherever they
 * stand. Zero it before the first flag. */
struct foreign_flags {
    struct table own_variables; /* the first program's -env values, which win over -genv */
    bool folder_is_own;         /* -wdir, unlike --chdir, covers only the first program */
    const char *common_folder;  /* of -gwdir, or NULL */
    size_t unbound_program;     /* 1 + the latest that had --bind-to none, which wins over PE= */
};

/* If words[0] is such a flag, returns the words with ours in its place; `words` itself if it isn't;
 * or NULL for one that launch can't honour. `program` counts from 0. The new words are in the
 * arena. */
char **foreign_flags_translate(struct foreign_flags *earlier, char **words, size_t program,
                               struct arena *arena, struct error *error);
void foreign_flags_release(struct foreign_flags *earlier);

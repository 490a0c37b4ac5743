/* A launcher that rankenv launch can drive. Each has a file here, and a row in via.c. */
#pragma once

#include "client/backend/placement.h"

struct backend {
    const char *name;    /* after --via */
    const char *program; /* what a dry run calls it where it isn't installed */
    const char *remedy;  /* for that case */
    /* Optional: where `program` in PATH is not the whole story. */
    bool (*find)(char path[PATH_MAX]);
    /* Optional: whether it can work here at all. A dry run doesn't ask. */
    int (*check)(struct error *error);
    /* Optional: whether it has flags for the plan's output files. */
    bool (*writes_files)(const struct plan *plan);
    /* Adds all that follows the launcher's name. */
    int (*compose)(const struct placement *placement, struct invocation *call, struct error *error);
};

/* For `writes_files`. */
bool backend_writes_any_files(const struct plan *plan);
/* Whether the folder that `program` really is in has a program `name` too: it tells makes apart. */
bool backend_comes_with(const char *program, const char *name);

extern const struct backend backend_srun, backend_open_mpi, backend_hydra, backend_jsrun;

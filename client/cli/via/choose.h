/* What --via auto comes to. */
#pragma once

#include <stdbool.h>

struct surroundings {
    bool warm; /* rankenv up has left a daemon on every host */
    bool in_lsf;
    bool has_jsrun;
    bool in_slurm;
    bool has_srun;
};

struct choice {
    const char *via;
    const char *reason;
};

struct choice via_choose(struct surroundings here);

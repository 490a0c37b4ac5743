/* How to have each launcher start a rank or two. A new launcher is one row in recipes.c. */
#pragma once

#include <limits.h>

#include "client/cli/doctor/checks.h"
#include "client/launchers/command_line.h"

struct trial {
    struct doctor *doctor;
    const struct recipe *recipe;
    char path[PATH_MAX];
    struct buffer hosts; /* with commas; empty leaves the choice to the launcher */
    size_t ranks;
    struct argv command;    /* up to the program */
    bool may_lack_hook;     /* so its ranks may need rankenv exec */
    char scratch[PATH_MAX]; /* a folder to remove afterwards, or empty */
};

struct recipe {
    const char *name; /* NULL ends the table */
    /* Adds the options, and corrects `ranks` if they place another number. */
    void (*place)(struct trial *trial);
    /* What it can't be tried without, if that is missing. May be NULL. */
    const char *(*lacks)(const struct doctor *doctor);
    bool takes_shell_code; /* in place of a program */
};

extern const struct recipe recipes[];

/* Appends what makes srun start one task on each of these nodes, beside the job's other steps. */
void recipes_place_step(struct argv *command, const char *nodes, size_t count);

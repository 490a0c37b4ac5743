/* A backend writes another launcher's command line from a plan. It serves rankenv launch --via, and
 * the trial launches of rankenv doctor.
 *
 * Each is defined in the via.c of its launcher's folder, and has a row in client/cli/launch/via.c.
 * Functions that take an error return 0 or -1. All exit if memory runs out. */
#pragma once

#include "client/backend/placement.h"

/* A launcher's command line, and the files that it names. A zeroed one is empty. */
struct backend_command {
    struct argv argv;
    bool dry_run;           /* set this first: files are then only described, in `preamble` */
    struct buffer fds;      /* of int: the open files */
    struct buffer preamble; /* shell code that writes the files */
};

struct backend {
    const char *name;    /* after --via; also the name or an alias of its `struct launcher` */
    const char *program; /* what is looked for in PATH, and what a dry run shows if it is missing */
    const char *install_hint; /* what to do if it is missing */
    bool ignores_ssh_ports;   /* it never uses ssh, so a host file's ports don't matter */
    /* Adds all that follows the launcher's own name. */
    int (*compose)(const struct placement *placement, struct backend_command *command,
                   struct error *error);

    /* The rest may be NULL. */

    /* Finds the launcher, where the first `program` in PATH may be the wrong one. */
    bool (*find)(char path[PATH_MAX]);
    /* Fails if the launcher can't work here at all. A dry run doesn't ask. */
    int (*check_usable)(struct error *error);
    /* Whether the launcher has flags for the plan's output files. */
    bool (*writes_files)(const struct plan *plan);

    /* For doctor: further names to try it under, ended by NULL. */
    const char *const *other_programs;
    /* For doctor: its --version prints one of these, ended by NULL. They are needed if another
     * launcher has a program of the same name. */
    const char *const *version_marks;
    /* For doctor: adjusts a plan of one rank a host, so that it neither queues nor waits for CPUs.
     * It may drop hosts from the end, with their ranks. */
    void (*adjust_trial)(struct plan *plan);
};

/* Appends the command that starts the plan's ranks. `path` is the launcher's file, or NULL in a dry
 * run where it is missing, and `program` is what the command is to call it. */
int backend_compose(const struct backend *backend, const struct plan *plan, const char *path,
                    const char *program, struct backend_command *command, struct error *error);

/* A `writes_files` that is always true. */
bool backend_writes_any_files(const struct plan *plan);
/* Whether a program `name` stands beside `program`, once links are resolved. This tells one
 * vendor's MPI from another's. `program` may be NULL. */
bool backend_has_sibling(const char *program, const char *name);

/* Makes a file of `lines`, which it releases. Returns a path that the command owns, or NULL. The
 * file is in memory, so it ends with this process, however that ends. A dry run calls it `name`. */
const char *backend_command_add_file(struct backend_command *command, const char *name,
                                     struct buffer *lines, struct error *error);
/* Returns the words, which the command owns. */
char **backend_command_words(const struct backend_command *command);
/* Appends shell code that writes the files and runs the command, with no newline at its end. */
void backend_command_as_shell(const struct backend_command *command, struct buffer *out);
/* Closes the files too, so the launcher must have read them. */
void backend_command_release(struct backend_command *command);

/* What all backends work out from a plan: where the ranks go, who opens their output files, and how
 * a program is written down. What a launcher has no flag for is left to rankenv-adapt, the
 * "adapter" (adapt/adapt.h). Functions that take an error return 0 or -1. */
#pragma once

#include <limits.h>

#include "client/backend/plan.h"
#include "proto/step/layout.h"
#include "proto/util/argv.h"

/* Patterns (proto/step/output_pattern.h) that the plan owns, or NULL. */
struct output_files {
    const char *output;
    const char *error;
};

struct placement {
    const struct plan *plan; /* borrowed */
    const char *launcher;    /* its path; NULL in a dry run where it is missing */
    struct layout layout;
    /* The plan's hosts, with spare slots and spare hosts wherever filling the slots in order still
     * places the ranks as planned. MPI_Comm_spawn needs the spare ones. */
    struct hosts slots;
    /* Each of the plan's output files is opened in one of these three places. */
    struct output_files by_launcher;
    struct output_files on_head; /* by an adapter in front of the launcher */
    struct output_files in_rank; /* by an adapter in front of each rank */
    char adapter[PATH_MAX];
};

/* Fails for a plan that only a native launch can carry out. Release it even then. */
int placement_init(struct placement *placement, const struct plan *plan, bool launcher_writes_files,
                   struct error *error);
void placement_release(struct placement *placement);

const char *placement_host_of(const struct placement *placement, uint32_t rank);
/* Whether giving one rank to each host, round after round, results in this placement. */
bool placement_is_round_robin(const struct placement *placement);
/* Whether the hosts are in the order that Slurm would sort them into. */
bool placement_is_sorted_for_slurm(const struct placement *placement);

/* Adds `flag` and the pattern, with the launcher's own letters for %r and %h. Adds nothing if the
 * pattern is NULL. */
void placement_add_pattern(struct argv *argv, const char *flag, const char *pattern,
                           char rank_letter, char host_letter);
/* Adds what must stand before the launcher so that the files `on_head` are written. */
void placement_add_head_adapter(const struct placement *placement, struct argv *argv);
/* Adds the app's command line. The launcher must have been told the app's folder. */
void placement_add_program(const struct placement *placement, const struct plan_app *app,
                           struct argv *argv);
/* Appends a space and the app's command line to a line of a file that has no quoting. The launcher
 * must have been told the first app's folder. */
int placement_write_program(const struct placement *placement, const struct plan_app *app,
                            struct buffer *line, struct error *error);
/* Fails if a path of ours can't be written in such a file. */
int placement_check_plain_path(const char *path, struct error *error);

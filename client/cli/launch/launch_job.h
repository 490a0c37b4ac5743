/* One job of a native launch, as the CLI has it: the first, or one that a rank has spawned. */
#pragma once

#include "client/cli/launch/job_maps.h"
#include "client/cli/launch/root.h"

struct launch_job {
    struct launch_job *next; /* among those that run */
    const struct plan *plan;
    struct job_maps maps;
    struct root root;
    struct link *link; /* a spawned job's stream to its root step; the first job's is in `root` */
    Step__Job spec;    /* points into the plan and the maps' arena */
    Step__Size terminal_size;
    Step__Processes processes;
    struct layout layout; /* see launch_job_layout */
};

/* Fills in `spec` and `processes`, but for what concerns the ranks' input and output. The maps must
 * have been gathered, and the root opened. `parent` is NULL for the first job. */
void launch_job_describe(struct launch_job *job, Step__Process *parent, uint32_t origin_app);
/* Releases the maps too, but doesn't close the root. */
void launch_job_release(struct launch_job *job);
/* It is worked out at the first call. */
const struct layout *launch_job_layout(struct launch_job *job);
/* Returns as much of `spec` as other jobs and tools may see: no variable and no map. It points into
 * the job and the arena. */
Step__Job launch_job_summary(const struct launch_job *job, struct arena *arena);

/* Drops the message if a spawned job has no link. */
void launch_job_send(struct launch_job *job, const Step__Message *message);
/* Notes what a Started, an Ended or a Failure says of the job's processes, and ignores the rest. */
void launch_job_note_processes(struct launch_job *job, const Step__Message *message);

/* Takes a snapshot of a rank's environment for a record, or a sample of it for the same rules.
 *
 * Either lives in the arena, and borrows from neither the trace nor the environment. It holds its
 * secrets in the clear until reduce.h conceals them. NULL means that memory ran out. */
#pragma once

#include "proto/map/trace.h"
#include "proto/wire/record.pb-c.h"

/* The properties of a process are variables whose names no real one can have. */
#define PROPERTY_PREFIX "="
#define PROPERTY_FOLDER "=folder"
#define PROPERTY_CPUS "=cpus"
#define PROPERTY_PROGRAM "=program " /* and the name that it was called by */
#define PROPERTY_LIMIT "=limit "     /* and the resource, as prlimit(1) calls it */
/* And a variable's name: the inherited value that a per-rank rule has built on. */
#define PROPERTY_INHERITED "=inherited "
/* And a variable's name: the publishing shell's value, which rules read since the rank has none. */
#define PROPERTY_PUBLISHERS "=publisher's "

/* The rank's process. Its folder and limits are taken to be the caller's, except as given here. */
struct captured_process {
    const char *program_name; /* NULL if it is unknown */
    const char *program_path; /* NULL if it wasn't found */
    const char *cpus;         /* NULL for the caller's */
    /* The soft limit of each resource, or NULL for the caller's. */
    const uint64_t *limits;
};

/* `process` is NULL where the rank starts in a process that the caller knows nothing of. */
Wire__Snapshot *capture_snapshot(struct trace *trace, const struct facts *facts,
                                 const struct env *env, const struct captured_process *process,
                                 struct arena *arena);
/* Has the variables that the trace's same rules name, sorted by name. */
Wire__Snapshot *capture_sample(struct trace *trace, const struct facts *facts,
                               const struct env *env, struct arena *arena);
/* Returns the first variable in which two samples differ, or NULL. */
const char *capture_first_difference(const Wire__Snapshot *left, const Wire__Snapshot *right);

/* Equal for two variables that agree in every field. It is the same on every host. */
uint64_t capture_hash(const Wire__Variable *variable);
/* Orders two uint64_t, or two structs that start with one, for qsort and bsearch. */
int capture_compare_hashes(const void *left, const void *right);

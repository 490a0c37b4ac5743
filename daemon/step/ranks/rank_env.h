/* Builds each rank's environment, in this order:
 *
 * 1. The head's environment, less what another launcher left in it.
 * 2. On any other node, that node's own values for what belongs to a node, and what Slurm has given
 *    the step.
 * 3. What srun would have set, in a Slurm job, and what PMIx and PMI need.
 * 4. The changes that a spawn asks for, but for those to what describes a launch.
 * 5. Each map, from the outermost in. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/map/trace.h"
#include "proto/place/survey.h"
#include "proto/util/env.h"

/* Call it once, before anything changes the step's own environment. */
void rank_env_save_own(void);

struct rank_env *rank_env_create(struct job *job);
void rank_env_destroy(struct rank_env *builder);

/* Does the work that all ranks of the node share. Returns -1 if a map can't be decoded. */
int rank_env_prepare(struct rank_env *builder, struct error *error);
/* The environment that rank_env_prepare made. */
const struct env *rank_env_shared(const struct rank_env *builder);
/* Returns NULL on failure. The caller may change the result, which is good until the next call. */
struct env *rank_env_build(struct rank_env *builder, const struct rank *rank, struct error *error);
/* Does spawn_env_keep_own_changes for each program of the rank's spawn. */
void rank_env_drop_inherited(struct rank_env *builder, const struct rank *rank, Step__Spawn *spawn,
                             struct arena *arena);
/* Fills in the results of a survey of the rank, in the job's arena. Returns 0 or -1. */
int rank_env_survey(const struct rank_env *builder, const struct rank *rank, struct survey *survey,
                    struct error *error);
/* The enum map_need bits of all the job's maps. */
unsigned rank_env_needs(const struct rank_env *builder);
/* Whether any of the job's maps has a rule of this kind. */
bool rank_env_has_kind(const struct rank_env *builder, enum map_kind kind);
/* Applies the maps to the latest rank once more, into a zeroed trace, and gives its facts. The
 * trace must be released before the next rank_env_build. Returns 0 or -1. */
int rank_env_trace(const struct rank_env *builder, const struct rank *rank, struct trace *trace,
                   struct facts *facts, struct error *error);

/* Returns for each map the set of its scopes that some rank of this subtree is in. It is good until
 * the next rank_env_build or rank_env_merge_scopes. */
ProtobufCBinaryData *rank_env_matched_scopes(struct rank_env *builder);
/* Adds the scopes of a child's ranks. */
void rank_env_merge_scopes(struct rank_env *builder, const Step__Started *started);

/* A rank's environment, in this order: the head's; less what another launcher left in it; with this
 * node's own values for what belongs to a node, and what Slurm has given its step; what PMIx and
 * PMI-1 need; and then each map. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/util/env.h"

/* Call it before anything changes the step's own environment. */
void environment_remember_own(void);

struct environment *environment_create(struct job *job);
void environment_destroy(struct environment *environment);

/* The work that all ranks of the node share. */
int environment_prepare(struct environment *environment, struct error *error);
/* What came of that. */
const struct env *environment_shared(const struct environment *environment);
/* Good until the next call. */
struct env *environment_for_rank(struct environment *environment, const struct rank *rank,
                                 struct error *error);

/* For each map, the scopes that some rank of this subtree is in. */
ProtobufCBinaryData *environment_matched_scopes(struct environment *environment);
void environment_merge_scopes(struct environment *environment, const Step__Started *started);

/* Words that each end with a NUL, as a list that points into them. */
char **environment_split_words(ProtobufCBinaryData words, struct arena *arena);

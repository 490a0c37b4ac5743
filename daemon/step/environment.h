/* A rank's environment, in this order: the head's; less what another launcher left in it; with this
 * node's own values for what belongs to a node; what PMIx and PMI-1 need; and then each map. */
#pragma once

#include "daemon/step/job.h"
#include "proto/base/env.h"

struct environment *environment_create(struct job *job);
void environment_destroy(struct environment *environment);

/* The work that all ranks of the node share. */
int environment_prepare(struct environment *environment, struct error *error);
/* Good until the next call. */
struct env *environment_for_rank(struct environment *environment, const struct rank *rank,
                                 struct error *error);

/* For each map, the scopes that some rank of this subtree is in. */
ProtobufCBinaryData *environment_matched_scopes(struct environment *environment);
void environment_merge_scopes(struct environment *environment, const Step__Started *started);

/* Words that each end with a NUL, as a list that points into them. */
char **environment_split_words(ProtobufCBinaryData words, struct arena *arena);

/* Does for a node's native ranks what a hook does for one: checks the require rules, makes the
 * folders of mkdir rules, and takes the snapshots and samples that the head passes on to the maps'
 * publishers. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/util/env.h"

/* Returns NULL if the job's maps ask for none of this. `limits` is borrowed, and by the first rank
 * holds the soft limit that the ranks get for each resource. */
struct examiner *examiner_create(struct job *job, const uint64_t *limits);
/* Call it in the rank's folder, straight after rank_env_build. `path` is NULL if the program wasn't
 * found. Returns -1 if the rank must not start. */
int examiner_add_rank(struct examiner *examiner, const struct rank *rank, const struct env *env,
                      const char *program, const char *path, struct error *error);
/* Sends what is left, and frees the examiner. It accepts NULL. */
void examiner_finish(struct examiner *examiner);

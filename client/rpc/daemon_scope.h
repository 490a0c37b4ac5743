/* Which of the user's private daemons on this node is this process's.
 *
 * A daemon descends from its first caller. It is killed with that caller's step, cgroup or
 * container, and keeps that caller's resource limits. So only callers that are alike in all of
 * these share one. Their *scope* is a hash of what they have in common, and is part of the daemon's
 * socket name and of its tickets. The upper half of a scope is a hash of the job and step alone, by
 * which a caller can tell the other daemons of its job. */
#pragma once

#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/env.h"

/* Returns the scope of the daemon that may hold this process's maps and launches. */
uint64_t daemon_scope_home(const struct env *env);
/* Returns the scope of the cache that this rank shares with the others of its step. */
uint64_t daemon_scope_cache(const struct env *env);

/* How closely a private daemon is related to this process, nearest first. */
enum daemon_distance {
    DAEMON_OWN,
    DAEMON_SAME_STEP, /* or, like this process, outside any step of the job, or outside any job */
    DAEMON_SAME_JOB,  /* in this job but in no step, while this process is in one */
    DAEMON_FOREIGN,
};

enum daemon_distance daemon_scope_distance(uint64_t scope, const struct env *env);

/* Appends the uint64_t scope of each private daemon that the user has on this node. */
void daemon_scope_list(struct buffer *scopes);

/* A hash of the cgroups that may hold a job which no variable names, as with an ssh session that
 * pam_slurm_adopt has adopted. It is 0 in a job that variables do name, and for a plain login. */
uint64_t daemon_scope_unnamed_job(const struct env *env);

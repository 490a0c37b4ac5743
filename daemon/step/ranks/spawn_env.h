/* The changes that a spawn asks for in its children's environment. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/util/env.h"

void spawn_env_apply(const Step__Change *change, struct env *env);

/* For a spawn by `rank`, which had `before_maps` and was started with `started`: turns what the
 * rank has only copied from its environment into what the rank itself has changed there. The rest
 * has that rank's facts in it, and its maps applied. The spawn then points into the arena. */
void spawn_env_keep_own_changes(Step__App *asked, const struct rank *rank,
                                const struct env *before_maps, const struct env *started,
                                struct arena *arena);

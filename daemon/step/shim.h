/* Gives a rank the shim, as a hook would, so that the launchers which it starts are hooked. */
#pragma once

#include "daemon/step/spawn.h"
#include "proto/util/arena.h"
#include "proto/util/env.h"

/* Sets the spawn's `envp` from `env`, which it changes. If its `path` is a launcher, that and its
 * `argv` become rankenv-exec's. What is new lives in `arena`. */
int shim_prepare(struct spawn *spawn, const Step__Shim *shim, struct env *env, struct arena *arena,
                 struct error *error);

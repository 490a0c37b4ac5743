/* What runs inside a container, where nothing of ours exists but the mounted helpers. */
#pragma once

#include "proto/util/env.h"

/* rankenv-enter BROKER PROGRAM...: returns only on failure, with the exit status. */
int container_entry_main(char **words, struct env *env);
/* Turns the shim off in `env` if the image's glibc can't load it. */
void container_check_shim(struct env *env);

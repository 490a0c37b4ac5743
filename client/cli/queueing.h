/* A command that only queues a job returns before any rank starts, and the map would end with it.
 */
#pragma once

#include "proto/base/env.h"
#include "proto/base/error.h"

int queueing_check(char *const *argv, const struct env *env, struct error *error);

/* Refuses a command that only queues a job: the map would end with it, before any rank starts. */
#pragma once

#include "proto/base/env.h"
#include "proto/base/error.h"

int queueing_check(char *const *argv, const struct env *env, struct error *error);

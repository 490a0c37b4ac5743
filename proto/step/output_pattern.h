/* The names of output files: %r is the rank, %h its host, and %% a percent sign. */
#pragma once

#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/error.h"

/* Returns 1 if each rank gets a file of its own, 0 if all share one, or -1. */
int output_pattern_check(const char *pattern, struct error *error);

/* Creates or empties the file, and creates any folder that leads to it. The pattern must have
 * passed the check. Returns a descriptor for the caller to close, or -1. */
int output_pattern_open(const char *pattern, uint32_t rank, const char *host, struct error *error);

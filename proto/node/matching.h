/* Decides which ranks get which of a number of GPUs, given only how far each rank is from each.
 * It is a pure function, so every launcher gets the same answer from it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Both tables have a row of `gpus` entries for each rank. It sets `gets`, by these rules in turn:
 *
 * 1. Every rank gets a GPU. They share only if they outnumber the GPUs, and then evenly.
 * 2. The sum of the distances is as small as it can be.
 * 3. Of ranks that are equally far from everything, a lower one gets lower GPUs.
 *
 * GPUs that are left over are dealt out evenly, but a rank gets none that is further from it than
 * the nearest of all. Neither count may be 0. */
void matching_solve(size_t ranks, size_t gpus, const uint8_t *distance, bool *gets);

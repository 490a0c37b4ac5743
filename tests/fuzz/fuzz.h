/* What each fuzz target defines. libFuzzer calls it, or replay.c in an ordinary build. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Returns 0, and aborts where the input shows a fault. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A launch's receipts, folded for people to read. */
#pragma once

#include "proto/wire/message.h"

struct roll {
    struct buffer hosts; /* "n[1-64]" */
    struct buffer ranks; /* "0-255"; empty where the launcher numbers none */
    size_t rank_count;
};

/* Those with this outcome and, unless it is NULL, this reason. */
struct roll roll_of(const Wire__LaunchStatus *launch, Wire__Outcome outcome, const char *reason);
/* The ranks that neither took the map nor said why not. It has hosts only where the launch has
 * no size. */
struct roll roll_of_missing(const Wire__LaunchStatus *launch);
/* The ranks of one receipt. */
struct roll roll_of_receipt(const Wire__Receipt *receipt);
void roll_release(struct roll *roll);

/* Whether it says that the map was taken, or why not. */
bool roll_is_answer(const Wire__Receipt *receipt);
bool roll_is_complete(const Wire__LaunchStatus *launch);
/* "rank" or "ranks". */
const char *roll_noun(const struct roll *roll);

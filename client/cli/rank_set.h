/* A launch's receipts, folded for people to read. */
#pragma once

#include "proto/wire/message.h"

struct rank_set {
    struct buffer hosts; /* "n[1-64]" */
    struct buffer ranks; /* "0-255"; empty where the launcher numbers none */
    size_t rank_count;
};

/* Those with this outcome and, unless it is NULL, this reason. */
struct rank_set rank_set_of(const Wire__LaunchStatus *launch, Wire__Outcome outcome,
                            const char *reason);
/* The ranks that neither took the map nor said why not. It has hosts only where the launch has
 * no size. */
struct rank_set rank_set_of_missing(const Wire__LaunchStatus *launch);
/* The ranks of one receipt. */
struct rank_set rank_set_of_receipt(const Wire__Receipt *receipt);
void rank_set_release(struct rank_set *roll);

/* Whether it says that the map was taken, or why not. */
bool rank_set_is_answer(const Wire__Receipt *receipt);
bool rank_set_is_complete(const Wire__LaunchStatus *launch);
/* "rank" or "ranks". */
const char *rank_set_noun(const struct rank_set *roll);

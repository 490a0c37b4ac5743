/* The maps that apply together under one ticket, outermost first: the site's rules, the maps of
 * enclosing rankenv commands, then the ticket's own.
 *
 * A zeroed stack is empty. The stack owns all that it points to, and must be released even if
 * loading it failed. Functions that return int return 0, or -1 with `error` set. */
#pragma once

#include "client/rpc/daemon.h"
#include "proto/map/map.h"

/* In a rank: the id of the map that it has been given. */
#define TAKEN_VARIABLE "RANKENV_TAKEN"

enum {
    MAP_STACK_MAX_MAPS = 16 /* not counting the site's rules */
};

struct stacked_map {
    char *ticket; /* NULL for the site's rules */
    char id[MAP_ID_LENGTH + 1];
    uint32_t version;
    ProtobufCBinaryData encoded;
    struct map *map;              /* NULL if loading it failed */
    struct daemon daemon;         /* stays connected, for the receipts */
    struct buffer matched_scopes; /* a bit set of the scopes that have matched a rank */
    Wire__Recording *recording;   /* NULL unless it was pulled, and has a recorder */
};

struct map_stack {
    struct stacked_map maps[MAP_STACK_MAX_MAPS + 1];
    size_t count;
    struct arena arena;
    /* May be set before loading, and is borrowed: the innermost map that has been applied already.
     * It is too late to take rules out of that one, or of those outside it. */
    const char *taken_id;
};

/* Loads the current versions, and starts no launch. With no ticket it loads only the site's rules,
 * if there are any. `env` says which job this process is in. */
int map_stack_fetch(struct map_stack *stack, const char *ticket, const struct env *env,
                    struct error *error);
/* Loads the versions that this launch is pinned to. The publishers then expect its receipts. */
int map_stack_pull(struct map_stack *stack, const char *ticket, const Wire__Launch *launch,
                   const struct env *env, struct error *error);
void map_stack_release(struct map_stack *stack);
/* For rules that apply after the stack's maps and aren't published: changes both, so that what they
 * share applies once. Loading has done the same among the stack's own maps. */
int map_stack_reconcile(struct map_stack *stack, struct map *own, struct error *error);

bool map_stack_is_recorded(const struct map_stack *stack);
bool map_stack_has_kind(const struct map_stack *stack, enum map_kind kind);
/* The enum map_need bits of all its maps. */
unsigned map_stack_needs(const struct map_stack *stack);
/* Fills in the stack's maps as the array that proto/map/eval.h takes. */
void map_stack_list_maps(const struct map_stack *stack,
                         const struct map *maps[MAP_STACK_MAX_MAPS + 1]);

/* Sends receipts and `matched_scopes` to the publisher of one map, and waits until it has them. */
int stacked_map_report(struct stacked_map *stacked, const Wire__Launch *launch,
                       Wire__Receipt **receipts, size_t count, struct error *error);
/* The same for a report whose launch and contents the caller has filled in. Returns the answer,
 * which lives in the arena, or NULL. It fails if the report has samples that nobody compares. */
const Wire__Reported *stacked_map_send(struct stacked_map *stacked, Wire__Report *report,
                                       struct arena *arena, struct error *error);
/* stacked_map_report for every map of the stack. */
int map_stack_report(struct map_stack *stack, const Wire__Launch *launch, Wire__Receipt **receipts,
                     size_t count, struct error *error);
/* Tells the publishers, innermost first, until one has a watcher who will show the failure to the
 * user. Returns whether one had. The stack may have failed to load. */
bool map_stack_report_failure(struct map_stack *stack, const Wire__Launch *launch,
                              Wire__Receipt *receipt);

/* Undoes what an earlier hook made of these maps in `env`, innermost first. */
int map_stack_revert(const struct map_stack *stack, struct env *env, struct error *error);
/* For a program that is no rank: gives `env` those rules of the ticket's maps that are the same for
 * all ranks. *left_out says whether the innermost map has other rules too. */
int map_stack_apply_common(const char *ticket, struct env *env, bool *left_out,
                           struct error *error);

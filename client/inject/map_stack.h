/* The maps that apply together under one ticket, outermost first: the site's rules, the maps of
 * enclosing rankenv commands, then the ticket's own. A zeroed chain is empty. */
#pragma once

#include "client/rpc/daemon.h"
#include "proto/map/map.h"

/* In a rank: the id of the map that it has taken. */
#define TAKEN_VARIABLE "RANKENV_TAKEN"

enum {
    MAP_STACK_MAX_MAPS = 16
};

struct stacked_map {
    char *ticket; /* NULL for the site's rules */
    char id[MAP_ID_LENGTH + 1];
    uint32_t version;
    ProtobufCBinaryData encoded;
    struct map *map; /* NULL where getting it failed */
    struct daemon daemon;
    struct buffer matched_scopes;
};

struct map_stack {
    struct stacked_map maps[MAP_STACK_MAX_MAPS + 1];
    size_t count;
    struct arena arena;
};

/* The current versions, for looking at. With no ticket, just the site's rules, if there are any.
 * `env` says which job this process is in. */
int map_stack_fetch(struct map_stack *stack, const char *ticket, const struct env *env,
                    struct error *error);
/* The versions that this launch is pinned to. The launch then owes receipts. */
int map_stack_pull(struct map_stack *stack, const char *ticket, const Wire__Launch *launch,
                   const struct env *env, struct error *error);

/* Sends receipts to the publisher of each map, with each layer's matched_scopes, and returns when
 * they have arrived there. */
int map_stack_report(struct map_stack *stack, const Wire__Launch *launch, Wire__Receipt **receipts,
                     size_t count, struct error *error);
/* Tells the publishers, also of a chain that failed to load, until one has a watcher who will show
 * the failure to the user. Returns whether one had. */
bool map_stack_report_failure(struct map_stack *stack, const Wire__Launch *launch,
                              Wire__Receipt *receipt);
/* The same for one layer. Returns -1, or whether it is watched. */
int stacked_map_report(struct stacked_map *stacked, const Wire__Launch *launch,
                       Wire__Receipt **receipts, size_t count, struct error *error);

/* Takes back what an earlier hook made of these maps in `env`, innermost first. */
int map_stack_revert(const struct map_stack *stack, struct env *env, struct error *error);
/* For a program that is no rank: gives `env` the rules of the ticket's maps that are the same for
 * all ranks. *left_out says whether the innermost has others. */
int map_stack_apply_common(const char *ticket, struct env *env, bool *left_out,
                           struct error *error);

void map_stack_release(struct map_stack *stack);

/* The maps that are published here, and what ends each of them. */
#pragma once

#include "daemon/core/connection.h"
#include "daemon/maps/ledger.h"
#include "proto/wire/ticket.h"

enum {
    SITE_RULES_MAX_BYTES = 1024 * 1024
};

struct published {
    char id[MAP_ID_LENGTH + 1];
    uid_t owner;
    char *ticket;
    char *name;     /* "" for none */
    char *name_key; /* NULL for none */
    char *outer;
    struct blob *rules;
    struct blob *site_rules; /* only in a private daemon */
    int64_t published_at;
    int64_t used_at;
    int64_t expires_at; /* 0: once it has long gone unused */
    bool held;
    Wire__Process job; /* pid 0 for none */

    struct ledger ledger;
    size_t charged;
    size_t journal_size;
    size_t journal_limit;
    struct event *timer;
    struct event *job_end;
    LIST_HEAD(, watcher) watchers;
};

/* A map that is in no index yet: fill in the rest, then store_add or store_discard it. */
struct published *store_create(const char *id, uid_t owner, const char *ticket, const char *name,
                               const char *outer);
void store_discard(struct published *map);
void store_add(struct published *map);
/* Removes it from memory and disk. `why` is for the log. */
void store_end(struct published *map, const char *why);

struct published *store_find(const char *id);
/* By the user's name for it, or by id. */
struct published *store_find_named(uid_t user, const char *name);
/* Each map, then NULL. Start *cursor at 0. */
struct published *store_next(size_t *cursor);

bool store_job_runs(const Wire__Process *job);

/* Brings the owner's account up to date with the ledger. */
void store_charge(struct published *map);
void store_fill_summary(const struct published *map, Wire__Summary *summary);

/* Sends alarms to this connection while it lasts. If it `holds` the map, the map ends with it. */
void store_watch(struct published *map, struct connection *connection, bool holds);
/* Returns whether anyone watches. `alarm` may be NULL, to ask only that. */
bool store_alarm(struct published *map, Wire__Alarm *alarm);

/* The admin's rules, which come before a map's own. NULL for none. */
struct blob *store_site_rules(const struct published *map);
void store_set_site_rules(const ProtobufCBinaryData *rules);

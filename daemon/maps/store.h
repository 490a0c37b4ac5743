/* The maps that are published here, and what ends each of them.
 *
 * The store is in memory. A site daemon gives it a backend that also keeps the maps on disk, and
 * then saving and removing finish later, from the loop. With no backend they finish before the call
 * returns, so a caller must be ready for either. */
#pragma once

#include "daemon/core/connection.h"
#include "daemon/maps/ledger.h"
#include "proto/wire/ticket.h"

enum {
    SITE_RULES_MAX_BYTES = 1024 * 1024
};

/* Hears once that a map has ended, before the map is freed. */
struct map_listener {
    void (*on_end)(struct map_listener *listener);
};

struct published_map {
    char id[MAP_ID_LENGTH + 1];
    uid_t owner;
    char *ticket;
    char *name;  /* "" for none */
    char *outer; /* the ticket of the map that applies before this one, or "" */
    struct blob *rules;
    struct blob *site_rules; /* only in a private daemon */
    int64_t published_at;
    int64_t used_at;
    int64_t expires_at; /* 0: once it has long gone unused */
    bool held;          /* it ends with the connection of its rankenv run */
    Wire__Process job;  /* it ends with this process; pid 0 for none */
    struct ledger ledger;
    struct map_listener *recorder; /* feed.c's; NULL for none */

    /* Until its first save is done, a map takes up its name and its quota, but can't be found. */
    bool unsaved;
    /* Set once the map has ended. It is then in no index, and waits only to leave the disk. */
    const char *end_reason;
    /* For owner.c: the updates that are not yet answered. The first is being saved. */
    STAILQ_HEAD(, pending_update) updates;

    /* For the backend. */
    size_t journal_size;
    size_t journal_compact_size; /* just after it was last rewritten */
    bool journal_torn;

    /* For store.c. */
    char *name_key;       /* NULL for none */
    size_t charged_bytes; /* of the ledger, to the owner's quota */
    struct event *expiry_timer;
    struct event *job_end; /* on a pidfd; NULL for none */
    LIST_HEAD(, map_watcher) watchers;
};

/* `error` is NULL for success. */
typedef void store_saved_fn(void *arg, const struct error *error);

/* Keeps maps across a restart. It carries out saves and removals in the order of the calls, and
 * calls each `done` once, from the loop and in that order. It reads the map only during the call.
 */
struct store_backend {
    void (*save)(const struct published_map *map, struct blob *new_rules, store_saved_fn *done,
                 void *arg);
    void (*remove)(const struct published_map *map, void (*done)(void *arg), void *arg);
    void (*journal)(struct published_map *map, const struct launch *launch,
                    const Wire__Report *report);
};

/* The backend is not copied. */
void store_set_backend(const struct store_backend *backend);

/* Returns a map that is in no index yet, with copies of these texts. The caller fills in the rest,
 * and then passes it to store_add, after which the store owns it, or to store_discard. */
struct published_map *store_create(const char *id, uid_t owner, const char *ticket,
                                   const char *name, const char *outer);
void store_add(struct published_map *map);
void store_discard(struct published_map *map);

/* Saves a map that has not ended, as it will be with `new_rules`, or as it is if they are NULL.
 * `done`, which may be NULL, learns of success only when that would survive a crash. After a
 * failure, what was stored before is intact. The map may end meanwhile, but is not freed before
 * `done` has returned. */
void store_save(const struct published_map *map, struct blob *new_rules, store_saved_fn *done,
                void *arg);
/* Records a report, or with NULL that the launch has begun. It is done when this returns. */
void store_journal(struct published_map *map, const struct launch *launch,
                   const Wire__Report *report);

/* Takes the map out of the store at once, and frees it when it has left the disk. `why` is a string
 * literal, for the log. */
void store_end(struct published_map *map, const char *why);
/* The same, and answers the request with the map's last Status when no crash can bring it back. */
void store_withdraw(struct published_map *map, struct request *request, const char *why);

/* These return NULL if there is no such map. */
struct published_map *store_find(const char *id);
/* By the user's name for it, or else by id, in which case it may be another user's. */
struct published_map *store_find_named(uid_t user, const char *name);
/* Each map, then NULL. Start *cursor at 0. */
struct published_map *store_next(size_t *cursor);
/* Whether store_find_named finds a map, or will once it is saved. */
bool store_name_is_taken(uid_t user, const char *name);

/* Whether the process is alive, as far as this daemon can see. */
bool store_job_runs(const Wire__Process *job);

/* Brings the owner's quota up to date with the size of the ledger. */
void store_charge(struct published_map *map);
/* The summary points into the map. */
void store_fill_summary(const struct published_map *map, Wire__Summary *summary);
void store_reply_status(struct request *request, const struct published_map *map);

/* Sends alarms to this connection while it lasts. If it `holds` the map, the map ends with it. */
void store_watch(struct published_map *map, struct connection *connection, bool holds);
bool store_is_watched(const struct published_map *map);
void store_send_alarm(const struct published_map *map, Wire__Alarm *alarm);

/* The admin's rules, which come before a map's own, or NULL for none. With a NULL map, this
 * daemon's. The caller gets no reference. */
struct blob *store_site_rules(const struct published_map *map);
/* Copies the rules. Launches that have begun keep the old ones. */
void store_set_site_rules(const ProtobufCBinaryData *rules);

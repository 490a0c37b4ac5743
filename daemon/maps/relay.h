#pragma once

#include "daemon/core/request.h"
#include "daemon/maps/waiters.h"
#include "proto/wire/receipts.h"
#include "proto/wire/ticket.h"

/* The relay's memory: maps of other daemons and their launches, each dropped soon after its last
 * use. */

struct cached_map {
    char *key;
    const char *ticket;
    struct contact origin;
    uid_t user;
    struct blob *newest;
    bool first_pull_under_way;
    struct table launches;
};

struct cached_launch {
    struct cached_map *map;
    Wire__Launch *wire;
    struct arena arena;
    const char *transport;

    /* The grant. */
    struct blob *rules; /* NULL until it has come */
    struct blob *site_rules;
    const char *outer;
    struct blob *offered; /* the version that the pull under way said we have */
    bool pulling;
    struct requests pulls;

    /* The next report, and who waits for it and for the one on its way. */
    struct receipts receipts;
    struct buffer matched_scopes;
    uint32_t version;
    struct requests unreported;
    struct requests reporting;

    Wire__Agreement *agreement; /* NULL until it has come */
    bool awaiting;
    struct waiters waiters;

    struct event *expiry;
    struct event *flush;
};

/* Finds or makes the entry, and puts off its end. NULL if the user is at a quota. */
struct cached_launch *cache_use(uid_t user, const struct ticket *ticket, const Wire__Launch *launch,
                                struct error *error);
size_t cache_map_count(void);

/* Serves maps that are published elsewhere, to this node's ranks and to daemons below this one.
 * Each launch is asked about once, so that its version is the publisher's choice and a withdrawn
 * map is not served, but a version's rules cross the network once. Receipts that arrive while a
 * report is on its way go up together in the next. Copies are kept for each user apart. */

void relay_pull(struct request *request, const struct ticket *ticket);
void relay_report(struct request *request, const struct ticket *ticket);
void relay_await(struct request *request, const struct ticket *ticket);
/* Passes an owner's request on as it is. */
void relay_forward(struct request *request, const struct ticket *ticket);

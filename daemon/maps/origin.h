/* What ranks ask of the daemon that publishes their map, directly or through relays. A launch is
 * pinned to the version that is current at its first request, so all its ranks get that one. */
#pragma once

#include "daemon/maps/store.h"

/* Each of these answers the request, at once or later. The caller has checked who asks, and that
 * the message is well formed. */
void origin_pull(struct request *request, struct published_map *map);
void origin_report(struct request *request, struct published_map *map);
void origin_await(struct request *request, struct published_map *map);

/* Answers a Pull with a Grant, which leaves out the rules if `have_version` is theirs. `site_rules`
 * may be NULL. The caller keeps its references to both. */
void origin_grant(struct request *request, uint32_t have_version, struct blob *rules,
                  struct blob *site_rules, const char *outer, Wire__Recording *recording);

/* What a map's owner may ask of the daemon that publishes it. The caller has checked who asks.
 *
 * Each function answers its request. A publish, an update or a withdrawal is answered only once it
 * would survive a crash, and nobody gets a new map or version before then. */
#pragma once

#include "daemon/maps/store.h"

void owner_publish(struct request *request);
/* Lists the user's maps, or everyone's for root. */
void owner_list(struct request *request);
void owner_site_rules(struct request *request);

void owner_update(struct request *request, struct published_map *map);
void owner_fetch(struct request *request, struct published_map *map);
void owner_withdraw(struct request *request, struct published_map *map);
void owner_inspect(struct request *request, struct published_map *map);
void owner_watch(struct request *request, struct published_map *map);

/* What a map's owner may ask of the daemon that publishes it. Dispatch has checked who asks. */
#pragma once

#include "daemon/maps/store.h"

void owner_publish(struct request *request);
void owner_list(struct request *request);
void owner_site_rules(struct request *request);

void owner_update(struct request *request, struct published *map);
void owner_fetch(struct request *request, struct published *map);
void owner_withdraw(struct request *request, struct published *map);
void owner_inspect(struct request *request, struct published *map);
void owner_watch(struct request *request, struct published *map);

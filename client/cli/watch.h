/* While `run` waits: keeps its map alive, shows each failed launch's reason, and ends that launch
 * where its launcher wouldn't. */
#pragma once

#include <uv.h>

#include "client/rpc/maps.h"

struct watch {
    struct map_handle *map;
    size_t failures;

    uv_poll_t poll;
    uv_timer_t retry;
    bool polling;
};

/* map->daemon holds the connection on which the map was published. */
void watch_start(struct watch *watch, uv_loop_t *loop, struct map_handle *map);
/* Alarms that come with later answers are still shown. */
void watch_stop(struct watch *watch);

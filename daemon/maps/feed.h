/* Holds a published map's snapshots until its recorder collects them. The recorder is a process of
 * the map's owner, which writes the file, so that no daemon opens a user's path or waits for a
 * disk.
 *
 * A feed ends with the recorder's connection. It may outlive its map, so that nothing is lost. */
#pragma once

#include "daemon/maps/store.h"

/* The handlers of Attach and of collect. */
void feed_attach(struct request *request, struct published_map *map);
void feed_collect(struct request *request);

/* Returns what the map's recorder asks of the nodes, or NULL if it has none. */
Wire__Recording *feed_recording(const struct published_map *map);
/* Queues the report's snapshots for the map's recorder, and answers the request. The answer waits
 * until they are written, so that a record is complete when its launcher ends. But it doesn't wait
 * for a recorder that has fallen behind. `reported` has no conflict, or else is sent at once. */
void feed_add(struct published_map *map, struct request *request, Wire__Reported *reported);

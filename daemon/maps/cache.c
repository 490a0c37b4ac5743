#include "daemon/maps/cache.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "proto/util/program.h"

enum {
    KEEP_MS = 10000,
    /* What an entry is charged at, beside its rules. */
    ENTRY_BYTES = 4096,
};

static struct table maps;

static void drop_map(struct cached_map *map)
{
    table_remove(&maps, map->key);
    table_release(&map->launches);
    blob_drop(map->newest);
    free(map->key);
    free(map);
}

static void expire(evutil_socket_t unused, short what, void *arg)
{
    struct cached_launch *launch = arg;
    struct cached_map *map = launch->map;
    if (launch->awaiting || !TAILQ_EMPTY(&launch->pulls) || !TAILQ_EMPTY(&launch->unreported) ||
        !TAILQ_EMPTY(&launch->reporting) || !TAILQ_EMPTY(&launch->waiters.queue)) {
        timer_start(launch->expiry, KEEP_MS);
        return;
    }
    table_remove(&map->launches, launch->wire->id);
    quota_charge(map->user, RESOURCE_BYTES, -ENTRY_BYTES);
    blob_drop(launch->rules);
    blob_drop(launch->site_rules);
    event_free(launch->expiry);
    if (launch->flush)
        event_free(launch->flush);
    arena_release(&launch->arena);
    free(launch);
    if (map->launches.count == 0)
        drop_map(map);
}

static struct cached_map *add_map(char *key, uid_t user, const struct ticket *ticket)
{
    struct cached_map *map = xcalloc(1, sizeof *map);
    map->key = key;
    map->ticket = strchr(key, ' ') + 1;
    map->origin = ticket->origin;
    map->user = user;
    check_oom_status(table_put(&maps, key, map));
    return map;
}

static struct cached_launch *add_launch(struct cached_map *map, const Wire__Launch *wire)
{
    struct cached_launch *launch = xcalloc(1, sizeof *launch);
    launch->map = map;
    launch->wire = check_oom(arena_alloc(&launch->arena, sizeof *wire));
    wire__launch__init(launch->wire);
    launch->wire->id = check_oom(arena_strdup(&launch->arena, wire->id));
    launch->wire->launcher = check_oom(arena_strdup(&launch->arena, wire->launcher));
    launch->wire->size = wire->size;
    launch->transport = "";
    launch->expiry = timer_new(expire, launch);
    TAILQ_INIT(&launch->pulls);
    TAILQ_INIT(&launch->unreported);
    TAILQ_INIT(&launch->reporting);
    waiters_init(&launch->waiters);
    check_oom_status(table_put(&map->launches, launch->wire->id, launch));
    quota_charge(map->user, RESOURCE_BYTES, ENTRY_BYTES);
    return launch;
}

struct cached_launch *cache_use(uid_t user, const struct ticket *ticket, const Wire__Launch *wire,
                                struct error *error)
{
    char text[TICKET_TEXT_SIZE];
    ticket_format(ticket, text);
    char *key = xasprintf("%u %s", user, text);
    struct cached_map *map = table_get(&maps, key);
    struct cached_launch *launch = map ? table_get(&map->launches, wire->id) : NULL;
    if (!launch && quota_check(user, RESOURCE_BYTES, ENTRY_BYTES, error) < 0) {
        free(key);
        return NULL;
    }
    if (map)
        free(key);
    else
        map = add_map(key, user, ticket);
    if (!launch)
        launch = add_launch(map, wire);
    if (launch->wire->size != wire->size) {
        error_set(error, "the ranks of launch %s disagree on its size: %u and %u", wire->id,
                  wire->size, launch->wire->size);
        return NULL;
    }
    timer_start(launch->expiry, KEEP_MS);
    return launch;
}

size_t cache_map_count(void)
{
    return maps.count;
}

/* The list itself. */
#include "proto/hosts/hosts.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/table.h"
#include "proto/hosts/name.h"

bool hosts_name_is_valid(const char *name)
{
    size_t length = host_name_span(name);
    return length > 0 && length <= HOSTS_LONGEST_NAME && !name[length] && *name != '-';
}

void hosts_release(struct hosts *hosts)
{
    free(hosts->items);
    arena_release(&hosts->names);
    *hosts = (struct hosts){0};
}

static int make_room(struct hosts *hosts)
{
    if (hosts->count < hosts->allocated)
        return 0;
    size_t allocated = hosts->allocated ? hosts->allocated * 2 : 16;
    struct host *items = reallocarray(hosts->items, allocated, sizeof *items);
    if (!items)
        return -1;
    hosts->items = items;
    hosts->allocated = allocated;
    return 0;
}

int hosts_add(struct hosts *hosts, const char *name, uint32_t slots, struct error *error)
{
    if (!hosts_name_is_valid(name))
        return error_set(error, "'%.80s' is not a host name", name);
    if (hosts->count == HOSTS_MOST)
        return error_set(error, HOSTS_TOO_MANY);
    const char *copy = arena_strdup(&hosts->names, name);
    if (!copy || make_room(hosts) < 0)
        return error_no_memory(error);
    hosts->items[hosts->count++] = (struct host){.name = copy, .slots = slots};
    return 0;
}

static int add_slots(struct host *host, uint32_t more, struct error *error)
{
    uint64_t sum = (uint64_t)(host->slots ? host->slots : 1) + (more ? more : 1);
    if (sum > HOSTS_MOST_SLOTS)
        return error_set(error, "%s is over the limit of 16,777,216 slots", host->name);
    host->slots = (uint32_t)sum;
    return 0;
}

int hosts_merge(struct hosts *hosts, struct error *error)
{
    struct table seen = {0};
    size_t kept = 0;
    int result = 0;
    for (size_t i = 0; i < hosts->count && result == 0; i++) {
        struct host host = hosts->items[i];
        struct host *first = table_get(&seen, host.name);
        if (first) {
            result = add_slots(first, host.slots, error);
            continue;
        }
        hosts->items[kept] = host;
        if (table_put(&seen, host.name, &hosts->items[kept++]) < 0)
            result = error_no_memory(error);
    }
    hosts->count = kept;
    table_release(&seen);
    return result;
}

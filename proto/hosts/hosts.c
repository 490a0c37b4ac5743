/* The list itself. */
#include "proto/hosts/hosts.h"

#include <stdlib.h>
#include <string.h>

#include "proto/hosts/name.h"
#include "proto/util/array.h"
#include "proto/util/table.h"

bool hosts_name_is_valid(const char *name)
{
    size_t length = host_name_span(name);
    return length > 0 && length <= HOSTS_MAX_NAME_LENGTH && !name[length] && *name != '-';
}

void hosts_release(struct hosts *hosts)
{
    free(hosts->items);
    arena_release(&hosts->names);
    *hosts = (struct hosts){0};
}

int hosts_add(struct hosts *hosts, const char *name, uint32_t slots, struct error *error)
{
    if (!hosts_name_is_valid(name))
        return error_set(error, "'%.80s' is not a host name", name);
    if (hosts->count == HOSTS_MAX)
        return error_set(error, HOSTS_TOO_MANY);
    const char *copy = arena_strdup(&hosts->names, name);
    struct host *items =
        copy ? array_with_room(hosts->items, hosts->count, &hosts->allocated, sizeof *items) : NULL;
    if (!items)
        return error_no_memory(error);
    hosts->items = items;
    hosts->items[hosts->count++] = (struct host){.name = copy, .slots = slots};
    return 0;
}

static int add_host(struct host *host, const struct host *again, struct error *error)
{
    uint64_t sum = (uint64_t)(host->slots ? host->slots : 1) + (again->slots ? again->slots : 1);
    if (host->ssh_port && again->ssh_port && host->ssh_port != again->ssh_port)
        return error_set(error, "%s is listed with two ports; give each a name in ~/.ssh/config",
                         host->name);
    if (again->ssh_port)
        host->ssh_port = again->ssh_port;
    host->spare_slots += again->spare_slots;
    if (sum + host->spare_slots > HOSTS_MAX_SLOTS)
        return error_set(error, "%s is over the limit of 16,777,216 slots", host->name);
    host->slots = (uint32_t)sum;
    return 0;
}

/* `seen` holds positions in the list, from 1. For a million hosts a struct table would take twice
 * as much memory as the list itself. */
static uint32_t *find_seen(const struct hosts *hosts, uint32_t *seen, size_t size, const char *name)
{
    size_t i = table_hash(name) % size;
    while (seen[i] && strcmp(hosts->items[seen[i] - 1].name, name) != 0)
        i = (i + 1) % size;
    return &seen[i];
}

int hosts_merge(struct hosts *hosts, struct error *error)
{
    size_t size = hosts->count * 2 + 1;
    uint32_t *seen = calloc(size, sizeof *seen);
    if (!seen)
        return error_no_memory(error);
    uint32_t kept = 0;
    int result = 0;
    for (size_t i = 0; i < hosts->count && result == 0; i++) {
        struct host host = hosts->items[i];
        uint32_t *first = find_seen(hosts, seen, size, host.name);
        if (*first) {
            result = add_host(&hosts->items[*first - 1], &host, error);
        } else {
            hosts->items[kept++] = host;
            *first = kept;
        }
    }
    hosts->count = kept;
    free(seen);
    return result;
}

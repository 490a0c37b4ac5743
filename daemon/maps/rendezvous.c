#include "daemon/maps/rendezvous.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/port.h"
#include "proto/util/program.h"

struct place {
    const Wire__Receipt *receipt;
    uint32_t lowest_rank;
};

static int by_lowest_rank(const void *left, const void *right)
{
    uint32_t a = ((const struct place *)left)->lowest_rank;
    uint32_t b = ((const struct place *)right)->lowest_rank;
    return (a > b) - (a < b);
}

static size_t gather(const struct launch *launch, struct place **places, struct arena *arena)
{
    size_t listed;
    size_t count = 0;
    Wire__Receipt **list = receipts_list(&launch->receipts, &listed);
    *places = check_oom(arena_alloc(arena, listed * sizeof **places));
    for (size_t i = 0; i < listed; i++) {
        if (list[i]->outcome != WIRE__OUTCOME__JOINED || !list[i]->n_ranks)
            continue;
        struct place place = {list[i], UINT32_MAX};
        for (size_t j = 0; j < list[i]->n_ranks; j++)
            if (list[i]->ranks[j] < place.lowest_rank)
                place.lowest_rank = list[i]->ranks[j];
        (*places)[count++] = place;
    }
    qsort(*places, count, sizeof **places, by_lowest_rank);
    return count;
}

static void lay_out(const struct place *places, size_t count, Wire__Agreement *agreement,
                    struct arena *arena)
{
    struct table hosts = {0};
    agreement->hosts = check_oom(arena_alloc(arena, count * sizeof(char *)));
    for (size_t i = 0; i < count; i++) {
        const Wire__Receipt *receipt = places[i].receipt;
        if (!table_get(&hosts, receipt->host)) {
            check_oom_status(table_put(&hosts, receipt->host, receipt->host));
            agreement->hosts[agreement->n_hosts++] = receipt->host;
        }
        if (receipt->app >= agreement->n_app_sizes)
            agreement->n_app_sizes = receipt->app + 1;
    }
    table_release(&hosts);
    agreement->nodes = (uint32_t)agreement->n_hosts;

    size_t size = agreement->n_app_sizes * sizeof(uint32_t);
    agreement->app_sizes = memset(check_oom(arena_alloc(arena, size)), 0, size);
    for (size_t i = 0; i < count; i++)
        agreement->app_sizes[places[i].receipt->app] += (uint32_t)places[i].receipt->n_ranks;
}

static int by_leader(const void *left, const void *right)
{
    uint32_t a = (*(Wire__Group *const *)left)->leader;
    uint32_t b = (*(Wire__Group *const *)right)->leader;
    return (a > b) - (a < b);
}

static void list_groups(const struct launch *launch, Wire__Agreement *agreement,
                        struct arena *arena)
{
    size_t listed;
    Wire__Receipt **list = receipts_list(&launch->receipts, &listed);
    size_t room = launch->count[WIRE__OUTCOME__LEADS] * sizeof(Wire__Group *);
    agreement->groups = check_oom(arena_alloc(arena, room));
    for (size_t i = 0; i < listed; i++) {
        for (size_t j = 0; list[i]->outcome == WIRE__OUTCOME__LEADS && j < list[i]->n_ranks; j++) {
            Wire__Group *group = check_oom(arena_alloc(arena, sizeof *group));
            wire__group__init(group);
            group->host = list[i]->host;
            group->leader = list[i]->ranks[j];
            group->size = list[i]->group_size;
            agreement->groups[agreement->n_groups++] = group;
        }
    }
    qsort(agreement->groups, agreement->n_groups, sizeof(Wire__Group *), by_leader);
}

/* pdsh gives no size, but each of its ssh commands has its host awaited before it dials. A host
 * that it only dials later, when others have finished, gets the address that those agreed on. */
static bool all_groups_reported(const struct launch *launch)
{
    uint32_t awaited =
        launch->wire.size ? launch->wire.size : launch->count[WIRE__OUTCOME__AWAITED];
    return awaited > 0 && launch->spoken_for >= awaited;
}

bool rendezvous_has_root(const struct launch *launch)
{
    const struct buffer *joined = &launch->seen[WIRE__OUTCOME__JOINED];
    return joined->size > 0 && joined->data[0] & 1;
}

uint32_t rendezvous_ready_parts(const struct launch *launch)
{
    uint32_t parts = 0;
    if (launch->count[WIRE__OUTCOME__JOINED] == launch->wire.size)
        parts |= WIRE__PART__EVERYONE;
    if (all_groups_reported(launch))
        parts |= WIRE__PART__GROUPS;
    if (all_groups_reported(launch) && launch->count[WIRE__OUTCOME__LISTENS])
        parts |= WIRE__PART__PROBE;
    /* Whoever comes after the choice has nothing to probe. */
    if (launch->count[WIRE__OUTCOME__CHOSE])
        parts |= WIRE__PART__PROBE | WIRE__PART__ROOT_ADDR;
    return parts;
}

void rendezvous_fill_agreement(const struct launch *launch, uint32_t wanted,
                               Wire__Agreement *agreement, struct arena *arena)
{
    struct place *places;
    size_t count = gather(launch, &places, arena);
    wire__agreement__init(agreement);
    if (count == 0 || places[0].lowest_rank != 0)
        return;
    agreement->root_host = places[0].receipt->host;
    agreement->port = places[0].receipt->port;

    uint32_t ready = rendezvous_ready_parts(launch);
    if (ready & WIRE__PART__EVERYONE)
        lay_out(places, count, agreement, arena);
    if (ready & wanted & WIRE__PART__GROUPS)
        list_groups(launch, agreement, arena);
    const Wire__Receipt *listens = ledger_first_receipt(launch, WIRE__OUTCOME__LISTENS);
    if (listens && ready & WIRE__PART__PROBE) {
        agreement->offer = listens->addresses;
        agreement->offer_port = listens->port;
        agreement->probers = launch->count[WIRE__OUTCOME__LEADS] - 1;
    }
    const Wire__Receipt *chose = ledger_first_receipt(launch, WIRE__OUTCOME__CHOSE);
    if (chose)
        agreement->root_addr = chose->addresses;
}

enum {
    KEPT = 256
};

void rendezvous_reserve_port(struct request *request)
{
    static int locks[KEPT];
    static size_t reserved;
    struct error error;
    int lock;
    int number = port_reserve(&lock, &error);
    if (number < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    if (reserved >= KEPT)
        close(locks[reserved % KEPT]);
    locks[reserved++ % KEPT] = lock;

    Wire__Port port = WIRE__PORT__INIT;
    port.number = (uint32_t)number;
    request_reply(request, MESSAGE(PORT, port, &port));
}

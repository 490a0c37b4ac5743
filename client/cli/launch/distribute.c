#include "client/cli/launch/distribute.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/map/facts.h"
#include "proto/step/message.h"
#include "proto/util/program.h"

static uint64_t ranks_after_rounds(const struct hosts *hosts, uint32_t rounds)
{
    uint64_t total = 0;
    for (size_t i = 0; i < hosts->count; i++)
        total += hosts->items[i].slots < rounds ? hosts->items[i].slots : rounds;
    return total;
}

static void fill_in_rounds(struct hosts *hosts, uint32_t size)
{
    uint32_t whole = 0;
    for (uint32_t step = FACTS_MAX_RANKS; step; step /= 2)
        if (ranks_after_rounds(hosts, whole + step) <= size)
            whole += step;
    uint64_t left = size - ranks_after_rounds(hosts, whole);
    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts->items[i].slots > whole) {
            hosts->items[i].slots = whole + (left > 0);
            left -= left > 0;
        }
    }
}

static void fill_in_order(struct hosts *hosts, uint32_t size)
{
    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts->items[i].slots > size)
            hosts->items[i].slots = size;
        size -= hosts->items[i].slots;
    }
}

static void spread(struct hosts *hosts, uint64_t more)
{
    for (size_t i = 0; i < hosts->count; i++)
        hosts->items[i].slots += (uint32_t)(more / hosts->count + (i < more % hosts->count));
}

/* Deals ranks out over the spare slots, one to each host in turn. Returns how many are left. */
static uint64_t fill_spare_slots(struct hosts *hosts, uint64_t more)
{
    struct hosts spare = {.items = xcalloc(hosts->count, sizeof *spare.items),
                          .count = hosts->count};
    for (size_t i = 0; i < hosts->count; i++)
        spare.items[i].slots = hosts->items[i].spare_slots;
    fill_in_rounds(&spare, (uint32_t)more);
    for (size_t i = 0; i < hosts->count; i++) {
        hosts->items[i].slots += spare.items[i].slots;
        more -= spare.items[i].slots;
    }
    free(spare.items);
    return more;
}

int64_t distribute_ranks(struct hosts *hosts, struct distribution deal, struct error *error)
{
    bool has_slots = deal.per_host > 0;
    uint64_t slots = 0;
    for (size_t i = 0; i < hosts->count; i++) {
        uint32_t *own = &hosts->items[i].slots;
        has_slots |= *own > 0;
        *own = deal.per_host ? deal.per_host : *own + !*own;
        slots += *own;
    }
    uint64_t size = deal.size ? deal.size : slots;
    if (size > FACTS_MAX_RANKS)
        return error_set(error, "%" PRIu64 " ranks are over the limit of 16,777,216", size);
    if (size > slots && !deal.per_host)
        slots = size - fill_spare_slots(hosts, size - slots);
    if (size > slots && has_slots && !deal.may_overflow)
        return error_set(error,
                         "%" PRIu64 " ranks don't fit in the hosts' %" PRIu64
                         " slots; give more slots, or add --oversubscribe",
                         size, slots);
    if (size >= slots)
        spread(hosts, size - slots);
    else if (deal.cyclic || deal.even)
        fill_in_rounds(hosts, (uint32_t)size);
    else
        fill_in_order(hosts, (uint32_t)size);

    while (hosts->items[hosts->count - 1].slots == 0)
        hosts->count--;
    for (size_t i = 0; i < hosts->count; i++)
        if (hosts->items[i].slots > STEP_MAX_LOCAL_RANKS)
            return error_set(error, "%u ranks on %s are over the limit of 65,535 for one host",
                             hosts->items[i].slots, hosts->items[i].name);
    return (int64_t)size;
}

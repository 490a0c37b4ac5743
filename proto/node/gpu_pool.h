/* The GPUs that one rank could use before they are shared out. They follow from its variables and
 * from the device files that it may open, as they would for the vendor's runtime. */
#pragma once

#include "proto/node/node.h"
#include "proto/place/place.pb-c.h"
#include "proto/util/arena.h"
#include "proto/util/error.h"

struct pool_gpu {
    const char *name;      /* as the vendor's variable spells it */
    const struct gpu *gpu; /* NULL if the node doesn't show which it is */
};

/* Its PCI device, or NULL. */
static inline hwloc_obj_t pool_gpu_place(const struct pool_gpu *item)
{
    return item->gpu ? item->gpu->place : NULL;
}

struct gpu_pool {
    enum gpu_vendor vendor;
    size_t count;
    struct pool_gpu *items;
};

/* Fills in a pool of at least one GPU, in the arena. Otherwise it returns -1 with an error in words
 * that follow "but". */
int gpu_pool_read(struct gpu_pool *pool, const struct node *node, const Place__Rank *rank,
                  struct arena *arena, struct error *error);

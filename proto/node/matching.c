/* This is the assignment problem, solved by shortest augmenting paths. What is assigned to a GPU is
 * a seat. Each rank has one, or several if there are more GPUs than ranks. A new seat takes one of
 * the least loaded GPUs, by the cheapest chain of moves among the seats that are placed already. */
#include "proto/node/matching.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/util/program.h"

struct matching {
    size_t ranks;
    size_t gpus;
    size_t seats;
    const uint8_t *distance;
    size_t *gpu_of; /* by seat */
    size_t *load;   /* by GPU, as are the rest */
    /* The cheapest known way to put one more seat on the GPU, and which seat then moves there. */
    int64_t *path_cost;
    size_t *path_seat;
};

static size_t rank_of_seat(const struct matching *matching, size_t seat)
{
    return seat * matching->ranks / matching->seats;
}

static size_t first_seat_of(const struct matching *matching, size_t rank)
{
    return (rank * matching->seats + matching->ranks - 1) / matching->ranks;
}

/* A rank's earlier seats weigh more, so that near GPUs are spread over the ranks that want them.
 * Its first outweighs all later seats together. */
static int64_t weight_of_seat(const struct matching *matching, size_t seat)
{
    size_t place = seat - first_seat_of(matching, rank_of_seat(matching, seat));
    if (matching->seats == matching->ranks)
        return 1;
    int64_t gpus = (int64_t)matching->gpus;
    return place == 0 ? gpus * gpus * UINT8_MAX : gpus - (int64_t)place;
}

static void relax_paths(struct matching *matching, size_t seat, bool is_placed, bool *improved)
{
    int64_t gpus = (int64_t)matching->gpus;
    const uint8_t *distance = matching->distance + rank_of_seat(matching, seat) * matching->gpus;
    /* The product of the two positions is greatest when seats and GPUs are in the same order. One
     * step of distance outweighs all that a chain of moves can gain by that. */
    int64_t per_step = weight_of_seat(matching, seat) * (int64_t)matching->seats * gpus * gpus;
    int64_t per_position = (int64_t)(matching->seats - seat);
    int64_t before = 0;
    if (is_placed) {
        size_t from = matching->gpu_of[seat];
        before =
            matching->path_cost[from] - (distance[from] * per_step + (int64_t)from * per_position);
    }
    for (int64_t gpu = 0; gpu < gpus; gpu++) {
        int64_t cost = before + distance[gpu] * per_step + gpu * per_position;
        if (is_placed && cost >= matching->path_cost[gpu])
            continue;
        matching->path_cost[gpu] = cost;
        matching->path_seat[gpu] = seat;
        *improved = true;
    }
}

static void place_seat(struct matching *matching, size_t seat)
{
    bool improved = false;
    relax_paths(matching, seat, false, &improved);
    while (improved) {
        improved = false;
        for (size_t placed = 0; placed < seat; placed++)
            relax_paths(matching, placed, true, &improved);
    }

    size_t end = 0;
    for (size_t gpu = 1; gpu < matching->gpus; gpu++)
        if (matching->load[gpu] < matching->load[end] ||
            (matching->load[gpu] == matching->load[end] &&
             matching->path_cost[gpu] < matching->path_cost[end]))
            end = gpu;
    matching->load[end]++;
    while (matching->path_seat[end] != seat) {
        size_t *gpu = &matching->gpu_of[matching->path_seat[end]];
        size_t freed = *gpu;
        *gpu = end;
        end = freed;
    }
    matching->gpu_of[seat] = end;
}

void matching_solve(size_t ranks, size_t gpus, const uint8_t *distance, bool *gets)
{
    struct matching matching = {.ranks = ranks,
                                .gpus = gpus,
                                .seats = MAX(ranks, gpus),
                                .distance = distance,
                                .gpu_of = xcalloc(MAX(ranks, gpus), sizeof(size_t)),
                                .load = xcalloc(gpus, sizeof(size_t)),
                                .path_cost = xcalloc(gpus, sizeof(int64_t)),
                                .path_seat = xcalloc(gpus, sizeof(size_t))};
    for (size_t seat = 0; seat < matching.seats; seat++)
        place_seat(&matching, seat);

    memset(gets, 0, ranks * gpus * sizeof *gets);
    for (size_t seat = 0; seat < matching.seats; seat++) {
        size_t rank = rank_of_seat(&matching, seat);
        const uint8_t *row = distance + rank * gpus;
        uint8_t nearest = UINT8_MAX;
        for (size_t gpu = 0; gpu < gpus; gpu++)
            nearest = MIN(nearest, row[gpu]);
        if (seat == first_seat_of(&matching, rank) || row[matching.gpu_of[seat]] == nearest)
            gets[rank * gpus + matching.gpu_of[seat]] = true;
    }
    free(matching.gpu_of);
    free(matching.load);
    free(matching.path_cost);
    free(matching.path_seat);
}

/* Which rank gets which GPU, judged against every possible assignment of small random cases. */
#include <limits.h>
#include <sys/param.h>

#include "proto/node/matching.h"
#include "tests/unit/map_testing.h"

enum {
    MAX_RANKS = 6,
    MAX_GPUS = 5,
    CASES = 3000,
};

struct problem {
    size_t ranks;
    size_t gpus;
    uint8_t distance[MAX_RANKS * MAX_GPUS];
    bool gets[MAX_RANKS * MAX_GPUS];
};

static struct problem solve_random(uint64_t *seed, size_t distances)
{
    struct problem problem = {.ranks = 1 + pick(seed, MAX_RANKS), .gpus = 1 + pick(seed, MAX_GPUS)};
    for (size_t i = 0; i < problem.ranks * problem.gpus; i++)
        problem.distance[i] = (uint8_t)pick(seed, distances);
    matching_solve(problem.ranks, problem.gpus, problem.distance, problem.gets);
    return problem;
}

static bool is_even(const size_t *counts, size_t size)
{
    size_t least = SIZE_MAX;
    size_t most = 0;
    for (size_t i = 0; i < size; i++) {
        least = MIN(least, counts[i]);
        most = MAX(most, counts[i]);
    }
    return most - least <= 1;
}

/* The least sum of distances with which the ranks from `rank` on get a GPU each, evenly. */
static int best_sum(const struct problem *problem, size_t rank, size_t *load)
{
    if (rank == problem->ranks)
        return is_even(load, problem->gpus) ? 0 : INT_MAX / 2;
    int best = INT_MAX / 2;
    for (size_t gpu = 0; gpu < problem->gpus; gpu++) {
        load[gpu]++;
        int rest = best_sum(problem, rank + 1, load);
        best = MIN(best, problem->distance[rank * problem->gpus + gpu] + rest);
        load[gpu]--;
    }
    return best;
}

static void shares_are_even_and_as_near_as_can_be(void **state)
{
    uint64_t seed = 19;
    for (int i = 0; i < CASES; i++) {
        struct problem problem = solve_random(&seed, 3);
        size_t load[MAX_GPUS] = {0};
        int sum = 0;
        for (size_t rank = 0; rank < problem.ranks; rank++) {
            int nearest = INT_MAX;
            for (size_t gpu = 0; gpu < problem.gpus; gpu++) {
                if (!problem.gets[rank * problem.gpus + gpu])
                    continue;
                load[gpu]++;
                nearest = MIN(nearest, problem.distance[rank * problem.gpus + gpu]);
            }
            assert_int_not_equal(nearest, INT_MAX);
            sum += nearest;
        }
        assert_true(is_even(load, problem.gpus));
        for (size_t gpu = 0; gpu < problem.gpus; gpu++)
            assert_true(load[gpu] <= (problem.ranks + problem.gpus - 1) / problem.gpus);
        assert_int_equal(sum, best_sum(&problem, 0, (size_t[MAX_GPUS]){0}));
    }
}

static void unbound_ranks_take_all_gpus_in_order(void **state)
{
    uint64_t seed = 20;
    for (int i = 0; i < CASES / 10; i++) {
        struct problem problem = solve_random(&seed, 1);
        size_t held[MAX_RANKS] = {0};
        size_t last = 0;
        size_t total = 0;
        for (size_t at = 0; at < problem.ranks * problem.gpus; at++) {
            if (!problem.gets[at])
                continue;
            assert_in_range(at % problem.gpus, last, last + 1);
            last = at % problem.gpus;
            held[at / problem.gpus]++;
            total++;
        }
        assert_int_equal(total, MAX(problem.ranks, problem.gpus));
        assert_true(is_even(held, problem.ranks));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_are_even_and_as_near_as_can_be),
        cmocka_unit_test(unbound_ranks_take_all_gpus_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* How a node's GPUs are shared out among its ranks, and between launches of one Slurm job. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/step/ranks/claims.h"
#include "daemon/step/ranks/gpus.h"

enum {
    MAX_RANKS = 8
};

struct launch {
    Step__Job spec;
    struct rank ranks[MAX_RANKS];
    struct job job;
    char slurm_job[20];
    char result[sizeof(struct error)];
};

static void init_launch(struct launch *launch, uint32_t ranks, const char *binding)
{
    *launch = (struct launch){.spec = STEP__JOB__INIT};
    /* Claims are shared by the whole machine, so each run of the test is a job of its own. */
    snprintf(launch->slurm_job, sizeof launch->slurm_job, "test%d", (int)getpid());
    launch->spec.slurm_job = launch->slurm_job;
    launch->spec.gpu_binding = (char *)binding;
    launch->job = (struct job){.spec = &launch->spec, .ranks = launch->ranks, .rank_count = ranks};
    for (uint32_t i = 0; i < ranks; i++)
        launch->ranks[i] = (struct rank){.job = &launch->job, .number = i, .local = i};
}

/* Returns each rank's CUDA_VISIBLE_DEVICES with spaces between, or the error. */
static const char *share_out(struct launch *launch, const char *held)
{
    struct error error;
    struct env *env = env_create(NULL);
    env_set(env, "CUDA_VISIBLE_DEVICES", held);
    if (gpus_assign(&launch->job, env, &error) < 0) {
        snprintf(launch->result, sizeof launch->result, "%s", error.text);
        goto out;
    }
    char *end = launch->result;
    for (uint32_t i = 0; i < launch->job.rank_count; i++) {
        struct env *own = env_copy(env);
        gpus_narrow(&launch->ranks[i], own);
        end = stpcpy(stpcpy(end, i ? " " : ""), gpus_visible(own));
        env_destroy(own);
    }
out:
    env_destroy(env);
    return launch->result;
}

static void assert_shares(const char *held, uint32_t ranks, const char *binding, const char *wanted)
{
    struct launch launch;
    init_launch(&launch, ranks, binding);
    assert_string_equal(share_out(&launch, held), wanted);
    claims_release(&launch.job);
}

static void each_binding_gives_what_sruns_would(void **state)
{
    assert_shares("0,1", 2, "", "0,1 0,1");
    assert_shares("0,1", 2, "none", "0,1 0,1");
    assert_shares("0,1", 2, "closest", "0,1 0,1");
    assert_shares("0,1,2,3", 2, "per_task:2", "0,1 2,3");
    assert_shares("GPU-a,GPU-b", 2, "per_task:1", "GPU-a GPU-b");
    assert_shares("0,1", 5, "single:2", "0 0 1 1 0");
    assert_shares("0,1", 4, "map_gpu:1*2,0", "1 1 0 1");
    assert_shares("0,1,2,3", 2, "mask_gpu:0x3,c", "0,1 2,3");
}

static void a_gpu_goes_by_its_own_number_or_else_by_its_place(void **state)
{
    assert_shares("2,3", 2, "map_gpu:3,2", "3 2");
    assert_shares("2,3", 2, "map_gpu:1,0", "3 2");
}

static void what_cannot_be_met_is_refused(void **state)
{
    assert_shares("0,1", 1, "map_gpu:5",
                  "--gpu-bind=map_gpu:5 names a GPU that the job lacks there");
    assert_shares("0,1", 1, "single:0",
                  "only Slurm can work out --gpu-bind=single:0 here; use --via srun");
    assert_shares(
        "0,1", 3, "per_task:1",
        "3 ranks with 1 GPU each don't fit in its 2; start fewer, or add --oversubscribe");
}

static void gpus_per_node_keeps_the_first_few(void **state)
{
    struct launch launch;
    init_launch(&launch, 2, "");
    launch.spec.gpus_per_node = 2;
    assert_string_equal(share_out(&launch, "4,5,6,7"), "4,5 4,5");
}

static void every_list_is_cut_at_the_same_places(void **state)
{
    struct env *env =
        env_create((char *[]){"ROCR_VISIBLE_DEVICES=0,1,2", "SLURM_STEP_GPUS=4,6,7", NULL});
    gpus_narrow(&(struct rank){.gpus = 1 << 0 | 1 << 2}, env);
    assert_string_equal(env_get(env, "ROCR_VISIBLE_DEVICES"), "0,2");
    assert_string_equal(env_get(env, "SLURM_STEP_GPUS"), "4,7");
    assert_null(env_get(env, "CUDA_VISIBLE_DEVICES"));
    env_destroy(env);
}

static void launches_side_by_side_get_different_gpus(void **state)
{
    struct launch first;
    init_launch(&first, 2, "per_task:1");
    assert_string_equal(share_out(&first, "0,1,2"), "0 1");
    assert_shares("0,1,2", 1, "per_task:1", "2");
    assert_shares("0,1,2", 2, "per_task:1",
                  "another launch of this job is using 2 of its 3 GPUs; wait for that, or add "
                  "--oversubscribe");

    struct launch crowded;
    init_launch(&crowded, 4, "per_task:1");
    crowded.spec.may_oversubscribe = true;
    assert_string_equal(share_out(&crowded, "0,1,2"), "2 0 1 2");
    claims_release(&crowded.job);

    claims_release(&first.job);
    assert_shares("0,1,2", 1, "per_task:1", "0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_binding_gives_what_sruns_would),
        cmocka_unit_test(a_gpu_goes_by_its_own_number_or_else_by_its_place),
        cmocka_unit_test(what_cannot_be_met_is_refused),
        cmocka_unit_test(gpus_per_node_keeps_the_first_few),
        cmocka_unit_test(every_list_is_cut_at_the_same_places),
        cmocka_unit_test(launches_side_by_side_get_different_gpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

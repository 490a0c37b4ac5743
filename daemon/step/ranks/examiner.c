/* A node sends one message for each map, unless its ranks differ too much for that. Of ranks with
 * equal samples only the first is sent. */
#include "daemon/step/ranks/examiner.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/step/ranks/rank_env.h"
#include "proto/map/folders.h"
#include "proto/node/shares.h"
#include "proto/record/capture.h"
#include "proto/record/reduce.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"

enum {
    /* The head passes each message on in one frame. */
    MAX_UNSENT_BYTES = 1024 * 1024
};

struct examined_map {
    struct reducer reducer;
    struct buffer snapshots; /* of Wire__Snapshot * */
    struct buffer samples;
};

struct examiner {
    struct job *job;
    const uint64_t *limits;
    bool compares;
    struct examined_map *maps;
    Wire__Snapshot *last_sample; /* among those that are not yet sent, or NULL */
    struct arena unsent;
};

struct examiner *examiner_create(struct job *job, const uint64_t *limits)
{
    if (job->rank_count == 0)
        return NULL;
    bool compares = rank_env_has_kind(job->env, MAP_SAME);
    bool is_needed = compares || rank_env_has_kind(job->env, MAP_REQUIRE) ||
                     rank_env_has_kind(job->env, MAP_MKDIR);
    for (size_t i = 0; i < job->spec->n_maps; i++)
        is_needed |= job->spec->maps[i]->recording != NULL;
    if (!is_needed)
        return NULL;
    struct examiner *examiner = xcalloc(1, sizeof *examiner);
    *examiner = (struct examiner){.job = job, .limits = limits, .compares = compares};
    examiner->maps = xcalloc(job->spec->n_maps, sizeof *examiner->maps);
    return examiner;
}

static void send_unsent(struct examiner *examiner)
{
    for (size_t i = 0; i < examiner->job->spec->n_maps; i++) {
        struct examined_map *map = &examiner->maps[i];
        Step__Examined examined = STEP__EXAMINED__INIT;
        examined.map = (uint32_t)i;
        examined.snapshots = (void *)map->snapshots.data;
        examined.n_snapshots = map->snapshots.size / sizeof(Wire__Snapshot *);
        examined.samples = (void *)map->samples.data;
        examined.n_samples = map->samples.size / sizeof(Wire__Snapshot *);
        if (examined.n_snapshots || examined.n_samples)
            overlay_send_up(examiner->job->overlay, STEP_MESSAGE(EXAMINED, examined, &examined));
        buffer_release(&map->snapshots);
        buffer_release(&map->samples);
    }
    examiner->last_sample = NULL;
    arena_release(&examiner->unsent);
}

static Wire__Snapshot *keep_unsent(struct examiner *examiner, struct buffer *list,
                                   const Wire__Snapshot *snapshot)
{
    Wire__Snapshot *copy = check_oom(frame_copy(&snapshot->base, &examiner->unsent));
    check_oom_status(buffer_append(list, &copy, sizeof(Wire__Snapshot *)));
    return copy;
}

/* As with hooks, the innermost map's publisher compares them, and its id is their key. */
static int add_sample(struct examiner *examiner, Wire__Snapshot *sample, struct arena *arena,
                      struct error *error)
{
    size_t innermost = examiner->job->spec->n_maps - 1;
    const char *id = examiner->job->spec->maps[innermost]->id;
    if (reduce_conceal(sample, BYTES(id, strlen(id)), arena, error) < 0)
        return -1;
    if (!examiner->last_sample || capture_first_difference(examiner->last_sample, sample))
        examiner->last_sample = keep_unsent(examiner, &examiner->maps[innermost].samples, sample);
    return 0;
}

int examiner_add_rank(struct examiner *examiner, const struct rank *rank, const struct env *env,
                      const char *program, const char *path, struct error *error)
{
    const Step__Job *spec = examiner->job->spec;
    struct trace trace = {0};
    struct facts facts;
    struct arena arena = {0};
    int result = -1;
    if (rank_env_trace(examiner->job->env, rank, &trace, &facts, error) < 0)
        goto out;
    if (trace_check_requirements(&trace, env, error) < 0)
        goto out;
    if (folders_make_for_rank(&trace, env, error) < 0)
        goto out;

    struct captured_process process = {program, path,
                                       rank->cpus ? shares_describe_cpus(rank->cpus, &arena) : NULL,
                                       examiner->limits};
    for (size_t i = 0; i < spec->n_maps; i++) {
        struct examined_map *map = &examiner->maps[i];
        if (!spec->maps[i]->recording)
            continue;
        Wire__Snapshot *snapshot =
            check_oom(capture_snapshot(&trace, &facts, env, &process, &arena));
        if (reduce_snapshot(&map->reducer, spec->maps[i]->recording, snapshot, &arena, error) < 0)
            goto out;
        keep_unsent(examiner, &map->snapshots, snapshot);
    }
    if (examiner->compares &&
        add_sample(examiner, check_oom(capture_sample(&trace, &facts, env, &arena)), &arena,
                   error) < 0)
        goto out;
    if (examiner->unsent.total > MAX_UNSENT_BYTES)
        send_unsent(examiner);
    result = 0;
out:
    arena_release(&arena);
    trace_release(&trace);
    return result;
}

void examiner_finish(struct examiner *examiner)
{
    if (!examiner)
        return;
    send_unsent(examiner);
    for (size_t i = 0; i < examiner->job->spec->n_maps; i++)
        reducer_release(&examiner->maps[i].reducer);
    free(examiner->maps);
    free(examiner);
}

/* A record gives back exactly what each rank had, however its snapshots were reduced on the way. */
/* Also compile: client/cli/record/writer.c client/cli/record/reader.c client/cli/report.c */
#include "client/cli/record/reader.h"
#include "client/cli/record/writer.h"
#include "proto/record/capture.h"
#include "proto/record/reduce.h"
#include "proto/util/text.h"
#include "tests/unit/map_testing.h"

enum {
    NODES = 3,
    RANKS = 12,
    NAMES = 8,
    VALUE_SIZE = 64,
};

struct job {
    struct record_writer writer;
    Wire__Recording recording;
    struct reducer reducers[NODES];
    struct arena arena;
    struct env *had[RANKS];
};

static Wire__Snapshot *capture(struct job *job, const struct env *env, int32_t rank)
{
    struct error error;
    struct trace trace = {0};
    struct map *map = map_create();
    struct facts facts = FACTS_NONE;
    facts.host = (const char *[NODES]){"n0", "n1", "n2"}[rank % NODES];
    facts.rank = rank;
    assert_int_equal(trace_apply(&trace, map, NULL, NULL, env, &error), 0);
    Wire__Snapshot *snapshot = capture_snapshot(&trace, &facts, env, NULL, &job->arena);
    trace_release(&trace);
    map_destroy(map);
    return snapshot;
}

static void begin_job(struct job *job, const struct env *head)
{
    *job = (struct job){.recording = WIRE__RECORDING__INIT};
    job->recording.key = (ProtobufCBinaryData){4, (uint8_t *)"Jefe"};
    record_writer_init(&job->writer, "name", capture(job, head, 0), &job->recording);
}

/* Returns the snapshot as it leaves its node. */
static const Wire__Snapshot *start_rank(struct job *job, int32_t rank, struct env *env, int repeats)
{
    struct error error;
    Wire__Snapshot *snapshot = capture(job, env, rank);
    job->had[rank] = env;
    assert_int_equal(reduce_snapshot(&job->reducers[rank % NODES], &job->recording, snapshot,
                                     &job->arena, &error),
                     0);
    Wire__Launch launch = {.id = "1", .launcher = "srun", .size = RANKS};
    Wire__Report report = {.launch = &launch, .snapshots = &snapshot, .n_snapshots = 1};
    while (repeats-- > 0)
        record_writer_add(&job->writer, &report);
    return snapshot;
}

static void end_job(struct job *job)
{
    for (int i = 0; i < RANKS; i++)
        env_destroy(job->had[i]);
    for (int i = 0; i < NODES; i++)
        reducer_release(&job->reducers[i]);
    record_writer_release(&job->writer);
    arena_release(&job->arena);
}

/* Each name keeps its text in most ranks, so that values differ in little but their numbers. */
static struct env *random_env(uint64_t *seed, uint64_t shape, int32_t rank)
{
    static const char *const texts[] = {"", "", "out.", "0", "-", "1.", "\xff\n"};
    struct env *env = env_create(NULL);
    for (int i = 0; i < NAMES; i++) {
        char value[VALUE_SIZE];
        const char *before = PICK(&shape, texts);
        const char *after = PICK(&shape, texts);
        const int64_t numbers[] = {7,
                                   rank,
                                   995 + rank,
                                   -rank,
                                   rank % 2,
                                   pick(seed, 5000),
                                   INT64_MAX - rank,
                                   999999999999999994 + rank};
        int64_t number = PICK(&shape, numbers);
        snprintf(value, sizeof value, "%s%lld%s", pick(seed, 9) ? before : PICK(seed, texts),
                 (long long)number, after);
        if (pick(seed, 9))
            env_set(env, (char[]){(char)('A' + i), '\0'}, value);
    }
    return env;
}

static void assert_recorded(const struct job *job)
{
    struct record record;
    struct error error;
    struct buffer scratch = {0};
    const struct buffer *text = &job->writer.out;
    assert_int_equal(record_parse(&record, "r", text->data, text->size, &error), 0);
    assert_int_equal(record_rank_count(&record), RANKS);
    for (size_t rank = 0; rank < RANKS; rank++) {
        assert_int_equal(record_rank_at(&record, rank)->rank, rank);
        for (int i = 0; i < NAMES; i++) {
            const char name[] = {(char)('A' + i), '\0'};
            const char *had = env_get(job->had[rank], name);
            const char *value = NULL;
            if (record_find_name(&record, name))
                record_look_up(&record, record_rank_at(&record, rank),
                               record_find_name(&record, name), &value, &scratch);
            assert_string_equal(value ? value : "unset", had ? had : "unset");
        }
    }
    buffer_release(&scratch);
    record_release(&record);
}

static void any_ranks_in_any_order_read_back(void **state)
{
    for (uint64_t seed = 1, round = 0; round < 500; round++) {
        struct job job;
        struct env *head = random_env(&seed, round, 0);
        begin_job(&job, head);
        uint32_t first = pick(&seed, RANKS);
        for (uint32_t i = 0; i < RANKS; i++) {
            int32_t rank = (int32_t)((first + i * 5) % RANKS);
            if (pick(&seed, 9) == 0)
                reducer_release(&job.reducers[rank % NODES]);
            start_rank(&job, rank, random_env(&seed, round, rank), 1 + !pick(&seed, 9));
        }
        assert_recorded(&job);
        end_job(&job);
        env_destroy(head);
    }
}

static void only_what_is_new_leaves_a_node(void **state)
{
    struct job job;
    struct env *head = env_create((char *[]){"A=1", "B=1", "HEAD_ONLY=1", NULL});
    begin_job(&job, head);
    const Wire__Snapshot *first =
        start_rank(&job, 0, env_create((char *[]){"A=1", "B=2", NULL}), 1);
    assert_int_equal(first->n_variables, 1);
    const Wire__Snapshot *next =
        start_rank(&job, NODES, env_create((char *[]){"A=1", "B=2", NULL}), 1);
    assert_int_equal(next->n_variables + next->n_dropped, 0);
    assert_null(strstr(job.writer.out.data, "HEAD_ONLY"));
    end_job(&job);
    env_destroy(head);
}

/* The key, the text and the digest are test case 2 of RFC 4231. */
static void a_secret_leaves_as_its_hmac(void **state)
{
    struct job job;
    char *variables[] = {"A_TOKEN=what do ya want for nothing?", NULL};
    struct env *head = env_create(variables);
    begin_job(&job, head);
    assert_int_equal(job.recording.n_expected, 0);
    const Wire__Snapshot *sent = start_rank(&job, 0, env_create(variables), 1);
    assert_string_equal(sent->variables[0]->value, "5bdcc146bf60754e6a042426");
    end_job(&job);
    env_destroy(head);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_ranks_in_any_order_read_back),
        cmocka_unit_test(only_what_is_new_leaves_a_node),
        cmocka_unit_test(a_secret_leaves_as_its_hmac),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

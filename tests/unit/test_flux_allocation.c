/* Flux's resource sets. */
#include <stdio.h>

#include "proto/hosts/flux_allocation.h"
#include "tests/unit/map_testing.h"

/* Ranks 1 and 7 have GPUs, and rank 4, which comes between them, has none. */
#define UNEVEN_ENTRIES                                                                             \
    "{'rank':'1,7','children':{'core':'0-3,8','gpu':'0-2,5'}},"                                    \
    "{'rank':'4','children':{'core':'2'}}"

/* Single quotes stand for double ones. */
static int parse(struct flux_allocation *allocation, const char *entries, const char *nodes,
                 struct error *error)
{
    char text[512];
    snprintf(text, sizeof text, "{'version':1,'execution':{'R_lite':[%s],'nodelist':[%s]}}",
             entries, nodes);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return flux_allocation_parse(allocation, text, error);
}

/* `expected` has each broker's host, rank, cores and GPUs. */
static void assert_uneven_brokers(const char *job, const char *expected)
{
    struct flux_allocation allocation = {.job = job};
    struct buffer text = {0};
    struct error error;
    assert_int_equal(parse(&allocation, UNEVEN_ENTRIES, "'a[9-10]','b'", &error), 0);
    assert_true(allocation.has_gpus);
    for (size_t i = 0; i < allocation.count; i++) {
        const struct flux_broker *broker = &allocation.brokers[i];
        buffer_format(&text, "%s %u %u %s;", broker->host, broker->rank, broker->cores,
                      broker->gpus);
    }
    assert_string_equal(buffer_text(&text), expected);
    buffer_release(&text);
    arena_release(&allocation.arena);
}

static void hosts_are_in_the_order_of_their_ranks(void **state)
{
    assert_uneven_brokers(NULL, "a9 1 5 0,1,2,5;a10 4 1 ;b 7 5 0,1,2,5;");
}

static void a_jobs_ranks_count_from_zero(void **state)
{
    assert_uneven_brokers("f1", "a9 0 5 0,1,2,5;a10 1 1 ;b 2 5 0,1,2,5;");
}

static void bad_sets_are_refused(void **state)
{
    static const char *const cases[][3] = {
        {"{", "'a'", "not JSON of version 1"},
        {"", "", "no node"},
        {"", "1", "list of nodes is malformed"},
        {"{'rank':'0'}", "'a'", "R_lite is malformed"},
        {UNEVEN_ENTRIES, "'a[1-2]'", "the ranks '4' don't fit"},
        {UNEVEN_ENTRIES, "'a[1-4]'", "4 nodes, but 3 ranks"},
        {"{'rank':'0-','children':{'core':'0'}}", "'a'", "don't fit"},
        {"{'rank':'0','children':{'core':'x'}}", "'a'", "cores or GPUs"},
        {"{'rank':'0','children':{'core':'0','gpu':'0-99999'}}", "'a'", "cores or GPUs"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct flux_allocation allocation = {0};
        struct error error;
        assert_int_equal(parse(&allocation, cases[i][0], cases[i][1], &error), -1);
        if (!strstr(error.text, cases[i][2]))
            fail_msg("'%s' lacks '%s'", error.text, cases[i][2]);
        arena_release(&allocation.arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hosts_are_in_the_order_of_their_ranks),
        cmocka_unit_test(a_jobs_ranks_count_from_zero),
        cmocka_unit_test(bad_sets_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

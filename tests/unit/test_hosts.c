/* Host expressions, host files and rank lists. */
#include <stdio.h>
#include <unistd.h>

#include "proto/hosts/hosts.h"
#include "proto/hosts/rank_list.h"
#include "proto/util/io.h"
#include "tests/unit/map_testing.h"

/* `expected` has each host with its slots, as in "n1:4,n2". The list is released. */
static void assert_hosts(struct hosts *hosts, const char *expected)
{
    struct buffer text = {0};
    for (size_t i = 0; i < hosts->count; i++) {
        buffer_format(&text, "%s%s", i ? "," : "", hosts->items[i].name);
        if (hosts->items[i].slots)
            buffer_format(&text, ":%u", hosts->items[i].slots);
    }
    assert_string_equal(buffer_text(&text), expected);
    buffer_release(&text);
    hosts_release(hosts);
}

static void the_table_of_cases(void **state)
{
    struct buffer table = {0};
    assert_int_equal(io_read_file(TESTS_FOLDER "/cases/hostlists.tsv", &table), 0);
    int count = 0;
    char *rest = table.data;
    while (rest) {
        char *answer = strsep(&rest, "\n");
        const char *expression = strsep(&answer, "\t");
        if (*expression == '#' || !answer)
            continue;
        struct hosts hosts = {0};
        struct error error;
        if (hosts_expand(&hosts, expression, &error) < 0)
            assert_string_equal("ERROR", answer);
        for (size_t i = 0; i < hosts.count; i++)
            assert_true(hosts_match(expression, hosts.items[i].name));
        assert_hosts(&hosts, strcmp(answer, "ERROR") == 0 ? "" : answer);
        count++;
    }
    assert_true(count > 80);
    buffer_release(&table);
}

static void bad_lists_are_refused_before_memory_is_spent(void **state)
{
    static const char *const cases[][2] = {
        {"n[1-99999999999]", "1,048,576 hosts"},
        {"n[0-9999999999999999999,0-9999999999999999999]", "1,048,576 hosts"},
        {"a[1-1024]b[1-1025]", "1,048,576 hosts"},
        {"n[1-1048576],login", "1,048,576 hosts"},
        {"n[1-99999999999999999999]", "19 digits"},
        {"n1,-oOption", "doesn't start with -"},
        {"n1;n2", "only letters"},
        {"n1:0", "number of slots"},
        {"n1:4x", "number of slots"},
        {"n[1-3", "a [ has no ]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hosts hosts = {0};
        struct error error;
        assert_int_equal(hosts_expand(&hosts, cases[i][0], &error), -1);
        assert_contains(error.text, cases[i][1]);
        assert_null(hosts.items);
    }
}

static void matching_needs_the_same_spelling_but_no_domain(void **state)
{
    assert_true(hosts_match("login,gpu[01-04]", "GPU03.example.org"));
    assert_true(hosts_match("gpu[01-04].example.org", "gpu03"));
    assert_true(hosts_match("n[1-20][1-3]", "n112"));
    assert_false(hosts_match("gpu[01-04].example.org", "gpu03.example.net"));
    assert_false(hosts_match("gpu[01-04]", "gpu3"));
    assert_false(hosts_match("n[1-20]", "n01"));
    assert_false(hosts_match("n1", "n10"));
    assert_false(hosts_match("n10", "n1"));
    assert_false(hosts_match("10", "10.0.0.1"));

    char own[HOSTS_MAX_NAME_LENGTH + 1] = "";
    gethostname(own, sizeof own - 1);
    assert_true(hosts_is_this_machine(own));
    assert_true(hosts_is_this_machine("localhost"));
    assert_true(hosts_is_this_machine("127.0.0.2"));
    assert_false(hosts_is_this_machine("elsewhere.invalid"));
}

static void assert_folds(int (*fold)(const struct hosts *, struct buffer *), const char *list,
                         const char *expected)
{
    struct hosts hosts = {0};
    struct buffer folded = {0};
    struct error error;
    assert_int_equal(hosts_expand(&hosts, list, &error), 0);
    assert_int_equal(fold(&hosts, &folded), 0);
    assert_string_equal(buffer_text(&folded), expected);
    buffer_release(&folded);
    hosts_release(&hosts);
}

static void folds_are_short(void **state)
{
    assert_folds(hosts_fold, "n1,n2,n3,n7,login", "n[1-3,7],login");
    assert_folds(hosts_fold, "n08,n09,n10,n9", "n[08-10,9]");
    assert_folds(hosts_fold, "n3,n1,n2,n2", "n[3,1-2,2]");
    assert_folds(hosts_fold, "n1-ib0,n2-ib0", "n[1-2]-ib0");
    assert_folds(hosts_fold, "r1n1,r1n2,r2n1,r2n2", "r1n[1-2],r2n[1-2]");
    assert_folds(hosts_fold, "n1", "n1");
}

static void folds_for_slurm_have_no_text_after_a_bracket(void **state)
{
    assert_folds(hosts_fold_for_slurm, "n1,n2,n3,n7,login", "n[1-3,7],login");
    assert_folds(hosts_fold_for_slurm, "n1-ib,n2-ib,n3,n4", "n1-ib,n2-ib,n[3-4]");
    assert_folds(hosts_fold_for_slurm, "n1.org,n2.org", "n1.org,n2.org");
    assert_folds(hosts_fold_for_slurm, "r1n1,r2n1,r2n2", "r1n1,r2n[1-2]");
    assert_folds(hosts_fold_for_slurm, "", "");
}

static void folding_then_expanding_gives_the_same_list(void **state)
{
    static const char *const prefixes[] = {"n", "", "r1n", "r2n", "n0", "a.", "99999999999999999"};
    static const char *const suffixes[] = {"", "", "-ib0", ".x", "0"};
    for (uint64_t seed = 1, round = 0; round < 3000; round++) {
        struct buffer list = {0};
        for (uint32_t runs = 1 + pick(&seed, 5); runs > 0; runs--) {
            const char *prefix = PICK(&seed, prefixes);
            const char *suffix = PICK(&seed, suffixes);
            uint32_t number = pick(&seed, 2) ? pick(&seed, 12) : 95 + pick(&seed, 7);
            int width = (int)pick(&seed, 4);
            for (uint32_t count = 1 + pick(&seed, 6); count > 0; count--)
                buffer_format(&list, "%s%s%0*u%s", list.size ? "," : "", prefix, width, number++,
                              suffix);
        }
        struct hosts hosts = {0};
        struct buffer folded = {0};
        struct error error;
        assert_int_equal(hosts_expand(&hosts, list.data, &error), 0);
        assert_int_equal(hosts_fold(&hosts, &folded), 0);
        hosts_release(&hosts);
        assert_int_equal(hosts_expand(&hosts, folded.data, &error), 0);
        assert_hosts(&hosts, list.data);
        buffer_release(&folded);
        buffer_release(&list);
    }
}

/* A case gives the hosts, or after a "!" a part of the error. */
static void host_files_in_every_spelling(void **state)
{
    static const char *const cases[][2] = {
        {"# c\nc1 slots=4 max_slots=8\n\n  c2\tslots = 2 # c\n", "c1:4,c2:2"},
        {"\xef\xbb\xbf"
         "c1:4\r\nc2:2:ifhn=10.0.0.2\r\nc3 binding=user:0,1\r\n",
         "c1:4,c2:2,c3"},
        {"c1\nc1\nc2\nc1\nc3:2\nc3\n", "c1:3,c2,c3:3"},
        {"c1 4 all.q@c1 UNDEFINED\nc1 2 big.q@c1 0,0:0,1\n", "c1:6"},
        {"c[1-2] max-slots=3", "c1:3,c2:3"},
        {"// c\nc1 slots=0\n/* c\nc9 */ u@c2 port=22 // c\nc3:2:eth0 # /*", "c2,c3:2"},
        {"c1 port=1\nc1 port=2", "!c1 is listed with two ports"},
        {"c1 /* c", "!never closed"},
        {"c1\nc2 slot=4", "!h:2: unknown setting 'slot'; did you mean slots?"},
        {"c1 slots=four", "!h:1: slots are a number"},
        {"c1:", "!h:1: slots are a number"},
        {"My hosts\nc1", "!h:1: unexpected 'hosts'"},
        {"# none\n", "!h names no host"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hosts hosts = {0};
        struct error error = {.text = ""};
        int result = hosts_read_text(&hosts, "h", cases[i][0], strlen(cases[i][0]), &error);
        if (*cases[i][1] == '!')
            assert_contains(error.text, cases[i][1] + 1);
        else
            assert_hosts(&hosts, cases[i][1]);
        assert_int_equal(result, *cases[i][1] == '!' ? -1 : 0);
        hosts_release(&hosts);
    }
}

static void ranks_fold_in_order(void **state)
{
    uint32_t ranks[] = {8, 2, 0, 1, 3, 3, 11, 10};
    struct buffer text = {0};
    assert_int_equal(rank_list_fold(ranks, COUNT_OF(ranks), &text), 0);
    assert_string_equal(text.data, "0-3,8,10-11");
    assert_true(rank_list_contains(text.data, 10));
    assert_false(rank_list_contains(text.data, 9));
    buffer_release(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_of_cases),
        cmocka_unit_test(bad_lists_are_refused_before_memory_is_spent),
        cmocka_unit_test(matching_needs_the_same_spelling_but_no_domain),
        cmocka_unit_test(folds_are_short),
        cmocka_unit_test(folds_for_slurm_have_no_text_after_a_bracket),
        cmocka_unit_test(folding_then_expanding_gives_the_same_list),
        cmocka_unit_test(host_files_in_every_spelling),
        cmocka_unit_test(ranks_fold_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

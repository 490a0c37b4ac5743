/* The record that lets an inner hook take back what an outer one did. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "proto/map/undo.h"

#define LABEL UNDO_PREFIX "0123456789abcdef"

struct change {
    const char *name;
    const char *before;
    const char *after;
    bool extended;
};

/* Returns an environment that has the new values and their record. `changes` ends with a NULL
 * name. */
static struct env *env_with_record(const struct change *changes)
{
    struct env *env = env_create(NULL);
    struct buffer record = {0};
    for (; changes->name; changes++) {
        undo_note(&record,
                  &(struct undo_change){changes->name, changes->before, changes->after,
                                        changes->extended ? ":" : NULL, changes->before, false});
        env_set(env, changes->name, changes->after);
    }
    undo_store(env, LABEL, &record);
    buffer_release(&record);
    return env;
}

static size_t count_variables(const struct env *env)
{
    size_t variables = 0;
    struct env_variable variable;
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        variables++;
    return variables;
}

static void takes_back_each_kind_of_change(void **state)
{
    struct env *env = env_with_record((struct change[]){{"NEW", NULL, "1", false},
                                                        {"GONE", "a:b,c\n\xff_", NULL, false},
                                                        {"odd:name,%%", "", "x", false},
                                                        {0}});
    assert_int_equal(undo_revert(env, LABEL), 0);
    assert_string_equal(env_get(env, "GONE"), "a:b,c\n\xff_");
    assert_string_equal(env_get(env, "odd:name,%%"), "");
    assert_int_equal(count_variables(env), 2);
    env_destroy(env);
}

static void leaves_what_a_script_changed_since(void **state)
{
    struct env *env = env_with_record((struct change[]){
        {"A", "old", "map", false}, {"B", "old", NULL, false}, {"C", "old", "map", false}, {0}});
    env_set(env, "A", "script");
    env_set(env, "B", "script");
    env_unset(env, "C");
    assert_int_equal(undo_revert(env, LABEL), 0);
    assert_string_equal(env_get(env, "A"), "script");
    assert_string_equal(env_get(env, "B"), "script");
    assert_null(env_get(env, "C"));
    env_destroy(env);
}

static void finds_a_list_that_a_script_edited(void **state)
{
    static const struct {
        const char *before, *after, *now, *expected;
    } cases[] = {
        {"/old", "/map:/old", "/a:/map:/old:/b", "/a:/old:/b"},
        {NULL, "/map", "/a:/map", "/a"},
        {NULL, "/map", "/map:/b", "/b"},
        {NULL, "/map", "/a:/map:/b", "/a:/b"},
        {"/old", "/map:/old", "/map:/older", "/older"},
        {"/o:/p", "/map:/o:/p:/end", "/map:/o:/new:/p:/end", "/o:/new:/p"},
        {"/o:", "/map:/m2:/o", "/m2:/new::/o", "/new::/o"},
        {"/o:/p", "/o:/p:/o", "/o:/new:/p:/o", "/o:/new:/p"},
        {"/o:/p", "/p:/o:/p", "/p:/o", "/p:/o"},
        {"/old", "/map:/old", "/mapped", "/mapped"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct env *env =
            env_with_record((struct change[]){{"P", cases[i].before, cases[i].after, true}, {0}});
        env_set(env, "P", cases[i].now);
        assert_int_equal(undo_revert(env, LABEL), 0);
        assert_string_equal(env_get(env, "P"), cases[i].expected);
        env_destroy(env);
    }
}

static void expect_reverted(struct undo_change change, const char *now, const char *expected)
{
    struct env *env = env_create(NULL);
    struct buffer record = {0};
    change.name = "F";
    undo_note(&record, &change);
    assert_null(change.secret ? strstr(buffer_text(&record), change.before) : NULL);
    undo_store(env, LABEL, &record);
    env_set(env, "F", now);
    assert_int_equal(undo_revert(env, LABEL), 0);
    assert_string_equal(env_get(env, "F") ? env_get(env, "F") : "unset", expected);
    buffer_release(&record);
    env_destroy(env);
}

static void finds_a_list_by_its_own_separator(void **state)
{
    expect_reverted((struct undo_change){.after = "a", .separator = " "}, "banana a -g",
                    "banana -g");
    expect_reverted((struct undo_change){.after = "a", .separator = ", "}, "b, a", "b");
    expect_reverted((struct undo_change){.after = "a", .separator = " "}, "banana", "banana");
    expect_reverted((struct undo_change){.before = "x", .after = "a x", .separator = " "}, "a x y",
                    "x y");
    expect_reverted((struct undo_change){.before = "x", .after = "a:x", .separator = ":"}, "a:x y",
                    "x y");
    expect_reverted((struct undo_change){.before = "x", .after = "a-x", .separator = ""}, "a-x-y",
                    "x-y");
}

static void holds_no_secret(void **state)
{
    expect_reverted((struct undo_change){.before = "s3cr3t", .secret = true}, NULL, "unset");
    expect_reverted((struct undo_change){.before = "s3cr3t", .after = "b", .secret = true}, "b",
                    "unset");
    expect_reverted((struct undo_change){.before = "s3cr3t", .after = "a:s3cr3t", .secret = true},
                    "a:s3cr3t", "s3cr3t");
}

static void a_long_record_is_split_and_holds_no_new_value(void **state)
{
    static char big[100001];
    memset(big, '\n', sizeof big - 1);
    struct env *env = env_with_record((struct change[]){{"BIG", big, "s3cr3t", false}, {0}});
    struct env_variable variable;
    for (size_t cursor = 0; env_next(env, &cursor, &variable);) {
        assert_true(strlen(variable.value) < 131000);
        assert_true(strcmp(variable.name, "BIG") == 0 || !strstr(variable.value, "s3cr3t"));
    }
    assert_int_equal(undo_revert(env, LABEL), 0);
    assert_true(strcmp(env_get(env, "BIG"), big) == 0);
    assert_int_equal(count_variables(env), 1);
    env_destroy(env);
}

static void a_damaged_record_is_refused(void **state)
{
    static const char *const records[] = {"A",      "A:1:0",       "A:1,", ":1:0,",
                                          "A:1:x,", "A:1:0:_g::,", NULL};
    for (const char *const *record = records; *record; record++) {
        struct env *env = env_create(NULL);
        env_set(env, LABEL, *record);
        assert_int_equal(undo_revert(env, LABEL), -1);
        env_destroy(env);
    }
}

static void a_carried_copy_reverts_only_what_arrived(void **state)
{
    struct buffer names = {0};
    struct env *env = env_with_record((struct change[]){
        {"P", "old", "map:old", true}, {"Q", "old", "map", false}, {"R", "old", NULL, false}, {0}});
    undo_carry(env, UNDO_BY_SLURM, &names);
    assert_string_equal(names.data, UNDO_BY_SLURM LABEL ",");

    struct env *far = env_create((char *[]){"P=map:old", NULL});
    env_set(far, UNDO_BY_SLURM LABEL, env_get(env, UNDO_BY_SLURM LABEL));
    assert_int_equal(undo_revert_carried(far, LABEL), 0);
    assert_string_equal(env_get(far, "P"), "old");
    assert_int_equal(count_variables(far), 1);

    assert_int_equal(undo_revert_carried(env, LABEL), 0);
    assert_string_equal(env_get(env, "R"), "old");
    assert_int_equal(count_variables(env), 3);
    buffer_release(&names);
    env_destroy(far);
    env_destroy(env);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_back_each_kind_of_change),
        cmocka_unit_test(leaves_what_a_script_changed_since),
        cmocka_unit_test(finds_a_list_that_a_script_edited),
        cmocka_unit_test(finds_a_list_by_its_own_separator),
        cmocka_unit_test(holds_no_secret),
        cmocka_unit_test(a_long_record_is_split_and_holds_no_new_value),
        cmocka_unit_test(a_damaged_record_is_refused),
        cmocka_unit_test(a_carried_copy_reverts_only_what_arrived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

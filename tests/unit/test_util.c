#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/arena.h"
#include "proto/util/env.h"
#include "proto/util/exec.h"
#include "proto/util/port.h"
#include "proto/util/process.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

static void an_error_is_one_line_however_long_or_odd(void **state)
{
    struct error error;
    errno = EBUSY;
    assert_int_equal(error_set(&error, "%s", "a\nb\033[2J"), -1);
    assert_string_equal(error.text, "a\\nb\\x1b[2J");
    error_set(&error, "in %s", error.text);
    assert_string_equal(error.text, "in a\\nb\\x1b[2J");
    error_set(&error, "%5000s", "");
    assert_string_equal(error.text + strlen(error.text) - 4, " ...");
    assert_int_equal(errno, EBUSY);
}

static void a_buffer_stops_at_its_cap_for_good(void **state)
{
    struct buffer buffer = {.cap = 4};
    assert_int_equal(buffer_format(&buffer, "%d", 123), 0);
    assert_int_equal(buffer_add_text(&buffer, "45"), -1);
    assert_int_equal(errno, EFBIG);
    assert_int_equal(buffer_add_char(&buffer, '4'), -1);
    assert_string_equal(buffer_text(&buffer), "123");
    assert_null(buffer_take(&buffer));
}

static void an_arena_stops_at_its_cap(void **state)
{
    struct arena arena = {.cap = 100};
    assert_string_equal(arena_copy(&arena, "abcdef", 3), "abc");
    assert_null(arena_alloc(&arena, 100));
    assert_null(arena_alloc(&arena, SIZE_MAX));
    arena_release(&arena);
}

static void a_table_agrees_with_an_array(void **state)
{
    enum {
        KEYS = 300
    };
    static char keys[KEYS][8];
    bool present[KEYS] = {0};
    struct table table = {0};
    unsigned seed = 1;
    for (int i = 0; i < KEYS; i++)
        snprintf(keys[i], sizeof keys[i], "%d", i);
    for (int step = 0; step < 20000; step++) {
        int i = rand_r(&seed) % KEYS;
        assert_ptr_equal(table_get(&table, keys[i]), present[i] ? keys[i] : NULL);
        if (present[i])
            assert_ptr_equal(table_remove(&table, keys[i]), keys[i]);
        else
            assert_int_equal(table_put(&table, keys[i], keys[i]), 0);
        present[i] = !present[i];
    }
    size_t listed = 0;
    for (size_t cursor = 0; table_next(&table, &cursor);)
        listed++;
    for (int i = 0; i < KEYS; i++)
        listed -= present[i];
    assert_int_equal(listed, 0);
    table_release(&table);
}

static void an_environment_keeps_its_order_and_the_first_of_two(void **state)
{
    struct env *env = env_create((char *[]){"B=1", "A=x=y", "B=2", "odd", "C=", NULL});
    const char *old = env_get(env, "A");
    env_set(env, "D", "new");
    env_set(env, "A", "changed");
    env_unset(env, "B");
    assert_string_equal(old, "x=y");
    char **array = env_array(env);
    assert_string_equal(array[0], "A=changed");
    assert_string_equal(array[1], "C=");
    assert_string_equal(array[2], "D=new");
    assert_null(array[3]);
    env_destroy(env);
}

static void changes_are_the_unsets_and_then_the_sets(void **state)
{
    struct env *from = env_create((char *[]){"SAME=1", "OTHER=1", "GONE=1", "HOLE=1", NULL});
    struct env *to = env_create((char *[]){"NEW=", "SAME=1", "GONE=1", "OTHER=2", "HOLE=1", NULL});
    struct buffer listed = {0};
    struct env_variable change;
    env_unset(from, "HOLE");
    env_unset(to, "GONE");
    for (size_t cursor = 0; env_next_change(from, to, &cursor, &change);)
        buffer_format(&listed, "%s:%s ", change.name, change.value ? change.value : "unset");
    assert_string_equal(buffer_text(&listed), "GONE:unset NEW: OTHER:2 HOLE:1 ");
    buffer_release(&listed);
    env_destroy(from);
    env_destroy(to);
}

static void trimming_leaves_the_middle(void **state)
{
    assert_string_equal(text_trim((char[]){" \ta b\r\n"}), "a b");
    assert_string_equal(text_trim((char[]){" \n"}), "");
}

static void numbers_and_durations_are_strict(void **state)
{
    assert_int_equal(text_number("255", 255), 255);
    assert_int_equal(text_duration("1h30m"), 5400);
    assert_int_equal(text_duration("90"), 90);
    const char *const bad[] = {"", "-1", " 1", "1x", "1h5", "99999999999999999999", "30000d"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_int_equal(text_number(bad[i], INT64_MAX), -1);
        assert_int_equal(text_duration(bad[i]), -1);
    }
    assert_int_equal(text_number("256", 255), -1);
}

static void every_byte_survives_escape_and_quoting(void **state)
{
    char all[256] = {0};
    struct buffer escaped = {0};
    struct buffer plain = {0};
    for (int i = 0; i < 255; i++)
        all[i] = (char)(i + 1);
    text_escape(&escaped, all);
    assert_int_equal(text_unescape(&plain, escaped.data, escaped.size), 0);
    assert_string_equal(plain.data, all);
    assert_int_equal(text_unescape(&plain, "a_4", 3), -1);
    assert_int_equal(text_unescape(&plain, "_00", 3), -1);

    struct buffer code = {0};
    char printed[sizeof all] = {0};
    buffer_add_text(&code, "printf %s ");
    text_shell_quote(&code, all);
    FILE *shell = popen(code.data, "r"); /* NOLINT(cert-env33-c): the shell is what is tested */
    assert_int_equal(fread(printed, 1, sizeof printed, shell), 255);
    pclose(shell);
    assert_string_equal(printed, all);
    buffer_release(&escaped);
    buffer_release(&plain);
    buffer_release(&code);
}

static void programs_are_found_as_a_shell_finds_them(void **state)
{
    struct error error;
    char path[PATH_MAX];
    assert_int_equal(exec_find("sh", "/nowhere:/bin", path, &error), 0);
    assert_string_equal(path, "/bin/sh");
    assert_int_equal(exec_find("sh", "/nowhere", path, &error), EXIT_NOT_FOUND);
    assert_int_equal(exec_find("passwd", "/etc", path, &error), EXIT_CANNOT_EXECUTE);
    assert_int_equal(exec_find("/etc", NULL, path, &error), EXIT_CANNOT_EXECUTE);
}

static void an_environment_past_arg_max_is_named_as_that(void **state)
{
    static char variable[100000] = "A=";
    char *envp[100] = {variable};
    struct error error;
    memset(variable + 2, 'x', sizeof variable - 3);
    assert_int_equal(exec_check_size(NULL, envp, &error), 0);
    for (size_t i = 0; i + 1 < COUNT_OF(envp); i++)
        envp[i] = variable;
    assert_int_equal(exec_check_size(NULL, envp, &error), -1);
    assert_non_null(strstr(error.text, "ARG_MAX"));
}

static void reserved_ports_differ(void **state)
{
    enum {
        COUNT = 500
    }; /* among which chance alone would repeat one */
    static bool given[UINT16_MAX + 1];
    int locks[COUNT];
    struct error error;
    for (int i = 0; i < COUNT; i++) {
        int port = port_reserve(&locks[i], &error);
        assert_in_range(port, 1024, UINT16_MAX);
        assert_false(given[port]);
        given[port] = true;
    }
    for (int i = 0; i < COUNT; i++)
        close(locks[i]);
}

static void a_process_knows_its_parent(void **state)
{
    struct process self;
    assert_true(process_read(getpid(), &self));
    assert_int_equal(self.parent, getppid());
    assert_string_equal(self.name, "test_util");
    assert_false(process_read(INT32_MAX, &self));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_error_is_one_line_however_long_or_odd),
        cmocka_unit_test(a_buffer_stops_at_its_cap_for_good),
        cmocka_unit_test(an_arena_stops_at_its_cap),
        cmocka_unit_test(a_table_agrees_with_an_array),
        cmocka_unit_test(an_environment_keeps_its_order_and_the_first_of_two),
        cmocka_unit_test(changes_are_the_unsets_and_then_the_sets),
        cmocka_unit_test(trimming_leaves_the_middle),
        cmocka_unit_test(numbers_and_durations_are_strict),
        cmocka_unit_test(every_byte_survives_escape_and_quoting),
        cmocka_unit_test(programs_are_found_as_a_shell_finds_them),
        cmocka_unit_test(an_environment_past_arg_max_is_named_as_that),
        cmocka_unit_test(reserved_ports_differ),
        cmocka_unit_test(a_process_knows_its_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

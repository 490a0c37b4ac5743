/* The modules of proto/util. Closing descriptors is in test_process.c. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/arena.h"
#include "proto/util/argv.h"
#include "proto/util/bitset.h"
#include "proto/util/env.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/subprocess.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"
#include "proto/wire/local.h"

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

static const char *hint_of(const struct error *error)
{
    return error->text + strlen(error->text) - error->hint_length;
}

static void a_new_hint_replaces_the_old_and_keeps_the_code(void **state)
{
    struct error error;
    errno = EBUSY;
    error_set(&error, "no file a;b");
    assert_int_equal(error.code, ERROR_OTHER);
    assert_int_equal(error.hint_length, 0);
    assert_int_equal(error_set_code(&error, ERROR_NOT_YET), -1);
    assert_int_equal(error_set_hint(&error, "wait %d s", 5), -1);
    assert_string_equal(error.text, "no file a;b; wait 5 s");
    error_set_hint(&error, "make\nit");
    assert_string_equal(error.text, "no file a;b; make\\nit");
    assert_string_equal(hint_of(&error), "; make\\nit");
    assert_int_equal(error.code, ERROR_NOT_YET);
    assert_int_equal(errno, EBUSY);

    error_set(&error, "again: %s", error.text);
    assert_int_equal(error.code, ERROR_OTHER);
    assert_int_equal(error.hint_length, 0);
}

static void a_prefix_keeps_the_code_and_the_hint(void **state)
{
    struct error error;
    error_set(&error, "refused");
    assert_int_equal(error_prefix(&error, "n%d: ", 3), -1);
    assert_int_equal(error.hint_length, 0);
    error_set_code(&error, ERROR_AUTHENTICATION);
    error_set_hint(&error, "start munged");
    error_prefix(&error, "rank 7 on ");
    assert_string_equal(error.text, "rank 7 on n3: refused; start munged");
    assert_string_equal(hint_of(&error), "; start munged");
    assert_int_equal(error.code, ERROR_AUTHENTICATION);
}

static void text_that_is_cut_short_loses_its_hint_first(void **state)
{
    struct error error;
    error_set(&error, "%1000s", "cause");
    error_set_code(&error, ERROR_NOT_YET);
    error_set_hint(&error, "a hint that is too long to fit");
    assert_string_equal(hint_of(&error), "; a hint that is...");
    error_prefix(&error, "there: ");
    assert_string_equal(hint_of(&error), "; a hint ...");
    error_prefix(&error, "%100s", "");
    assert_int_equal(error.hint_length, 0);
    assert_int_equal(error.code, ERROR_NOT_YET);

    /* Wherever the cut falls, the dots that mark it are not taken for a hint. */
    for (int width = 1000; width < 1030; width++) {
        error_set(&error, "%*s", width, "");
        error_set_hint(&error, "hint");
        assert_true(error.hint_length == 0 || *hint_of(&error) == ';');
        error_set(&error, "x");
        error_set_hint(&error, "hint");
        error_prefix(&error, "%*s", width, "");
        assert_true(error.hint_length == 0 || *hint_of(&error) == ';');
    }
}

static void assert_words(const struct argv *argv, const char *expected)
{
    struct buffer joined = {0};
    assert_false(argv->failed);
    for (size_t i = 0; i < argv->count; i++)
        buffer_format(&joined, "[%s]", argv->words[i]);
    assert_null(argv->words[argv->count]);
    assert_string_equal(buffer_text(&joined), expected);
    buffer_release(&joined);
}

static void an_argv_copies_what_is_added(void **state)
{
    struct argv argv = {0};
    struct buffer text = {0};
    char word[] = "srun";
    argv_add(&argv, word);
    word[0] = 'X';
    argv_addf(&argv, "-n%d", 4);
    argv_add_all(&argv, (char *[]){"a b", "", NULL});
    buffer_add_text(&text, "last");
    argv_add_buffer(&argv, &text);
    assert_null(text.data);
    assert_words(&argv, "[srun][-n4][a b][][last]");
    for (int i = 0; i < 1000; i++)
        argv_addf(&argv, "%d", i);
    assert_string_equal(argv.words[0], "srun");
    assert_string_equal(argv.words[argv.count - 1], "999");
    assert_null(argv.words[argv.count]);
    argv_release(&argv);
}

static void editing_an_argv_leaves_the_borrowed_words_alone(void **state)
{
    char *original[] = {"mpirun", "app", NULL};
    struct argv argv;
    argv_init(&argv, original);
    assert_ptr_equal(argv.words[1], original[1]);
    argv_insert(&argv, 0, "env");
    argv_insert(&argv, 2, "-x");
    argv_replace(&argv, 3, "./%s", argv.words[3]);
    assert_words(&argv, "[env][mpirun][-x][./app]");
    assert_string_equal(original[1], "app");
    argv_release(&argv);

    argv_init(&argv, (char *[]){NULL});
    assert_words(&argv, "");
    argv_release(&argv);
}

static void a_failed_buffer_fails_an_argv_for_good(void **state)
{
    struct argv argv = {0};
    struct buffer text = {.cap = 1};
    argv_add(&argv, "kept");
    buffer_add_text(&text, "too long");
    argv_add_buffer(&argv, &text);
    argv_add(&argv, "more");
    argv_replace(&argv, 0, "other");
    assert_true(argv.failed);
    assert_int_equal(argv.count, 1);
    assert_string_equal(argv.words[0], "kept");
    argv_release(&argv);
}

static void a_bitset_has_the_layout_of_the_wire(void **state)
{
    struct buffer set = {0};
    assert_false(bitset_has(set.data, set.size, 0));
    assert_int_equal(bitset_add(&set, 23), 0);
    assert_int_equal(bitset_add(&set, 0), 0);
    assert_int_equal(set.size, 3);
    assert_memory_equal(set.data, "\x01\x00\x80", 3);
    for (size_t number = 0; number < 40; number++)
        assert_int_equal(bitset_has(set.data, set.size, number), number == 0 || number == 23);

    assert_int_equal(bitset_merge(&set, NULL, 0), 0);
    assert_int_equal(bitset_merge(&set, "\x02", 1), 0);
    assert_int_equal(bitset_merge(&set, "\x00\x00\x01\x10", 4), 0);
    assert_int_equal(set.size, 4);
    assert_memory_equal(set.data, "\x03\x00\x81\x10", 4);
    buffer_release(&set);

    set.cap = 1;
    assert_int_equal(bitset_add(&set, 8), -1);
    buffer_release(&set);
}

/* A subprocess that runs shell code, and is valid until the end of the block. */
#define SHELL(code)                                                                                \
    ((struct subprocess){.path = "/bin/sh",                                                        \
                         .argv = (char *[]){"sh", "-c", (code), NULL},                             \
                         .envp = (char *[]){"PATH=/usr/bin:/bin", "GIVEN=yes", NULL}})

static void assert_capture(const struct subprocess *subprocess, int status, const char *output)
{
    struct buffer out = {0};
    struct error error;
    assert_int_equal(subprocess_capture(subprocess, SUBPROCESS_NO_TIMEOUT, &out, &error), status);
    assert_string_equal(buffer_text(&out), output);
    buffer_release(&out);
}

static void a_subprocess_gives_its_output_and_a_shells_status(void **state)
{
    assert_capture(&SHELL("echo $GIVEN; exit 3"), 3, "yes\n");
    assert_capture(&SHELL("kill -KILL $$"), 128 + SIGKILL, "");
}

static void a_failed_exec_is_an_error_and_no_status(void **state)
{
    struct subprocess missing = SHELL("");
    struct error error;
    missing.path = "/nowhere/sh";
    assert_int_equal(subprocess_start(&missing, &error), -1);
    assert_int_equal(errno, ENOENT);
    assert_string_equal(error.text, "can't run /nowhere/sh: No such file or directory");
    assert_capture(&missing, -1, "");
}

static void a_script_with_no_interpreter_is_run_by_the_shell(void **state)
{
    static const char code[] = "echo \"$1\"\n";
    char path[] = "script-XXXXXX"; /* not in /tmp, which may be mounted noexec */
    int fd = mkstemp(path);
    assert_int_equal(io_write_all(fd, code, strlen(code)), 0);
    assert_int_equal(fchmod(fd, 0700), 0);
    close(fd);
    struct subprocess script = {
        .path = path, .argv = (char *[]){"script", "a b", NULL}, .envp = environ};
    assert_capture(&script, 0, "a b\n");
    unlink(path);
}

static void redirections_apply_in_order(void **state)
{
    struct subprocess shell = SHELL("cat; echo out; echo err >&2");
    subprocess_redirect(&shell, STDIN_FILENO, SUBPROCESS_DEV_NULL);
    subprocess_redirect(&shell, STDERR_FILENO, STDOUT_FILENO);
    subprocess_redirect(&shell, STDOUT_FILENO, SUBPROCESS_DEV_NULL);
    assert_capture(&shell, 0, "err\n");
}

static void too_many_redirections_fail_the_start(void **state)
{
    struct subprocess shell = SHELL("");
    struct error error;
    for (int fd = 0; fd <= SUBPROCESS_MAX_FDS; fd++)
        subprocess_redirect(&shell, fd, SUBPROCESS_DEV_NULL);
    assert_int_equal(subprocess_start(&shell, &error), -1);
    assert_int_equal(errno, EMFILE);
}

static void a_subprocess_is_killed_at_the_timeout_or_the_cap(void **state)
{
    struct buffer out = {.cap = 100};
    struct error error;
    assert_int_equal(subprocess_capture(&SHELL("exec sleep 100"), 20, &out, &error), 128 + SIGKILL);
    assert_int_equal(subprocess_capture(&SHELL("exec yes"), SUBPROCESS_NO_TIMEOUT, &out, &error),
                     128 + SIGKILL);
    assert_true(out.failed);
    buffer_release(&out);
}

static void a_subprocess_gets_the_signals_and_session_asked_for(void **state)
{
    struct subprocess shell = SHELL("kill -USR1 $$");
    sigset_t usr1;
    sigemptyset(&usr1);
    sigaddset(&usr1, SIGUSR1);
    signal(SIGUSR1, SIG_IGN);
    assert_capture(&shell, 0, "");
    shell.default_signals = &usr1;
    assert_capture(&shell, 128 + SIGUSR1, "");
    signal(SIGUSR1, SIG_DFL);

    /* Not a shell, which may clear its mask. A blocked signal stays pending, and the next kills. */
    struct subprocess sleeper = {.path = "/bin/sleep",
                                 .argv = (char *[]){"sleep", "100", NULL},
                                 .envp = environ,
                                 .new_session = true,
                                 .signal_mask = &usr1};
    struct error error;
    pid_t pid = subprocess_start(&sleeper, &error);
    assert_true(pid > 0);
    pid_t session = getsid(pid);
    kill(pid, SIGUSR1);
    kill(pid, SIGKILL);
    assert_int_equal(subprocess_wait(pid), 128 + SIGKILL);
    assert_int_equal(session, pid);
}

static void assert_decodes(const char *data, size_t size, const char *expected)
{
    struct buffer out = {0};
    struct error error;
    int result = textfile_decode("f", data, size, &out, &error);
    assert_string_equal(result == 0 ? out.data : error.text, expected);
    buffer_release(&out);
}

static void utf16_of_either_byte_order_becomes_utf8(void **state)
{
    static const char broken[] = "f:1: broken UTF-16; save the file as UTF-8";
    assert_decodes("\xff\xfe\xe9\0\r\0\n\0\x3d\xd8\x00\xde", 12, "\xc3\xa9\n\xf0\x9f\x98\x80");
    assert_decodes("\xfe\xff\x20\xac\xd8\x3d\xde\x00", 8, "\xe2\x82\xac\xf0\x9f\x98\x80");
    assert_decodes("\xff\xfe\x3d\xd8", 4, broken);
    assert_decodes("\xff\xfe\x00\xde", 4, broken);
    assert_decodes("\xff\xfe\x3d\xd8\x41\0", 6, broken);
    assert_decodes("\xff\xfe\x41", 3, broken);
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
        int port = local_reserve_port(&locks[i], &error);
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
        cmocka_unit_test(a_new_hint_replaces_the_old_and_keeps_the_code),
        cmocka_unit_test(a_prefix_keeps_the_code_and_the_hint),
        cmocka_unit_test(text_that_is_cut_short_loses_its_hint_first),
        cmocka_unit_test(an_argv_copies_what_is_added),
        cmocka_unit_test(editing_an_argv_leaves_the_borrowed_words_alone),
        cmocka_unit_test(a_failed_buffer_fails_an_argv_for_good),
        cmocka_unit_test(a_bitset_has_the_layout_of_the_wire),
        cmocka_unit_test(a_subprocess_gives_its_output_and_a_shells_status),
        cmocka_unit_test(a_failed_exec_is_an_error_and_no_status),
        cmocka_unit_test(a_script_with_no_interpreter_is_run_by_the_shell),
        cmocka_unit_test(redirections_apply_in_order),
        cmocka_unit_test(too_many_redirections_fail_the_start),
        cmocka_unit_test(a_subprocess_is_killed_at_the_timeout_or_the_cap),
        cmocka_unit_test(a_subprocess_gets_the_signals_and_session_asked_for),
        cmocka_unit_test(utf16_of_either_byte_order_becomes_utf8),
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

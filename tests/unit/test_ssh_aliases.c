/* Which aliases of an ssh configuration lead to a node. Each case is a ~/.ssh/config in a temporary
 * home, and the aliases that it must give. */
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "proto/hosts/node_names.h"
#include "tests/unit/map_testing.h"

#define NAMES "box2.example.org 192.0.2.2 2001:db8::2 "

static void write_file(const char *home, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/.ssh/%s", home, name);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

static void aliases_are_those_whose_first_host_name_is_ours(void **state)
{
    static const char *const cases[][2] = {
        {"Host a b # c\n  User me\n  HostName box2\nHost d\n  HostName box3", "a b "},
        {"host=\"a\"\r\nhostname = 192.0.2.2\r\nHost b\nHostName 192.0.2.20", "a "},
        {"Host a\nHostName 2001:DB8::2\nHost b\nHostName 2001:db8::", "a "},
        {"Host 2 3\nHostName box%h.example.org", "2 "},
        {"Host a\nHostName box3\nHostName box2\nHost a b\nHostName box2", "b "},
        {"Host a* !b\nHostName box2\nHost c\nMatch user me\nHostName box2", ""},
        {"HostName box2\nHost a\n#HostName box2\nHostName", ""},
        {"Host a\nHostName box2.example.com", ""},
        {"Include gone *.conf\nHost a\nHostName box2", "included a "},
        {"Include ~/.ssh/more.conf", "included "},
        {"Include config config config\nHost a\nHostName box2", "a "},
    };
    char home[] = "/tmp/test-ssh-aliases-XXXXXX";
    char folder[PATH_MAX];
    assert_non_null(mkdtemp(home));
    snprintf(folder, sizeof folder, "%s/.ssh", home);
    assert_int_equal(mkdir(folder, 0700), 0);
    write_file(home, "more.conf", "Host included\nHostName box2\n");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer aliases = {0};
        write_file(home, "config", cases[i][0]);
        node_names_find_ssh_aliases(home, NAMES, &aliases);
        assert_string_equal(buffer_text(&aliases), cases[i][1]);
        buffer_release(&aliases);
    }
    assert_int_equal(nftw(home, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(aliases_are_those_whose_first_host_name_is_ours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

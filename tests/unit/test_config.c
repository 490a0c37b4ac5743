/* Reading rankenvd.conf. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "daemon/site/config.h"
#include "proto/util/text.h"

static int parse_text(struct config *config, const char *text, struct error *error)
{
    return config_parse(config, "c", &(struct buffer){.data = (char *)text, .size = strlen(text)},
                        error);
}

static void the_sample_is_good_and_states_the_defaults(void **state)
{
    struct config sample;
    struct error error;
    assert_int_equal(config_read(&sample, TESTS_FOLDER "/../systemd/rankenvd.conf", &error), 0);
    assert_int_equal(sample.port, 7417);
    assert_string_equal(sample.state_dir, "/var/lib/rankenv");
    assert_int_equal(sample.quotas[RESOURCE_BYTES], 256 << 20);
    config_release(&sample);
}

static void files_read_alike_however_they_are_saved(void **state)
{
    static const char *const texts[] = {
        "peers = n[1-3]\nport = 9\nmax_bytes_per_user = 2M\n",
        "\357\273\277peers=n[1-3]\r\nport=9\r\nmax_bytes_per_user=2048K",
        "peers = n[1-3]\rport = 9\rmax_bytes_per_user = 2 MiB\r",
        "[rankenvd]\n  peers = \"n[1-3]\" # all\n\tport: 9 ; x\n max_bytes_per_user = 2097152",
        "port = 9\nmax_bytes_per_user = 2m\npeers = n1,\n   n2\n# n9\npeers = n[2-3]\n",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct config config;
        struct error error = {0};
        parse_text(&config, texts[i], &error);
        assert_string_equal(error.text, "");
        assert_int_equal(config.peers.count, 3);
        assert_string_equal(config.peers.items[2].name, "n3");
        assert_int_equal(config.port, 9);
        assert_int_equal(config.quotas[RESOURCE_BYTES], 2 << 20);
        config_release(&config);
    }
}

static void a_long_line_of_peers_is_read_whole(void **state)
{
    struct buffer text = {0};
    struct config config;
    struct error error;
    buffer_add_text(&text, "peers = first");
    for (int i = 0; i < 1000; i++)
        buffer_format(&text, ",host%d", i);
    assert_int_equal(config_parse(&config, "c", &text, &error), 0);
    assert_int_equal(config.peers.count, 1001);
    config_release(&config);
    buffer_release(&text);
}

static void a_bad_file_is_refused_with_its_line(void **state)
{
    static const char *const cases[][2] = {
        {"", "c: peers is missing"},
        {"peers = n1\nport\n", "c:2: expected NAME = VALUE"},
        {"peers = n1\n\nprot = 1\n", "c:3: there is no setting 'prot'"},
        {"peers = n[1-99999999999]\n", "c:1: "},
        {"peers = n1\nport = 65536\n", "c:2: port is a number from 1 to 65535"},
        {"peers = n1\nport = 1\nport = 2\n", "c:3: port was already set on line 2"},
        {"peers = n1\nstate_dir = here\n", "c:2: state_dir must be an absolute path"},
        {"peers = n1\nmax_bytes_per_user = 1T\n", "c:2: max_bytes_per_user is a size"},
        {"[other]\npeers = n1\n", "c:2: this is under [other]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct config config;
        struct error error;
        assert_int_equal(parse_text(&config, cases[i][0], &error), -1);
        error.text[strlen(cases[i][1])] = '\0';
        assert_string_equal(error.text, cases[i][1]);
        config_release(&config);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sample_is_good_and_states_the_defaults),
        cmocka_unit_test(files_read_alike_however_they_are_saved),
        cmocka_unit_test(a_long_line_of_peers_is_read_whole),
        cmocka_unit_test(a_bad_file_is_refused_with_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

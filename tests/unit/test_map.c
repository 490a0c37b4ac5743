/* A map's limits, its encoding, and what it tells about itself. */
#include "tests/unit/map_testing.h"

/* Format 1, as site daemons have it on disk. It must always be read like this. */
static const char frozen[] = "\x08\x01"
                             "\x12\x05m.env"
                             "\x1a\x0c\x0a\x06rank=0\x10\x01\x18\x02"
                             "\x22\x0c\x08\x01\x12\x01\x41\x1a\x01\x31\x38\x01\x40\x01"
                             "\x22\x12\x08\x04\x12\x01P\x1a\x02/x\x22\x01:\x30\x01\x38\x01\x40\x03";
static const char frozen_text[] = "A=1\n\n[rank=0]\nprepend P=/x\n";

static void the_first_format_stays_readable(void **state)
{
    struct error error;
    struct map *map = map_decode(frozen, sizeof frozen - 1, &error);
    assert_non_null(map);
    char *text = text_of(map);
    assert_string_equal(text, frozen_text);
    assert_int_equal(map_rule_at(map, 1)->origin.line, 3);
    assert_int_equal(map_scope_count(map), 1);
    struct buffer scope = {0};
    map_describe_scope(map, 0, &scope);
    assert_string_equal(scope.data, "m.env:2: rank=0");
    buffer_release(&scope);
    free(text);
    map_destroy(map);
}

/* The template B=$A in each format, and in the second also a fallback and a set that expands. */
static void templates_keep_the_meaning_of_their_format(void **state)
{
    static const char *const cases[][2] = {
        {"\x08\x01\x22\x09\x08\x07\x12\x01\x42\x1a\x02$A", "templates original\ntemplate B=$A\n"},
        {"\x08\x02\x22\x09\x08\x07\x12\x01\x42\x1a\x02$A"
         "\x22\x08\x08\x0d\x12\x01\x41\x1a\x01x"
         "\x22\x0b\x08\x01\x12\x01\x43\x1a\x02$A\x48\x01"
         "\x22\x0b\x08\x07\x12\x01\x44\x1a\x02$A\x50\x01",
         "template B=$A\nfallback A=x\nC=\"$A\"\ntemplates original\ntemplate D=$A\n"},
    };
    struct error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct map *map = map_decode(cases[i][0], strlen(cases[i][0]), &error);
        assert_non_null(map);
        map = sent(map);
        char *text = text_of(map);
        assert_string_equal(text, cases[i][1]);
        free(text);
        map_destroy(map);
    }
}

static void bytes_that_are_not_understood_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {"\x08\x03", "newer rankenv"},
        {"\x08\x01\x22\x02\x08\x63", "newer rankenv"},                     /* a kind */
        {"\x08\x01\x22\x07\x08\x01\x12\x01\x41\x78\x01", "newer rankenv"}, /* a field */
        {"", "damaged"},
        {"\x08\x01\x22\x09\x08\x01", "damaged"},
        {"\x08\x01\x22\x07\x08\x01\x12\x01\x41\x30\x01", "damaged"}, /* no such scope */
        {"\x08\x01\x22\x07\x08\x01\x12\x01\x41\x38\x01", "damaged"}, /* no such file */
        {"\x08\x01\x22\x05\x08\x01\x12\x01=", "can't have ="},
        {"\x08\x01\x1a\x03\x0a\x01x", "unknown scope"},
    };
    struct error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(map_decode(cases[i][0], strlen(cases[i][0]), &error));
        assert_contains(error.text, cases[i][1]);
    }
    static const char with_nul[] = "\x08\x01\x22\x06\x08\x01\x12\x02\x41\0";
    assert_null(map_decode(with_nul, sizeof with_nul - 1, &error));
}

static void an_excepted_value_is_not_encoded(void **state)
{
    struct env *head = env_create((char *[]){"TOKEN=hunter2", "MODE=fast", NULL});
    struct error error;
    struct map *map = map_from_text("m.env", "forward *", strlen("forward *"),
                                    &(struct map_reader_options){.head = head}, &error);
    struct map *update = parsed("except TOK*");
    assert_int_equal(map_extend(map, update, &error), 0);
    struct buffer bytes = {0};
    assert_int_equal(map_encode(map, &bytes, &error), 0);
    assert_non_null(memmem(bytes.data, bytes.size, "fast", 4));
    assert_null(memmem(bytes.data, bytes.size, "hunter2", 7));
    buffer_release(&bytes);
    map_destroy(update);
    map_destroy(map);
    env_destroy(head);
}

static void extending_keeps_each_part_in_its_scope(void **state)
{
    struct error error;
    struct map *map = parsed("[rank=0]\nA=1");
    struct map *more = parsed("B=2\nrole r=1\n[rank=1]\nC=3");
    assert_int_equal(map_extend(map, more, &error), 0);
    assert_int_equal(map_extend_app(map, more, 2, &error), 0);
    map_destroy(more);
    map = sent(map);
    char *text = text_of(map);
    assert_string_equal(text, "role r=1\nrole r=1\n\n[rank=0]\nA=1\n\n[all]\nB=2\n\n[rank=1]\nC=3\n"
                              "\n[app=2]\nB=2\n\n[app=2 rank=1]\nC=3\n");
    free(text);
    map_destroy(map);
}

static void only_templates_and_host_scopes_make_needs(void **state)
{
    static const struct {
        const char *text;
        unsigned needs;
    } cases[] = {
        {"A='$RANKENV_PORT'\ntemplate B=$$RANKENV_PORT$RANKENV_RANK", 0},
        {"[rank=7]\ntemplate A=${B:-$RANKENV_PORT}", MAP_NEEDS_PORT},
        {"template A=$RANKENV_ROOT_HOST$RANKENV_NODES", MAP_NEEDS_ROOT_HOST | MAP_NEEDS_NODES},
        {"template A=$RANKENV_ROOT_ENDPOINT", MAP_NEEDS_ROOT_ADDR | MAP_NEEDS_PORT},
        {"template A=$RANKENV_INTERFACE", MAP_NEEDS_ROOT_ADDR | MAP_NEEDS_INTERFACE},
        {"template A=$RANKENV_CROSS_SIZE", MAP_NEEDS_CROSS},
        {"[rank=0 host=n1]\nA=1", MAP_NEEDS_HOST_NAMES},
        {"role w=1-\ntemplate A=$RANKENV_SIZE_w", 0},
        {"role w=app:1\ntemplate A=$RANKENV_ROLE", 0},
        {"template A=$RANKENV_ROLE_RANK\nrole w=app:1", MAP_NEEDS_APP_SIZES},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct map *map = sent(parsed(cases[i].text));
        assert_int_equal(map_needs(map), cases[i].needs);
        assert_int_equal(map_reads(map, "B"), i == 1);
        map_destroy(map);
    }
}

static void limits_are_refused_by_name(void **state)
{
    struct error error;
    struct map *map = map_create();
    for (int i = 0; i < MAP_MAX_RULES; i++)
        assert_int_equal(map_add(map, &(struct map_rule){MAP_SET, .name = "A"}, &error), 0);
    map = sent(map);
    assert_int_equal(map_add(map, &(struct map_rule){MAP_SET, .name = "A"}, &error), -1);
    assert_contains(error.text, "100,000 rules");
    map_destroy(map);

    static char value[MAP_MAX_VARIABLE_LENGTH];
    struct map_rule large = {MAP_SET, .name = "A", .value = value};
    map = map_create();
    memset(value, 'x', sizeof value - strlen("A="));
    assert_int_equal(map_add(map, &large, &error), -1);
    assert_contains(error.text, "A takes 131073 bytes, over Linux's limit of 128 KiB");
    large.value++;
    for (int i = 0; i < 127; i++)
        assert_int_equal(map_add(map, &large, &error), 0);
    map = sent(map);
    assert_int_equal(map_add(map, &large, &error) + map_add(map, &large, &error), -1);
    assert_contains(error.text, "16 MiB");
    map_destroy(map);
}

static void the_max_scopes_can_be_decoded(void **state)
{
    struct buffer text = {0};
    for (int i = 0; i < MAP_MAX_RULES; i++)
        buffer_format(&text, "[rank=%d]\nappend NAME_%d=%0100d\n", i, i, i);
    struct map *map = sent(parsed(text.data));
    assert_int_equal(map_scope_count(map), MAP_MAX_RULES);
    map_destroy(map);
    buffer_release(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_format_stays_readable),
        cmocka_unit_test(templates_keep_the_meaning_of_their_format),
        cmocka_unit_test(bytes_that_are_not_understood_are_refused),
        cmocka_unit_test(an_excepted_value_is_not_encoded),
        cmocka_unit_test(extending_keeps_each_part_in_its_scope),
        cmocka_unit_test(only_templates_and_host_scopes_make_needs),
        cmocka_unit_test(limits_are_refused_by_name),
        cmocka_unit_test(the_max_scopes_can_be_decoded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Reading and writing map files, and the other formats. */
#include "tests/unit/map_testing.h"

struct read_result {
    struct map *map; /* NULL after an error */
    struct error error;
    struct buffer warnings;
};

static void note_warning(void *warnings, const char *text)
{
    buffer_format(warnings, "%s\n", text);
}

static struct read_result read_bytes(const char *format, const char *data, size_t size)
{
    struct env *head = env_create((char *[]){"WANDB_KEY=k", "WANDB_MODE=m", "HOSTNAME=head",
                                             "CUDA_VISIBLE_DEVICES=0", "SLURM_JOB_ID=1",
                                             "RANKENV_TICKET=t", NULL});
    struct read_result result = {.map = map_create()};
    struct map_reader_options options = {head, .warn = note_warning, .arg = &result.warnings};
    struct map_reader *reader = map_reader_create(result.map, &options);
    assert_int_equal(map_reader_word(reader, "format", format, &result.error), 0);
    if (map_reader_text(reader, "m.env", data, size, &result.error) == 0) {
        map_reader_finish(reader);
    } else {
        map_destroy(result.map);
        result.map = NULL;
    }
    map_reader_destroy(reader);
    env_destroy(head);
    return result;
}

static void release_result(struct read_result *result)
{
    map_destroy(result->map);
    buffer_release(&result->warnings);
}

static void expect_rules(const char *format, const char *data, size_t size, const char *rules)
{
    struct read_result result = read_bytes(format, data, size ? size : strlen(data));
    if (!result.map)
        fail_msg("%s: %s", data, result.error.text);
    char *text = text_of(result.map);
    assert_string_equal(text, rules);
    free(text);
    release_result(&result);
}

static void expect_error(const char *format, const char *data, size_t size, const char *message)
{
    struct read_result result = read_bytes(format, data, size ? size : strlen(data));
    if (result.map)
        fail_msg("accepted: %.200s", data);
    assert_contains(result.error.text, message);
    assert_null(strstr(result.error.text, "hunter2"));
    release_result(&result);
}

static void values_read_as_their_authors_meant(void **state)
{
    static const char *const cases[][2] = {
        {"A=b", "b"},
        {"  A = b c  \t", "b c"},
        {"A=", ""},
        {"A= # comment", ""},
        {"A=b # comment", "b"},
        {"A=#fff", "#fff"},
        {"A=url#part", "url#part"},
        {"A=a=b==c", "a=b==c"},
        {"A=a;b", "a;b"},
        {"A=it's", "it's"},
        {"A={\"a\": [1, 2]}", "{\"a\": [1, 2]}"},
        {"A=C:\\new\\table", "C:\\new\\table"},
        {"A=-x B=2", "-x B=2"},
        {"A=a`b", "a`b"},
        {"A=pa$$w0rd$", "pa$$w0rd$"},
        {"A=\\$B", "$B"},
        {"A=text/html; charset=utf-8", "text/html; charset=utf-8"},
        {"A=Server=x; UID=y", "Server=x; UID=y"},
        {"A=1; export A", "1"},
        {"A='it\\'s'", "it's"},
        {"A='say \\'hi\\' now' # it's", "say 'hi' now"},
        {"A='C:\\dir\\'", "C:\\dir\\"},
        {"A='C:\\dir\\' # it's", "C:\\dir\\"},
        {"A=\"it's `b` $1 $$\"", "it's `b` $1 $$"},
        {"A='~/a'", "~/a"},
        {"A=~1.2", "~1.2"},
        {"A=~no-such-user/a", "~no-such-user/a"},
        {"A=~root/a", "/root/a"},
        {"export A=two words", "two words"},
        {"export A=--key=\"a b\"\\ c", "--key=a b c"},
        {"A=' a # \\n $B '", " a # \\n $B "},
        {"A=\"a\\nb\\t\\\"\\\\\\x41\\xff\\$\\q\" # comment", "a\nb\t\"\\A\xff$\\q"},
        {"A=\"a\r\nb\"\r\n", "a\nb"},
        {"A='a\n[rank=0]\n# b'", "a\n[rank=0]\n# b"},
        {"A=\"a\\\nb\"", "ab"},
        {"A='a';", "a"},
        {"A=\"a\"/bin", "a/bin"},
        {"export A='it'\\''s'", "it's"},
        {"export A='it'\"'\"'s'", "it's"},
        {"export A=$'\\u00e9\\U1F600\\u24\\x9g\\33[\\?\\uz'", "é😀$\tg\033[?\\uz"},
        {"declare -x A=$'a\\n\\E\\303\\251\\''", "a\n\033\303\251'"},
        {"declare -rx A=\"\\`\"\ndeclare -x OLDPWD", "`"},
        {"set -a\nA=b\nexport A\nset +a", "b"},
        {"--set A=b", "b"},
        {"\xef\xbb\xbf# c\rA=b\r", "b"},
        {"A\xc2\xa0=\xc2\xa0z\xc2\xa0\r\r\n\x1a", "z"},
        {"A=caf\xe9", "caf\xe9"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct map *map = parsed(cases[i][0]);
        assert_int_equal(map_rule_count(map), 1);
        assert_string_equal(map_rule_at(map, 0)->name, "A");
        assert_string_equal(map_rule_at(map, 0)->value, cases[i][1]);
        assert_false(map_rule_at(map, 0)->expands);
        map_destroy(map);
    }
}

static void any_rule_is_a_line(void **state)
{
    static const char *const cases[][2] = {
        {"role=main\nforward = 1\nexport=2\nclean=3", "role=main\nforward=1\nexport=2\nclean=3\n"},
        {"export A=1 B='2 3' C=4", "A=1\nB='2 3'\nC=4\n"},
        {"export A=1; export B=2 && unset -v C; D=4", "A=1\nB=2\nunset C\nD=4\n"},
        {"A=1 && export B=2\nC=3 \\\n D=4\nE=-x='$B'", "A=1\nB=2\nC=3\nD=4\nE='-x=$B'\n"},
        {"A=1; B=2\nC='3' D='4'", "A=1\nB=2\nC=3\nD=4\n"},
        {"A=$WANDB_MODE:\"$B\"\nprepend C=~/\\$",
         "fallback WANDB_MODE=m\nA=\"${WANDB_MODE}:${B}\"\nprepend C=\"${HOME}/\\$\"\n"},
        {"declare -x A=\"1\"\ndeclare -x PWD=\"/\"\ndeclare -x SLURM_PROCID=\"3\"", "A=1\n"},
        {"export SLURM_CPU_BIND=none HOSTNAME=a", "SLURM_CPU_BIND=none\nHOSTNAME=a\n"},
        {"PWD=/\nSHLVL=1\nA='$B' # c", "A=\"'\\$B' # c\"\n"},
        {"unset A B_* # c\nclean\nkeep C\n", "keep C\nunset A\nunset B_*\nclean\n"},
        {"unset A B; # c\nunset 'C;'", "unset A\nunset B\nunset 'C;'\n"},
        {"separator ' '\nappend F = -O2\nseparator :\nprepend P=/a",
         "separator ' '\nappend F=-O2\nseparator ':'\nprepend P=/a\n"},
        {"forward *\nexcept *_KEY", "except *_KEY\nWANDB_MODE=m  # forwarded\n"},
        {"except HOST*\nenv HOSTNAME\nforward A=1",
         "except HOST*\nHOSTNAME=head  # forwarded\nA=1\n"},
        {"[ rank = 0, 2  host=n[1-2] ] # c\nA=1\n[rank=9]\n[all]\nB=2\non app=1\nC=3",
         "[rank=0,2 host=n[1-2]]\nA=1\n\n[all]\nB=2\n\n[app=1]\nC=3\n"},
        {"[rank=1]\nenv-worker P:/a:/b,c\nA=1",
         "[rank=1 role=worker]\nP=/a:/b,c\n\n[rank=1]\nA=1\n"},
        {"'odd name'=1\nBASH_FUNC_f%%=2", "'odd name'=1\nBASH_FUNC_f%%=2\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_rules("map", cases[i][0], 0, cases[i][1]);
}

static void utf16_is_read_in_both_orders(void **state)
{
    static const char little[] = "\xff\xfe\x41\0=\0\xfc\0\x3d\xd8\x00\xde\r\0\n\0";
    static const char big[] = "\xfe\xff\0\x41\0=\0\xfc\xd8\x3d\xde\x00";
    expect_rules("map", little, sizeof little - 1, "A='\xc3\xbc\xf0\x9f\x98\x80'\n");
    expect_rules("map", big, sizeof big - 1, "A='\xc3\xbc\xf0\x9f\x98\x80'\n");
    expect_error("map", big, sizeof big - 3, "m.env:1: broken UTF-16");
    expect_error("map", little + 2, 4, "m.env:1: a NUL byte");
}

static void errors_give_line_and_cause_but_no_value(void **state)
{
    static const char *const cases[][2] = {
        {"export \"A=a b\"", "m.env:1: put the quotes around the value alone"},
        {"export A=$'\\cA'", "m.env:1: \\c can't be used here"},
        {"A='1\n2'\n\nprepnd P=hunter2", "m.env:4: unknown rule 'prepnd'; did you mean prepend?"},
        {"KEY=first\nhunter2", "m.env:2: this line is neither a variable nor a rule"},
        {"A: hunter2", "m.env:1: this line is neither"},
        {"source other.env",
         "m.env:1: this line is shell code; to run a script and carry what it sets, use --source"},
        {"A=1\nset -e", "m.env:2: this line is shell code"},
        {"[ -f x ] && A=1", "--source"},
        {"f() {", "--source"},
        {"export A=$(hunter2)", "--source"},
        {"A=\"`hunter2`\"", "--source"},
        {"A=${B%hunter2}", "--source"},
        {"export A=/tmp/$$", "--source"},
        {"export A=hunter2 | b", "--source"},
        {"export $(cat .env)", "--source"},
        {"export A=1; hunter2 go", "--source"},
        {"export A=1 \\\n B=2\nC=${D", "m.env:3: a ${ has no }"},
        {"export A=1 B=$A", "an export of its own"},
        {"--source x", "can't run a script"},
        {"BASH_FUNC_f%%=() {  hunter2\n}", "--format env0"},
        {"# rankenv-map 3", "newer rankenv"},
        {"{\"A\": \"hunter2\"}", "--format json"},
        {"\nA=\"hunter2\nB=1\n", "m.env:2: the \" that opens here is never closed"},
        {"A=\"x\nB=\"hunter2\"\n", "m.env:1: a quote is unmatched"},
        {"A=\"{\"a\":1}\"", "a quote is unmatched"},
        {"A='a' hunter2", "more after the closing quote"},
        {"A=\xe2\x80\x9chunter2\xe2\x80\x9d", "curly quote"},
        {"A=\"hunter2\\x00\"", "NUL"},
        {"=hunter2", "needs a name"},
        {"PATH?=hunter2", "write default NAME=VALUE"},
        {"default hunter2", "default takes NAME=VALUE"},
        {"unset A=hunter2", "no = or value"},
        {"keep A,B", "not commas"},
        {"template A=$(hostname)", "nothing is run"},
        {"clean up", "clean takes no value"},
        {"declare -a A=(1 2)", "only plain variables"},
        {"RANKENV_RANK=hunter2", "RANKENV_RANK is a fact"},
        {"forward WANDB_KYE",
         "can't forward WANDB_KYE: it is not set here; did you mean WANDB_KEY?"},
        {"template A=hunter2$", "template A: a $ has no name"},
        {"template A=${B:-hunter2", "has no }"},
        {"template A=${B%hunter2}", "braces take only"},
        {"[rnak=0]", "unknown scope 'rnak'; did you mean rank?"},
        {"[local_rank=0]", "did you mean local-rank?"},
        {"[server]", "use rank=, local-rank=, host=, role=, app=, gpu=, nic= or all"},
        {"[rank=0", "closing ]"},
        {"[]", "the scope is empty"},
        {"[rank=3-1]", "runs backwards"},
        {"[rank=1,]", "not a list of numbers"},
        {"[host=n[1-99999999999]]", "1,048,576 hosts"},
        {"role a b=1", "role takes NAME=RANKS"},
        {"role worker=rest", "role worker: 'rest' is not a list"},
        {"format jsno", "did you mean json?"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_error("map", cases[i][0], 0, cases[i][1]);
}

static void likely_mistakes_draw_warnings(void **state)
{
    static const char *const cases[][2] = {
        {"\nA=x$1hunter2", "m.env:2: the value of A keeps a $ that a shell would expand"},
        {"A=\"it's `hunter2`\"", "m.env:1: the value of A keeps its backticks"},
        {"declare -x PWD=/\ndeclare -x SLURM_A=hunter2 SLURM_B=1 CUDA_VISIBLE_DEVICES=0",
         "m.env: left out of this dump, as they belong to one node or launcher: PWD SLURM_* "
         "CUDA_VISIBLE_DEVICES\n"},
        {"role worker=1-\n[role=wroker]\nA=1", "m.env:2: the map has no role wroker; did you mean"},
        {"A='~/a'\nB=a;b\nexport C='a;b'; # c\nD=~1.2", ""},
        {"forward SLURM_*", "m.env:1: forward SLURM_* copies nothing"},
        {"A='$B'\nC=\"\\$B\"\nD=5$\ntemplate P=/a:$P\nforward NONE_*", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct read_result result = read_bytes("map", cases[i][0], strlen(cases[i][0]));
        const char *warnings = buffer_text(&result.warnings);
        assert_non_null(result.map);
        assert_contains(warnings, cases[i][1]);
        assert_int_equal(*warnings == '\0', *cases[i][1] == '\0');
        assert_null(strstr(warnings, "hunter2"));
        release_result(&result);
    }
}

static void other_formats(void **state)
{
    expect_rules("docker", "# c\r\n  A=\"q\" # x\r\nWANDB_KEY\r\nABSENT\r\n", 0,
                 "A='\"q\" # x'\nWANDB_KEY=k  # forwarded\n");
    expect_error("docker", "A=1\nexport B=hunter2", 0, "m.env:2: in Docker's format");

    expect_rules("json",
                 "{\"A\": \"\\u00fc\\n\", \"B\":3.10,\"C\": true, \"D\": null, \"A\": \"\"}", 0,
                 "A=\"\xc3\xbc\\n\"\nB=3.10\nC=true\nunset D\nA=\n");
    expect_error("json", "{\n\"A\": 1,\n\"B\": [\"hunter2\"]}", 0, "m.env:3: the value of B is an");
    expect_error("json", "{\"A\": \"hunter2\\q\"}", 0, "bad escape");
    expect_error("json", "{\"A\": hunter2}", 0, "needs double quotes");
    expect_error("json", "{\"A=hunter2\": 1}", 0, "can't have =");
    expect_error("json", "{\"A\": 1", 0, "expected , or }");

    static const char entries[] = "A=x\r\ny\0B=\0";
    expect_rules("env0", entries, sizeof entries - 1, "A=\"x\\x0d\\ny\"\nB=\n");
    expect_error("map", entries, sizeof entries - 1, "--format env0");
    expect_error("env0", "A=1\nB=2\n", 0, "env -0");
}

static void add_random_text(uint64_t *seed, struct buffer *text)
{
    static const char *const parts[] = {
        "a",  "B_1", " ",   "\t",     "\n",       "\r",   "#",     "'",        "\"",          "\\",
        "$$", "$A",  "$$'", "${B:-}", "export",   "[",    "]",     ";",        ":",           "+",
        ",",  "*",   "-",   "\x1a",   "\xc2\xa0", "\xff", "\\x41", "\xc3\xa9", "\xe2\x80\x9c"};
    buffer_truncate(text, 0);
    for (uint32_t count = pick(seed, 5); count > 0; count--)
        buffer_add_text(text, PICK(seed, parts));
}

static struct map *random_map(uint64_t *seed)
{
    static const enum map_kind kinds[] = {MAP_SET,     MAP_SET,    MAP_DEFAULT, MAP_UNSET,
                                          MAP_PREPEND, MAP_APPEND, MAP_TEMPLATE};
    static const char *const scopes[] = {"all", "rank=1-", "host=n[1-2] role=a,b"};
    struct map *map = map_create();
    struct map_reader *reader = map_reader_create(map, NULL);
    struct buffer name = {0};
    struct buffer value = {0};
    struct error error;
    while (map_rule_count(map) < 10) {
        add_random_text(seed, &name);
        add_random_text(seed, &value);
        enum map_kind kind = PICK(seed, kinds);
        if (pick(seed, 4) == 0)
            assert_int_equal(map_reader_word(reader, "on", PICK(seed, scopes), &error), 0);
        if (pick(seed, 4) == 0)
            assert_int_equal(map_reader_word(reader, "separator", buffer_text(&name), &error), 0);
        if (name.size > 0)
            assert_int_equal(map_reader_add(reader, kind, name.data,
                                            kind == MAP_UNSET ? NULL : value.data, &error),
                             0);
    }
    buffer_release(&name);
    buffer_release(&value);
    map_reader_destroy(reader);
    return map;
}

static void assert_same_rule(const struct map_rule *a, const struct map_rule *b)
{
    assert_int_equal(a->kind, b->kind);
    assert_string_equal(a->name, b->name);
    assert_string_equal(a->value, b->value);
    assert_string_equal(a->separator, b->separator);
    assert_string_equal(a->scope ? a->scope->text : "", b->scope ? b->scope->text : "");
}

static void text_reads_back_as_the_same_rules(void **state)
{
    for (uint64_t seed = 1, round = 0; round < 2000; round++) {
        struct map *map = random_map(&seed);
        char *text = text_of(map);
        struct read_result again = read_bytes("map", text, strlen(text));
        if (!again.map)
            fail_msg("%s\nin:\n%s", again.error.text, text);
        again.map = sent(again.map);
        assert_null(strstr(buffer_text(&again.warnings), "the value of"));
        assert_int_equal(map_rule_count(again.map), map_rule_count(map));
        for (size_t i = 0; i < map_rule_count(map); i++)
            assert_same_rule(map_rule_at(map, i), map_rule_at(again.map, i));
        char *second = text_of(again.map);
        assert_string_equal(second, text);
        free(second);
        free(text);
        release_result(&again);
        map_destroy(map);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_read_as_their_authors_meant),
        cmocka_unit_test(any_rule_is_a_line),
        cmocka_unit_test(utf16_is_read_in_both_orders),
        cmocka_unit_test(errors_give_line_and_cause_but_no_value),
        cmocka_unit_test(likely_mistakes_draw_warnings),
        cmocka_unit_test(other_formats),
        cmocka_unit_test(text_reads_back_as_the_same_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

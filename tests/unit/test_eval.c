/* What each rule does to a rank's environment. */
#include <fnmatch.h>
#include <stdio.h>

#include "proto/map/globs.h"
#include "tests/unit/map_testing.h"

static char *const node_environment[] = {"PATH=/bin",        "OLD=old",
                                         "EMPTY=",           "HOLES=:a::b:",
                                         "PMIX_RANK=3",      "RANKENV_TICKET=t",
                                         "RANKENV_PORT=1",   "RANKENV_ROLE=stale",
                                         "RANKENV_SIZE_x=9", NULL};

/* Rank 3 of 8, the second of two on its node, and the second of the second program's six. */
static struct facts full_facts(void)
{
    static const uint32_t app_sizes[] = {2, 6};
    return (struct facts){.launcher = "test",
                          .host = "gpu02.example.org",
                          .host_names = "ib-two 10.0.0.2 fd00::2 ",
                          .rank = 3,
                          .size = 8,
                          .local_rank = 1,
                          .local_size = 2,
                          .app = 1,
                          .root_host = "gpu01",
                          .root_addr = "10.0.0.1",
                          .interface = "ib0",
                          .port = 4242,
                          .node_rank = 1,
                          .nodes = 4,
                          .cross_rank = 0,
                          .cross_size = 3,
                          .app_sizes = app_sizes,
                          .app_count = COUNT_OF(app_sizes)};
}

static struct facts rank_alone(void)
{
    struct facts facts = FACTS_NONE;
    facts.launcher = "pdsh";
    facts.rank = 3;
    return facts;
}

/* `expected` is NULL for unset, or "!" and part of an error. */
static void expect_variable(const char *text, const struct facts *facts, const char *name,
                            const char *expected)
{
    struct map *map = sent(parsed(text));
    struct env *before = env_create(node_environment);
    struct error error;
    struct env *after = map_eval(map, facts, before, NULL, &error);
    map_destroy(map);
    const char *value = after ? env_get(after, name) : error.text;
    bool right;
    if (!expected)
        right = !value;
    else if (*expected == '!')
        right = !after && strstr(value, expected + 1);
    else
        right = after && value && strcmp(value, expected) == 0;
    if (!right)
        fail_msg("%.300s\ngave %s = %.300s, not %s", text, name, value ? value : "(unset)",
                 expected ? expected : "(unset)");
    env_destroy(after);
    env_destroy(before);
}

#define EXPECT_ALL(cases, given)                                                                   \
    for (size_t i = 0; i < COUNT_OF(cases); i++) {                                                 \
        struct facts facts = given;                                                                \
        expect_variable((cases)[i][0], &facts, (cases)[i][1], (cases)[i][2]);                      \
    }

static void rules_apply_in_order(void **state)
{
    static const char *const cases[][3] = {
        {"A=1\nA=2", "A", "2"},
        {"A=1", "OLD", "old"},
        {"default OLD=new", "OLD", "old"},
        {"default EMPTY=new", "EMPTY", ""},
        {"unset O*\ndefault OLD=new\ndefault OLD=newer", "OLD", "new"},
        {"A=1\nunset [A-C]", "A", NULL},
        {"unset *", "RANKENV_TICKET", "t"},
        {"unset RANKENV_RANK", "RANKENV_RANK", "3"},
        {"prepend PATH=/a\nappend PATH=/z\nprepend PATH=/b", "PATH", "/b:/a:/bin:/z"},
        {"prepend A=/a", "A", "/a"},
        {"append EMPTY=:/a::/b:", "EMPTY", "/a:/b"},
        {"append HOLES=c", "HOLES", "a:b:c"},
        {"append A=:", "A", NULL},
        {"append OLD=a\nseparator ', '\nappend OLD=b\nprepend OLD=c", "OLD", "c, old:a, b"},
        {"separator ''\nappend OLD=er", "OLD", "older"},
        {"prepend PATH=/a\nunset P*\nappend PATH=/z", "PATH", "/z"},
        {"default OLD=new\nclean", "OLD", "new"},
        {"clean", "OLD", NULL},
        {"clean", "PATH", "/bin"},
        {"clean", "PMIX_RANK", "3"},
        {"clean\n[rank=0]\nkeep O*", "OLD", "old"},
        {"[rank=0]\nclean", "OLD", "old"},
    };
    EXPECT_ALL(cases, full_facts());
}

static void a_name_is_looked_up_in_rules_then_the_rank_then_the_shell(void **state)
{
    static const char *const cases[][3] = {
        {"OLD=new\nA=$OLD", "A", "new"},
        {"A=$OLD\nOLD=new", "A", "old"},
        {"clean\nA=$OLD", "A", "old"},
        {"[rank=0]\nOLD=new\n[all]\nA=$OLD", "A", "old"},
        {"prepend OLD=a\nA=$OLD\nappend OLD=b\nA=$A/$OLD", "A", "a:old/a:old:b"},
        {"A=$ONLY_HEAD", "A", "head"},
        {"A=$ONLY_HEAD", "ONLY_HEAD", NULL},
        {"A=$HOSTNAME", "A", "!A reads HOSTNAME, which is not set"},
        {"unset OLD\nA=${OLD-gone}", "A", "gone"},
        {"unset ONLY_*\nA=${ONLY_HEAD-gone}", "A", "gone"},
        {"default OLD=$NO", "OLD", "old"},
        {"A=${NO:?set it}", "A", "!m.env:1: A needs NO, which has no value: set it"},
        {"DB_PASS=ab$cd", "DB_PASS",
         "!single quotes to keep a $, as in DB_PASS='...', or write ${cd:-}"},
        {"DB_PASS=ab$hunter2", "DB_PASS", "!DB_PASS reads a variable that is not set"},
        {"OLD=new\ntemplates original\ntemplate A=$OLD${ONLY_HEAD:-}", "A", "old"},
    };
    EXPECT_ALL(cases, full_facts());
}

static void a_list_that_was_unset_has_no_empty_element(void **state)
{
    static const char *const cases[][3] = {
        {"L=/a:$L", "L", "/a"},
        {"L=$L:/a", "L", "/a"},
        {"L=/a:${L:-}:/b", "L", "/a:/b"},
        {"L=$L,a", "L", "a"},
        {"L=/a${L:+:$L}", "L", "/a"},
        {"EMPTY=/a:$EMPTY", "EMPTY", "/a"},
        {"L=/a:$EMPTY", "L", "/a:"},
        {"L=/a::$L", "L", "/a:"},
        {"L+=:/a", "L", "/a"},
        {"template L=/a:$L", "L", "/a"},
    };
    EXPECT_ALL(cases, full_facts());
}

static void templates_expand(void **state)
{
    static const char *const cases[][3] = {
        {"template A=$OLD.${OLD}x$$OLD}", "A", "old.oldx$OLD}"},
        {"OLD=new\nclean\ntemplate A=$OLD", "A", "new"},
        {"template A=${NO:-a}${EMPTY:-b}${OLD:-$NO${NO:-c}}${NO:-${NO:-$OLD}}$EMPTY", "A",
         "aboldold"},
        {"\ntemplate A=$NO", "A", "!m.env:2: template A reads NO, which is not set"},
        {"template A=$RANKENV_RNAK", "A", "!did you mean RANKENV_RANK?"},
        {"template A=$LOCAL_RANK", "A", "!did you mean RANKENV_LOCAL_RANK?"},
        {"template DB_PASS=ab$cd", "DB_PASS", "!template DB_PASS reads a variable that is not set"},
        {"template A=ab$cd\nsecret A", "A", "!template A reads a variable that is not set"},
        {"[rank=0]\ntemplate A=$NO", "A", NULL},
        {"template A=$RANKENV_ROOT_HOST:$RANKENV_PORT/$RANKENV_NODE_RANK/$RANKENV_NODES", "A",
         "gpu01:4242/1/4"},
        {"template A=$RANKENV_ROOT_ADDR/$RANKENV_INTERFACE", "A", "10.0.0.1/ib0"},
        {"template A=$RANKENV_CROSS_RANK/$RANKENV_CROSS_SIZE", "A", "0/3"},
    };
    EXPECT_ALL(cases, full_facts());
}

static void an_endpoint_has_brackets_only_around_an_ipv6_address(void **state)
{
    struct facts facts = full_facts();
    expect_variable("template A=$RANKENV_ROOT_ENDPOINT", &facts, "A", "10.0.0.1:4242");
    facts.root_addr = "fd00::1";
    expect_variable("template A=$RANKENV_ROOT_ENDPOINT", &facts, "A", "[fd00::1]:4242");
    facts.root_addr = NULL;
    expect_variable("template A=$RANKENV_ROOT_ENDPOINT", &facts, "A",
                    "!needs RANKENV_ROOT_ENDPOINT");
}

static void scopes_and_roles(void **state)
{
    static const char *const cases[][3] = {
        {"[rank=0-1,3 local-rank=1- app=1 host=gpu[01-04]]\nA=1", "A", "1"},
        {"[rank=3 local-rank=0]\nA=1", "A", NULL},
        {"[host=gpu2]\nA=1", "A", NULL},
        {"[host=ib-two host=10.0.0.[1-2]]\nA=1", "A", "1"},
        {"[host=ib,two,10,10.0.0.20]\nA=1", "A", NULL},
        {"[role=server,worker]\nA=1\nrole worker=2-", "A", "1"},
        {"[role=stale]\nA=1", "A", NULL},
        {"role a=0-\nrole b=3", "RANKENV_ROLE", "b"},
        {"role a=3\nrole a=4", "RANKENV_ROLE", NULL},
        {"role w=app:1\nrole s=2,7-\ntemplate A=$RANKENV_ROLE_RANK/$RANKENV_SIZE_w/$RANKENV_SIZE_s",
         "A", "0/4/2"},
        {"role a-b=9-\ntemplate A=${RANKENV_SIZE_a-b}", "A", "0"},
        {"role a=0\ntemplate A=$RANKENV_ROLE", "A", "!this rank has no role"},
        {"role worker=0\ntemplate A=$RANKENV_SIZE_workers", "A", "!did you mean worker?"},
    };
    EXPECT_ALL(cases, full_facts());
}

static void facts_are_never_stale_or_guessed(void **state)
{
    static const char *const cases[][3] = {
        {"", "RANKENV_RANK", "3"},
        {"", "RANKENV_SIZE", NULL},
        {"", "RANKENV_PORT", NULL},
        {"", "RANKENV_ROLE", NULL},
        {"", "RANKENV_SIZE_x", NULL},
        {"template A=$RANKENV_PORT", "A", "!needs RANKENV_PORT, which pdsh doesn't give"},
        {"template A=${RANKENV_APP:-0}", "A", "0"},
        {"[local-rank=0]\nA=1", "A", "!m.env:1: the scope local-rank=0 needs RANKENV_LOCAL_RANK"},
        {"[local-rank=0 rank=0]\nA=1", "A", NULL},
        {"role w=app:1\n[role=w]\nA=1", "A", "!needs RANKENV_APP"},
        {"role w=1-\ntemplate A=$RANKENV_ROLE_RANK", "A", "2"},
        {"role w=1-\ntemplate A=$RANKENV_SIZE_w", "A", "!needs RANKENV_SIZE,"},
    };
    EXPECT_ALL(cases, rank_alone());
    struct facts facts = full_facts();
    expect_variable("", &facts, "RANKENV_PORT", NULL);
}

static void an_inner_map_keeps_the_outer_roles_unless_it_has_its_own(void **state)
{
    struct facts facts = full_facts();
    facts.follows_outer_map = true;
    expect_variable("[role=stale]\ntemplate A=$RANKENV_SIZE_x", &facts, "A", "9");
    expect_variable("", &facts, "RANKENV_PORT", "1");
    expect_variable("role other=0", &facts, "RANKENV_ROLE", NULL);
}

static void results_over_the_limit_are_refused(void **state)
{
    struct facts facts = full_facts();
    struct buffer text = {0};
    buffer_format(&text, "append A=%070000d\nappend A=%070000d", 0, 0);
    expect_variable(text.data, &facts, "A",
                    "!m.env:2: A takes 140004 bytes, over Linux's limit of 128 KiB");
    buffer_truncate(&text, 0);
    buffer_add_text(&text, "template A=");
    for (int i = 0; i < 8000; i++)
        buffer_add_text(&text, "$RANKENV_HOST");
    expect_variable(text.data, &facts, "A", "!template A expands to over Linux's limit of 128 KiB");
    buffer_release(&text);
}

static void note_change(void *log, const struct map_change *change)
{
    buffer_format(log, "%s=%s%s ", change->name, change->value ? change->value : "-",
                  change->unconditional ? "!" : "");
}

static void a_preview_takes_every_scope_and_passes_over_failures(void **state)
{
    struct map *map = parsed("A=1\nappend A=2\nprepend PATH=/a\ntemplate T=$RANKENV_PORT\n"
                             "unset O*\n[rank=5]\nB=3");
    struct env *before = env_create(node_environment);
    struct buffer log = {0};
    struct error error;
    struct env *after =
        map_eval(map, NULL, before, &(struct map_observer){note_change, NULL, &log}, &error);
    assert_string_equal(buffer_text(&log), "A=1:2! PATH=/a:/bin B=3 OLD=-! ");
    buffer_release(&log);
    env_destroy(after);
    env_destroy(before);
    map_destroy(map);
}

/* In the C locale, fnmatch is the reference for what each glob means. */
static void globs_agree_with_fnmatch(void **state)
{
    static const char *const parts[] = {"a", "b", "*", "*", "?", "[ab]", "[!a]", "[]a-b]", "\\*"};
    for (uint64_t seed = 1, round = 0; round < 2000; round++) {
        char patterns[6][64] = {""};
        struct globs globs = {0};
        for (uint32_t i = 1; i < COUNT_OF(patterns); i++) {
            char *end = patterns[i];
            for (uint32_t count = 1 + pick(&seed, 5); count > 0; count--)
                end = stpcpy(end, PICK(&seed, parts));
            globs_add(&globs, patterns[i], i);
        }
        for (int trial = 0; trial < 10; trial++) {
            char name[8] = "";
            for (uint32_t i = pick(&seed, sizeof name); i-- > 0;)
                name[i] = "aab*]"[pick(&seed, 5)];
            uint32_t last = COUNT_OF(patterns) - 1;
            while (last > 0 && fnmatch(patterns[last], name, 0) != 0)
                last--;
            assert_int_equal(globs_match(&globs, name), last);
        }
        assert_int_equal(globs_release(&globs), 0);
    }
}

enum {
    MODEL_NAMES = 4,
    MODEL_RANKS = 12,
};

/* Writes one random rule, and applies it to `values` in the plainest way. An empty value means
 * unset. */
static void add_modelled_rule(uint64_t *seed, struct buffer *text, char values[][256])
{
    static const char *const globs[] = {"V[01]", "V[!0]", "V2", "V*"};
    uint32_t which = pick(seed, MODEL_NAMES);
    char fresh[] = {(char)('a' + pick(seed, 26)), '\0'};
    enum map_kind kind = MAP_SET + pick(seed, MAP_APPEND);
    if (kind == MAP_UNSET) {
        buffer_format(text, "unset %s\n", globs[which]);
        for (int i = 0; i < MODEL_NAMES; i++)
            if (fnmatch(globs[which], (char[]){'V', (char)('0' + i), '\0'}, 0) == 0)
                *values[i] = '\0';
        return;
    }
    buffer_format(text, "%s V%u=%s\n", map_kind_name(kind), which, fresh);
    char old[128];
    text_copy(old, sizeof old, values[which]);
    if (kind == MAP_SET || !*old)
        snprintf(values[which], 256, "%s", fresh);
    else if (kind != MAP_DEFAULT)
        snprintf(values[which], 256, "%.127s:%.127s", kind == MAP_APPEND ? old : fresh,
                 kind == MAP_APPEND ? fresh : old);
}

static void random_rules_agree_with_a_plain_model(void **state)
{
    struct facts facts = full_facts();
    for (uint64_t seed = 1, round = 0; round < 500; round++) {
        struct buffer text = {0};
        char values[MODEL_NAMES][256] = {""};
        for (int i = 0; i < 12; i++) {
            buffer_add_text(&text, pick(&seed, 2) ? "[all]\n" : "[rank=3]\n");
            add_modelled_rule(&seed, &text, values);
        }
        for (int i = 0; i < MODEL_NAMES; i++)
            expect_variable(text.data, &facts, (char[]){'V', (char)('0' + i), '\0'},
                            *values[i] ? values[i] : NULL);
        buffer_release(&text);
    }
}

static void random_roles_agree_with_counting(void **state)
{
    for (uint64_t seed = 1, round = 0; round < 1000; round++) {
        struct buffer text = {0};
        int owners[MODEL_RANKS] = {0};
        for (int role = 0; role < 4; role++) {
            buffer_format(&text, "\nrole r%d=%s", role, role ? "99" : "0-");
            for (uint32_t count = role ? pick(&seed, 3) : 0; count > 0; count--) {
                uint32_t first = pick(&seed, MODEL_RANKS);
                uint32_t last = first + pick(&seed, 5);
                buffer_format(&text, ",%u-%u", first, last);
                for (; first <= last && first < MODEL_RANKS; first++)
                    owners[first] = role;
            }
        }
        struct facts facts = rank_alone();
        facts.size = MODEL_RANKS;
        facts.rank = (int32_t)pick(&seed, MODEL_RANKS);
        int own = owners[facts.rank];
        int before = 0;
        int size = 0;
        for (int rank = 0; rank < MODEL_RANKS; rank++) {
            size += owners[rank] == own;
            before += owners[rank] == own && rank < facts.rank;
        }
        buffer_format(&text, "\ntemplate A=$RANKENV_ROLE/$RANKENV_ROLE_RANK/$RANKENV_SIZE_r%d",
                      own);
        char expected[64];
        snprintf(expected, sizeof expected, "r%d/%d/%d", own, before, size);
        expect_variable(text.data, &facts, "A", expected);
        buffer_release(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_apply_in_order),
        cmocka_unit_test(templates_expand),
        cmocka_unit_test(a_name_is_looked_up_in_rules_then_the_rank_then_the_shell),
        cmocka_unit_test(a_list_that_was_unset_has_no_empty_element),
        cmocka_unit_test(an_endpoint_has_brackets_only_around_an_ipv6_address),
        cmocka_unit_test(scopes_and_roles),
        cmocka_unit_test(facts_are_never_stale_or_guessed),
        cmocka_unit_test(an_inner_map_keeps_the_outer_roles_unless_it_has_its_own),
        cmocka_unit_test(results_over_the_limit_are_refused),
        cmocka_unit_test(a_preview_takes_every_scope_and_passes_over_failures),
        cmocka_unit_test(globs_agree_with_fnmatch),
        cmocka_unit_test(random_rules_agree_with_a_plain_model),
        cmocka_unit_test(random_roles_agree_with_counting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

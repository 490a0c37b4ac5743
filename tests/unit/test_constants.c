/* Setting a map's constants apart must change no rank's environment. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "proto/map/constants.h"
#include "proto/map/eval.h"
#include "proto/map/undo.h"
#include "proto/util/text.h"

enum {
    MAPS = 2,
    RULES = 40,
    NAMES = 60,
    ROUNDS = 500,
};

static struct map *random_map(unsigned *seed)
{
    static const enum map_kind others[] = {MAP_DEFAULT, MAP_UNSET, MAP_PREPEND, MAP_TEMPLATE};
    struct error error;
    struct map *map = map_create();
    struct map_scope *scope = map_add_scope(map, "rank=1", (struct map_origin){0}, &error);
    for (int i = 0; i < RULES; i++) {
        char name[16];
        char value[32];
        int chance = rand_r(seed) % 200;
        snprintf(name, sizeof name, chance == 0 ? "V%d*" : "V%d", rand_r(seed) % NAMES);
        snprintf(value, sizeof value, "${V%d:-none}%d", rand_r(seed) % NAMES, i);
        struct map_rule rule = {.kind = MAP_SET, .name = name, .value = value};
        if (chance == 0)
            rule.kind = MAP_UNSET;
        else if (chance == 1)
            rule = (struct map_rule){.kind = MAP_CLEAN};
        else if (chance < 40)
            rule.kind = others[chance % COUNT_OF(others)];
        if (rule.kind == MAP_UNSET)
            rule.value = NULL;
        rule.separator = rule.kind == MAP_PREPEND ? ":" : NULL;
        rule.scope = rand_r(seed) % 10 == 0 ? scope : NULL;
        assert_int_equal(map_add(map, &rule, &error), 0);
    }
    return map;
}

/* Leaves the environment after each map in `stages`. */
static struct env *apply_all(const struct map *const *maps, const struct constants *constants,
                             int32_t rank, const struct env *before, struct env *stages[MAPS])
{
    struct error error;
    struct buffer matched = {0};
    struct facts facts = FACTS_NONE;
    facts.rank = rank;
    facts.size = 2;
    for (size_t i = 0; i < MAPS; i++) {
        struct map_application application = {
            maps, MAPS, i, i ? "inner" : "outer", &matched, constants ? constants->rules[i] : NULL};
        stages[i] = map_apply(&application, &facts, i ? stages[i - 1] : before, &error);
        assert_non_null(stages[i]);
    }
    buffer_release(&matched);
    if (constants)
        assert_int_equal(env_merge_base(stages[MAPS - 1], constants->values), 0);
    return stages[MAPS - 1];
}

static size_t count_entries(struct env *env)
{
    size_t count = 0;
    for (char **entry = env_array(env); *entry; entry++)
        count += !text_after(*entry, UNDO_PREFIX);
    return count;
}

static void compare_rank(const struct map *const *maps, const struct constants *constants,
                         int32_t rank, const struct env *before)
{
    struct env *plain_stages[MAPS];
    struct env *quick_stages[MAPS];
    struct env *plain = apply_all(maps, NULL, rank, before, plain_stages);
    struct env *quick = apply_all(maps, constants, rank, before, quick_stages);
    struct env_variable change;
    for (size_t cursor = 0; env_next_change(plain, quick, &cursor, &change);)
        if (!text_after(change.name, UNDO_PREFIX))
            fail_msg("%s differs", change.name);
    assert_int_equal(count_entries(plain), count_entries(quick));
    for (size_t i = MAPS; i-- > 0;) {
        env_destroy(plain_stages[i]);
        env_destroy(quick_stages[i]);
    }
}

static void random_maps_give_the_same_either_way(void **state)
{
    unsigned seed = 1;
    size_t found = 0;
    struct env *before = env_create((char *[]){"V1=a", "V2=b", "V30=c", "V31=", "OTHER=d", NULL});
    for (int round = 0; round < ROUNDS; round++) {
        struct map *outer = random_map(&seed);
        struct map *inner = random_map(&seed);
        const struct map *maps[MAPS] = {outer, inner};
        struct constants constants = {0};
        assert_int_equal(constants_find(&constants, maps, MAPS), 0);
        found += count_entries(constants.values);
        compare_rank(maps, &constants, 0, before);
        compare_rank(maps, &constants, 1, before);
        constants_release(&constants);
        map_destroy(outer);
        map_destroy(inner);
    }
    env_destroy(before);
    assert_true(found > (size_t)10 * ROUNDS);
}

static void a_rank_can_change_a_constant_for_itself_alone(void **state)
{
    struct env *base = env_create((char *[]){"A=base", "B=base", NULL});
    struct env *env = env_create((char *[]){"A=own", "C=own", NULL});
    assert_int_equal(env_merge_base(env, base), 0);
    assert_string_equal(env_get(env, "A"), "base");
    env_set(env, "A", "new");
    env_unset(env, "B");
    struct env *copy = env_copy(env);
    char **entries = env_array(copy);
    assert_string_equal(entries[0], "A=new");
    assert_string_equal(entries[1], "C=own");
    assert_null(entries[2]);
    assert_string_equal(env_get(base, "A"), "base");
    assert_string_equal(env_get(base, "B"), "base");
    env_destroy(copy);
    env_destroy(env);
    env_destroy(base);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_maps_give_the_same_either_way),
        cmocka_unit_test(a_rank_can_change_a_constant_for_itself_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

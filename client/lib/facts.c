#include "client/lib/facts.h"

#include <string.h>

#include "proto/util/text.h"

static int32_t *field_named(struct facts *facts, const char *name)
{
    const struct {
        const char *name;
        int32_t *field;
    } fields[] = {
        {"rank", &facts->rank},
        {"size", &facts->size},
        {"local_rank", &facts->local_rank},
        {"local_size", &facts->local_size},
        {"app", &facts->app},
        {"node_rank", &facts->node_rank},
        {"nodes", &facts->nodes},
        {"cross_rank", &facts->cross_rank},
        {"cross_size", &facts->cross_size},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (strcmp(name, fields[i].name) == 0)
            return fields[i].field;
    return NULL;
}

static int read_fact(const struct rankenv_fact *fact, struct facts *facts, struct buffer *app_sizes,
                     struct error *error)
{
    int32_t *field = field_named(facts, fact->name);
    if (!field && strcmp(fact->name, "app_size") != 0)
        return error_set(error, "there is no fact '%s'; rankenv.h lists them", fact->name);
    if (fact->value < 0 || fact->value > FACTS_MAX_RANKS)
        return error_set(error, "the fact %s is %ld, and not from 0 to %d", fact->name, fact->value,
                         FACTS_MAX_RANKS);
    int32_t value = (int32_t)fact->value;
    if (field)
        *field = value;
    else if (buffer_append(app_sizes, &value, sizeof value) < 0)
        return error_no_memory(error);
    return 0;
}

static int check_below(const char *name, int64_t value, const char *limit_name, int64_t limit,
                       struct error *error)
{
    if (limit == FACT_UNKNOWN || value < limit)
        return 0;
    return error_set(error, "the fact %s is not below %s", name, limit_name);
}

static int check_apps(const struct facts *facts, struct error *error)
{
    int64_t total = 0;
    for (size_t app = 0; app < facts->app_count; app++) {
        if (facts->app >= 0 && total <= facts->rank &&
            facts->rank < total + facts->app_sizes[app] && app != (size_t)facts->app)
            return error_set(error, "by the app sizes, rank %d is in app %zu and not %d",
                             facts->rank, app, facts->app);
        total += facts->app_sizes[app];
    }
    if (facts->app_count && total != facts->size)
        return error_set(error, "the app sizes don't add up to the size");
    return 0;
}

int facts_from_list(const struct rankenv_fact *list, struct facts *facts, struct buffer *storage,
                    struct error *error)
{
    *facts = FACTS_NONE;
    for (; list->name; list++)
        if (read_fact(list, facts, storage, error) < 0)
            return -1;
    facts->app_sizes = (const void *)storage->data;
    facts->app_count = storage->size / sizeof *facts->app_sizes;
    if (facts->rank < 0 || facts->size < 0)
        return error_set(error, "the facts rank and size are required");
    if ((facts->node_rank < 0) != (facts->nodes < 0))
        return error_set(error, "give both of the facts node_rank and nodes, or neither");
    if ((facts->cross_rank < 0) != (facts->cross_size < 0))
        return error_set(error, "give both of the facts cross_rank and cross_size, or neither");
    if (check_below("cross_rank", facts->cross_rank, "cross_size", facts->cross_size, error) < 0)
        return -1;
    if (check_below("rank", facts->rank, "size", facts->size, error) < 0 ||
        check_below("local_rank", facts->local_rank, "local_size", facts->local_size, error) < 0 ||
        check_below("node_rank", facts->node_rank, "nodes", facts->nodes, error) < 0)
        return -1;
    return check_apps(facts, error);
}

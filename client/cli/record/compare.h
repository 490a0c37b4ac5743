/* Finds what differs between the ranks of a record, or between two records. It prints nothing, and
 * exits if memory runs out. */
#pragma once

#include "client/cli/record/reader.h"

/* Ranks that are compared with each other: those of one launch, or of launches that make one job
 * together, as a loop of ssh commands does. */
struct rank_group {
    const struct record *record;
    struct buffer launches; /* of uint32_t, rising */
    size_t rank_count;
};

/* One value of a variable, and the ranks that have it. */
struct variant {
    const struct record *record;
    const char *value;                      /* NULL if it is unset, and a digest if it is secret */
    const struct record_variable *variable; /* of the first of those ranks; may be NULL */
    bool is_template;                       /* `value` is the template of a per-rank rule */
    bool is_rest;        /* it stands for all values past the most that are told apart */
    struct buffer ranks; /* of uint32_t, as places in the record's ranks */
    const char *key;     /* equal for values that mean the same */
};

struct difference {
    const char *name;
    /* Those of the old record first, if there are two. Within a record the commonest is first. */
    struct variant *variants;
    size_t count;
    size_t odd_ranks; /* that don't have the commonest value; 0 if there are two records */
    bool is_list;     /* of paths, with colons between them, and set in every variant */
};

/* The differences of one group, or of a pair of them, with the fewest odd ranks first. */
struct differences {
    struct difference *items;
    size_t count;
    struct arena arena;
};

/* Returns an array of struct rank_group. With `only` at -1 it covers every launch, and otherwise
 * has that one. */
struct buffer compare_find_groups(const struct record *record, int64_t only);
/* Leaves one group, which has every rank. */
void compare_join_groups(struct buffer *groups);
void compare_release_groups(struct buffer *groups);

/* With `all`, these include what is meant to differ. */
struct differences compare_ranks(const struct rank_group *group, bool all);
struct differences compare_runs(const struct rank_group *old, const struct rank_group *new,
                                bool all);
void compare_release(struct differences *differences);

static inline size_t group_launch_count(const struct rank_group *group)
{
    return group->launches.size / sizeof(uint32_t);
}

/* Its place among the record's launches. */
static inline uint32_t group_launch_place(const struct rank_group *group, size_t index)
{
    return ((const uint32_t *)(void *)group->launches.data)[index];
}

static inline const struct record_launch *group_launch_at(const struct rank_group *group,
                                                          size_t index)
{
    return record_launch_at(group->record, group_launch_place(group, index));
}

static inline size_t variant_rank_count(const struct variant *variant)
{
    return variant->ranks.size / sizeof(uint32_t);
}

/* Only a name that some node's or rank's set has can differ within a launch, so only those are
 * looked up for each rank. */
#include "client/cli/record/compare.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/record/path_list.h"
#include "proto/hosts/rank_list.h"
#include "proto/map/varying.h"
#include "proto/record/capture.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_VARIANTS = 4096,
    MIN_JOB_ID_LENGTH = 3, /* a shorter number turns up in values by chance */
};

/* These follow from a node's size, or from how the rank was logged in, and stop no job. */
static const char *const varying_properties[] = {PROPERTY_CPUS, PROPERTY_LIMIT "nproc",
                                                 PROPERTY_LIMIT "rss", PROPERTY_LIMIT "core", NULL};

static const char *const job_id_variables[] = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID"};

/* Groups */

static void add_launch(struct rank_group *group, uint32_t launch)
{
    check_oom_status(buffer_append(&group->launches, &launch, sizeof launch));
    group->rank_count += record_launch_at(group->record, launch)->rank_count;
}

/* Returns the host of a launch that is only one node's part of a job, or NULL. Such a launch has
 * one host, and either no size or a launcher that can reach only one. */
static const char *host_of_part(const struct record *record, const struct record_launch *launch)
{
    if (launch->size && !fact_launcher_runs_one_command(launch->launcher))
        return NULL;
    const struct record_rank *ranks = record_rank_at(record, launch->first_rank);
    const char *host = record_node_of(record, ranks)->host;
    for (size_t i = 1; i < launch->rank_count; i++)
        if (strcmp(record_node_of(record, &ranks[i])->host, host) != 0)
            return NULL;
    return host;
}

/* The group that takes a launcher's next part, unless it has that host already. */
struct open_group {
    size_t index;
    uint32_t version;
    struct table hosts;
};

static size_t find_group_for_part(struct table *open_groups, const struct record_launch *launch,
                                  const char *host, size_t new_index)
{
    struct open_group *open = table_get(open_groups, launch->launcher);
    if (!open) {
        open = xcalloc(1, sizeof *open);
        check_oom_status(table_put(open_groups, launch->launcher, open));
    }
    if (!open->hosts.count || open->version != launch->version || table_get(&open->hosts, host)) {
        table_release(&open->hosts);
        *open = (struct open_group){new_index, launch->version, {0}};
    }
    check_oom_status(table_put(&open->hosts, host, open));
    return open->index;
}

struct buffer compare_find_groups(const struct record *record, int64_t only)
{
    struct buffer groups = {0};
    struct table open_groups = {0};
    for (uint32_t number = 0; number < record_launch_count(record); number++) {
        const struct record_launch *launch = record_launch_at(record, number);
        if (launch->rank_count == 0 || (only >= 0 && number != only))
            continue;
        size_t count = groups.size / sizeof(struct rank_group);
        const char *host = host_of_part(record, launch);
        size_t index = host ? find_group_for_part(&open_groups, launch, host, count) : count;
        if (index == count)
            check_oom_status(buffer_append(&groups, &(struct rank_group){.record = record},
                                           sizeof(struct rank_group)));
        struct rank_group *list = check_oom(groups.data);
        add_launch(&list[index], number);
    }
    struct open_group *open;
    for (size_t cursor = 0; (open = table_next(&open_groups, &cursor));) {
        table_release(&open->hosts);
        free(open);
    }
    table_release(&open_groups);
    return groups;
}

void compare_join_groups(struct buffer *groups)
{
    struct rank_group *list = (void *)groups->data;
    if (!list)
        return;
    for (size_t i = 1; i < groups->size / sizeof *list; i++) {
        check_oom_status(
            buffer_append(&list->launches, list[i].launches.data, list[i].launches.size));
        list->rank_count += list[i].rank_count;
        buffer_release(&list[i].launches);
    }
    buffer_truncate(groups, sizeof *list);
    qsort(list->launches.data, group_launch_count(list), sizeof(uint32_t), rank_list_compare);
}

void compare_release_groups(struct buffer *groups)
{
    struct rank_group *list = (void *)groups->data;
    for (size_t i = 0; i < groups->size / sizeof *list; i++)
        buffer_release(&list[i].launches);
    buffer_release(groups);
}

/* Sorting ranks by their values */

struct comparer {
    bool all;
    bool is_between_runs;
    bool compares_whole_lists; /* of GPUs, since rules have set the one at hand */
    bool digests_differ;       /* the two records have different keys */
    struct varying varying;
    struct buffer scratch;
    struct buffer key;
    struct buffer found; /* of struct difference */
    struct arena arena;
};

struct tally {
    struct buffer variants; /* of struct variant */
    bool lists_gpus;        /* so only whether it has any counts */
    struct table places;    /* each variant's place in those, by key */
};

static size_t variant_count(const struct tally *tally)
{
    return tally->variants.size / sizeof(struct variant);
}

static struct variant *variant_at(const struct tally *tally, size_t place)
{
    return &((struct variant *)(void *)tally->variants.data)[place];
}

static bool names_no_gpu(const char *list)
{
    return !*list || *list == '-' ||
           text_is_one_of(list, (const char *[]){"NoDevFiles", "none", "void", NULL});
}

static const char *make_key(struct comparer *comparer, const struct tally *tally, const char *name,
                            const struct variant *of)
{
    struct buffer *key = &comparer->key;
    buffer_truncate(key, 0);
    if (comparer->is_between_runs && of->variable && of->variable->per_rank && of->variable->scope)
        buffer_format(key, "on %s ", of->variable->scope);
    /* Whether a launcher lists the GPUs at all differs between runs. */
    if (!of->value)
        buffer_add_text(key, tally->lists_gpus && comparer->is_between_runs ? "set" : "unset");
    else if (of->is_template)
        buffer_format(key, "template %s", of->value);
    else if (of->variable->secret)
        buffer_format(key, "secret %s", comparer->digests_differ ? "" : of->value);
    else if (tally->lists_gpus)
        buffer_add_text(key, names_no_gpu(of->value) ? "none" : "set");
    else if (buffer_add_char(key, '=') == 0 && !comparer->all && path_list_is_one(name, of->value))
        path_list_without_repeats(of->value, key);
    else
        buffer_add_text(key, of->value);
    return xbuffer_text(key);
}

/* Returns the place of the variant that is like `wanted`, which it adds if need be. */
static size_t find_variant(struct comparer *comparer, struct tally *tally, const char *name,
                           struct variant wanted)
{
    const char *key = make_key(comparer, tally, name, &wanted);
    const size_t *known = table_get(&tally->places, key);
    if (known)
        return *known;
    size_t place = variant_count(tally);
    if (place > MAX_VARIANTS)
        return MAX_VARIANTS;
    wanted.is_rest = place == MAX_VARIANTS;
    wanted.key = check_oom(arena_strdup(&comparer->arena, key));
    if (wanted.value)
        wanted.value = check_oom(arena_strdup(&comparer->arena, wanted.value));
    size_t *stored = check_oom(arena_alloc(&comparer->arena, sizeof *stored));
    *stored = place;
    check_oom_status(table_put(&tally->places, wanted.key, stored));
    check_oom_status(buffer_append(&tally->variants, &wanted, sizeof wanted));
    return place;
}

/* Returns false for a rank that has no part in the comparison of this name. */
static bool describe_rank(const struct comparer *comparer, const char *name,
                          struct variant *variant)
{
    const struct record_variable *variable = variant->variable;
    if (!variant->value && text_after(name, PROPERTY_PREFIX))
        return false;
    if (comparer->all || !variable || !variable->per_rank)
        return true;
    if (variable->template_text) {
        variant->value = variable->template_text;
        variant->is_template = true;
    }
    return comparer->is_between_runs;
}

static int compare_by_commonness(const void *left, const void *right)
{
    const struct variant *first = left;
    const struct variant *second = right;
    if (first->is_rest != second->is_rest)
        return first->is_rest ? 1 : -1;
    if (first->ranks.size != second->ranks.size)
        return first->ranks.size > second->ranks.size ? -1 : 1;
    return rank_list_compare(first->ranks.data, second->ranks.data);
}

/* Returns an array of struct variant, with the commonest first. Where the name is known not to
 * vary, only each launch's first rank is looked at. */
static struct buffer tally_ranks(struct comparer *comparer, const struct rank_group *group,
                                 const char *text, bool first_only)
{
    const struct record *record = group->record;
    const struct record_name *name = record_find_name(record, text);
    struct tally tally = {.lists_gpus =
                              !comparer->all && !comparer->compares_whole_lists &&
                              varying_classify(&comparer->varying, text) == VARIES_BY_DEVICE};
    /* Neighbours mostly share one variable, which then needs no key. */
    struct variant last = {0};
    size_t last_place = 0;
    for (size_t i = 0; i < group_launch_count(group); i++) {
        const struct record_launch *launch = group_launch_at(group, i);
        size_t end = launch->first_rank + (first_only ? 1 : launch->rank_count);
        for (uint32_t index = (uint32_t)launch->first_rank; index < end; index++) {
            struct variant variant = {.record = record};
            if (name)
                variant.variable = record_look_up(record, record_rank_at(record, index), name,
                                                  &variant.value, &comparer->scratch);
            if (!describe_rank(comparer, text, &variant))
                continue;
            if (!last.record || variant.variable != last.variable || variant.value != last.value ||
                (variant.value && variant.value == comparer->scratch.data))
                last_place = find_variant(comparer, &tally, text, variant);
            last = variant;
            check_oom_status(
                buffer_append(&variant_at(&tally, last_place)->ranks, &index, sizeof index));
        }
    }
    if (variant_count(&tally) > 1)
        qsort(tally.variants.data, variant_count(&tally), sizeof last, compare_by_commonness);
    table_release(&tally.places);
    return tally.variants;
}

static void release_variants(struct variant *variants, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_release(&variants[i].ranks);
    free(variants);
}

static void drop_variants(struct buffer *variants)
{
    release_variants((void *)variants->data, variants->size / sizeof(struct variant));
}

/* Takes the variants. */
static void add_difference(struct comparer *comparer, const char *name, struct buffer *variants)
{
    struct difference difference = {.name = name,
                                    .variants = (void *)variants->data,
                                    .count = variants->size / sizeof(struct variant)};
    bool has_only_text = true;
    for (size_t i = 0; i < difference.count; i++) {
        const struct variant *variant = &difference.variants[i];
        if (i > 0 && !comparer->is_between_runs)
            difference.odd_ranks += variant_rank_count(variant);
        if (!variant->value || variant->is_template || variant->variable->secret)
            has_only_text = false;
        else
            difference.is_list |= path_list_is_one(name, variant->value);
    }
    difference.is_list &= has_only_text;
    check_oom_status(buffer_append(&comparer->found, &difference, sizeof difference));
}

/* Choosing names */

static void add_names(struct table *names, const struct record *record, uint32_t set_number)
{
    const struct record_set *set = record_set_at(record, set_number);
    for (size_t i = 0; i < set->count; i++) {
        const struct record_name *name = set->entries[i].variable->name;
        check_oom_status(table_put(names, name->text, (void *)name));
    }
}

/* Adds the names in the sets of the group's nodes and ranks. */
static void add_varying_names(struct table *names, const struct rank_group *group)
{
    const struct record *record = group->record;
    struct buffer sets = {0};
    const struct record_rank *last = NULL;
    for (size_t i = 0; i < group_launch_count(group); i++) {
        const struct record_launch *launch = group_launch_at(group, i);
        for (size_t j = 0; j < launch->rank_count; j++) {
            const struct record_rank *rank = record_rank_at(record, launch->first_rank + j);
            if (!last || rank->node != last->node)
                buffer_append(&sets, &record_node_of(record, rank)->set, sizeof(uint32_t));
            if (!last || rank->set != last->set)
                buffer_append(&sets, &rank->set, sizeof(uint32_t));
            last = rank;
        }
    }
    uint32_t *numbers = (void *)xbuffer_text(&sets);
    qsort(numbers, sets.size / sizeof *numbers, sizeof *numbers, rank_list_compare);
    for (size_t i = 0; i < sets.size / sizeof *numbers; i++)
        if (i == 0 || numbers[i] != numbers[i - 1])
            add_names(names, record, numbers[i]);
    buffer_release(&sets);
}

static void add_launch_names(struct table *names, const struct rank_group *group)
{
    for (size_t i = 0; i < group_launch_count(group); i++)
        add_names(names, group->record, group_launch_at(group, i)->set);
}

/* A launcher's variable still counts between runs if a rule has set it; see is_from_rules. */
static bool is_meant_to_differ(struct comparer *comparer, const char *name)
{
    if (comparer->all)
        return false;
    if (text_is_one_of(name, varying_properties))
        return true;
    enum variation variation = varying_classify(&comparer->varying, name);
    return variation == VARIES_BY_RANK || (comparer->is_between_runs && variation == VARIES_BY_RUN);
}

static int compare_by_oddness(const void *left, const void *right)
{
    const struct difference *first = left;
    const struct difference *second = right;
    if (first->odd_ranks != second->odd_ranks)
        return first->odd_ranks < second->odd_ranks ? -1 : 1;
    if (first->is_list != second->is_list)
        return first->is_list ? 1 : -1;
    return strcmp(first->name, second->name);
}

static struct differences finish_comparison(struct comparer *comparer)
{
    struct differences differences = {(void *)comparer->found.data,
                                      comparer->found.size / sizeof(struct difference),
                                      comparer->arena};
    if (differences.count > 1)
        qsort(differences.items, differences.count, sizeof(struct difference), compare_by_oddness);
    varying_release(&comparer->varying);
    buffer_release(&comparer->scratch);
    buffer_release(&comparer->key);
    return differences;
}

struct differences compare_ranks(const struct rank_group *group, bool all)
{
    struct comparer comparer = {.all = all};
    struct table names = {0};
    add_varying_names(&names, group);
    if (group_launch_count(group) > 1)
        add_launch_names(&names, group);
    const struct record_name *name;
    for (size_t cursor = 0; (name = table_next(&names, &cursor));) {
        if (is_meant_to_differ(&comparer, name->text))
            continue;
        struct buffer variants = tally_ranks(&comparer, group, name->text, false);
        if (variants.size > sizeof(struct variant))
            add_difference(&comparer, name->text, &variants);
        else
            drop_variants(&variants);
    }
    table_release(&names);
    return finish_comparison(&comparer);
}

/* Two runs */

struct run {
    const struct rank_group *group;
    struct table varying_names;
    const char *job_id; /* NULL if it has none that can be told from chance */
    size_t job_id_length;
};

static struct run open_run(struct comparer *comparer, const struct rank_group *group)
{
    const struct record *record = group->record;
    const struct record_rank *first = record_rank_at(record, group_launch_at(group, 0)->first_rank);
    struct run run = {.group = group};
    add_varying_names(&run.varying_names, group);
    for (size_t i = 0; i < COUNT_OF(job_id_variables) && !run.job_id && !comparer->all; i++) {
        const struct record_name *name = record_find_name(record, job_id_variables[i]);
        const char *id = NULL;
        if (name)
            record_look_up(record, first, name, &id, &comparer->scratch);
        if (id && strspn(id, TEXT_DIGITS) >= MIN_JOB_ID_LENGTH) {
            run.job_id = check_oom(arena_strdup(&comparer->arena, id));
            run.job_id_length = strspn(id, TEXT_DIGITS);
        }
    }
    return run;
}

static bool is_job_id(const struct run *run, const char *digits, size_t length)
{
    return run->job_id && length == run->job_id_length && memcmp(digits, run->job_id, length) == 0;
}

/* Whether two keys are equal, but for each having its own job's id, as in /scratch/4711. */
static bool are_alike(const struct run *runs[2], const char *left, const char *right)
{
    while (*left && *right) {
        size_t left_length = strspn(left, TEXT_DIGITS);
        size_t right_length = strspn(right, TEXT_DIGITS);
        if (!is_job_id(runs[0], left, left_length) || !is_job_id(runs[1], right, right_length)) {
            if (left_length != right_length)
                return false;
            left_length = right_length = left_length ? left_length : 1;
            if (memcmp(left, right, left_length) != 0)
                return false;
        }
        left += left_length;
        right += right_length;
    }
    return *left == *right;
}

/* Whether every variant of one run is like some variant of the other. */
static bool are_all_among(const struct run *ours, const struct buffer *our_variants,
                          const struct run *theirs, const struct buffer *their_variants)
{
    const struct variant *left = (const void *)our_variants->data;
    const struct variant *right = (const void *)their_variants->data;
    for (size_t i = 0; i < our_variants->size / sizeof *left; i++) {
        size_t j = 0;
        while (j < their_variants->size / sizeof *right &&
               !are_alike((const struct run *[]){ours, theirs}, left[i].key, right[j].key))
            j++;
        if (j == their_variants->size / sizeof *right)
            return false;
    }
    return true;
}

static bool is_from_rules(struct comparer *comparer, const struct rank_group *group,
                          const char *text)
{
    const struct record *record = group->record;
    const struct record_name *name = record_find_name(record, text);
    const char *value;
    if (!name)
        return false;
    const struct record_rank *first = record_rank_at(record, group_launch_at(group, 0)->first_rank);
    const struct record_variable *variable =
        record_look_up(record, first, name, &value, &comparer->scratch);
    return value && record_show(variable, text, value).is_from_rule;
}

static void compare_name_between_runs(struct comparer *comparer, const struct run runs[2],
                                      const char *name)
{
    struct buffer variants[2];
    bool is_ruled = is_from_rules(comparer, runs[0].group, name) ||
                    is_from_rules(comparer, runs[1].group, name);
    if (is_meant_to_differ(comparer, name) && !is_ruled)
        return;
    comparer->compares_whole_lists = is_ruled;
    for (int i = 0; i < 2; i++)
        variants[i] =
            tally_ranks(comparer, runs[i].group, name, !table_get(&runs[i].varying_names, name));
    bool is_same = !variants[0].size || !variants[1].size ||
                   (are_all_among(&runs[0], &variants[0], &runs[1], &variants[1]) &&
                    are_all_among(&runs[1], &variants[1], &runs[0], &variants[0]));
    for (int i = 0; i < 2; i++)
        drop_variants(&variants[i]);
    if (is_same)
        return;

    /* Now every rank is needed, to say who had which value. */
    for (int i = 0; i < 2; i++)
        variants[i] = tally_ranks(comparer, runs[i].group, name, false);
    check_oom_status(buffer_append(&variants[0], variants[1].data, variants[1].size));
    buffer_release(&variants[1]);
    add_difference(comparer, name, &variants[0]);
}

struct differences compare_runs(const struct rank_group *old, const struct rank_group *new,
                                bool all)
{
    struct comparer comparer = {.all = all,
                                .is_between_runs = true,
                                .digests_differ = strcmp(old->record->key, new->record->key) != 0};
    struct run runs[2] = {open_run(&comparer, old), open_run(&comparer, new)};
    struct table names = {0};
    const struct record_name *name;
    for (int i = 0; i < 2; i++) {
        add_launch_names(&names, runs[i].group);
        for (size_t cursor = 0; (name = table_next(&runs[i].varying_names, &cursor));)
            check_oom_status(table_put(&names, name->text, (void *)name));
    }
    for (size_t cursor = 0; (name = table_next(&names, &cursor));)
        compare_name_between_runs(&comparer, runs, name->text);
    table_release(&names);
    for (int i = 0; i < 2; i++)
        table_release(&runs[i].varying_names);
    return finish_comparison(&comparer);
}

void compare_release(struct differences *differences)
{
    for (size_t i = 0; i < differences->count; i++)
        release_variants(differences->items[i].variants, differences->items[i].count);
    free(differences->items);
    arena_release(&differences->arena);
}

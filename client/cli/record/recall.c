/* The text reads back as a map file, with all that is no variable in comments. A reproduction
 * leaves out what the next launcher must set afresh, and takes each secret from the shell that uses
 * it. */
#include "client/cli/record/recall.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/report.h"
#include "proto/hosts/hosts.h"
#include "proto/map/template.h"
#include "proto/map/varying.h"
#include "proto/map/writer.h"
#include "proto/record/capture.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* What a clean rule spares, though the rank may not have had it and no launcher needs it. */
static const char *const spared_by_clean[] = {"HOME", "USER", "LOGNAME", "SHELL",           "PATH",
                                              "TZ",   "LANG", "LC_*",    "LD_LIBRARY_PATH", "UCX_*",
                                              "FI_*", "MV2_*"};

struct recalled {
    const struct record_variable *variable;
    const char *value;
};

struct recollection {
    const struct recall *recall;
    struct record record;
    const struct record_rank *rank;
    size_t launches_with_rank;
    struct recalled *items; /* by name */
    size_t count;
};

static const struct record_rank *find_in_launch(const struct recall *recall,
                                                const struct record *record, size_t number)
{
    const struct record_launch *launch = record_launch_at(record, number);
    for (size_t i = 0; i < launch->rank_count; i++) {
        const struct record_rank *rank = record_rank_at(record, launch->first_rank + i);
        if (recall->rank != FACT_UNKNOWN && rank->rank != recall->rank)
            continue;
        const char *host = record_node_of(record, rank)->host;
        if (!recall->host || (hosts_name_is_valid(recall->host) && hosts_match(recall->host, host)))
            return rank;
    }
    return NULL;
}

static int find_rank(struct recollection *found, struct error *error)
{
    const struct recall *recall = found->recall;
    const struct record *record = &found->record;
    int64_t chosen = recall->launch ? record_choose_launch(record, recall->launch, error) : 0;
    if (chosen < 0)
        return -1;
    size_t end = recall->launch ? (size_t)chosen + 1 : record_launch_count(record);
    for (size_t i = (size_t)chosen; i < end; i++) {
        const struct record_rank *rank = find_in_launch(recall, record, i);
        if (rank) {
            found->rank = rank;
            found->launches_with_rank++;
        }
    }
    if (found->rank)
        return 0;
    error_set(error, "%s%s has no rank", recall->launch ? "that launch of " : "", recall->path);
    if (recall->rank != FACT_UNKNOWN)
        error_set(error, "%s %d", error->text, recall->rank);
    if (recall->host)
        error_set(error, "%s on %s", error->text, recall->host);
    if (record->is_cut_off)
        return error_set_hint(error, "it is cut off");
    if (record_rank_at(record, 0)->rank == FACT_UNKNOWN)
        return error_set_hint(error, "its launcher numbers none, so give --host alone");
    return -1;
}

static int compare_by_name(const void *left, const void *right)
{
    return strcmp(((const struct recalled *)left)->variable->name->text,
                  ((const struct recalled *)right)->variable->name->text);
}

static void gather_variables(struct recollection *found)
{
    struct record *record = &found->record;
    struct buffer scratch = {0};
    found->items = xcalloc(record_name_count(record), sizeof *found->items);
    for (size_t i = 0; i < record_name_count(record); i++) {
        const char *value;
        const struct record_variable *variable =
            record_look_up(record, found->rank, record_name_at(record, i), &value, &scratch);
        if (!variable || (!value && !variable->rule))
            continue;
        if (!value && !found->recall->all && strcmp(variable->rule, "clean") == 0)
            continue;
        if (value)
            value = check_oom(arena_strdup(&record->arena, value));
        found->items[found->count++] = (struct recalled){variable, value};
    }
    qsort(found->items, found->count, sizeof *found->items, compare_by_name);
    buffer_release(&scratch);
}

static struct shown_variable show(const struct recalled *item)
{
    return record_show(item->variable, item->variable->name->text, item->value);
}

static void print_property(const char *property, const struct shown_variable *shown)
{
    struct buffer value = {0};
    if (shown->value)
        writer_quote_value(&value, shown->value);
    report_line("# %s: %s", property, shown->secret ? "<secret>" : xbuffer_text(&value));
    buffer_release(&value);
}

static void print_text(const struct recollection *found)
{
    const struct record_rank *rank = found->rank;
    const struct record_launch *launch = record_launch_at(&found->record, rank->launch);
    char number[sizeof " -2147483648"] = "";
    if (rank->rank >= 0)
        snprintf(number, sizeof number, " %d", rank->rank);
    report_line("# rank%s on %s, in launch %u (%s %s)", number,
                record_node_of(&found->record, rank)->host, rank->launch + 1, launch->launcher,
                launch->id);
    if (found->launches_with_rank > 1)
        printf("# %zu launches have such a rank; --launch N picks another\n",
               found->launches_with_rank);
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < found->count; i++) {
            struct shown_variable shown = show(&found->items[i]);
            const char *property = text_after(shown.name, PROPERTY_PREFIX);
            if (pass == 0 && property)
                print_property(property, &shown);
            if (pass == 1 && !property)
                shown_variable_print(&shown);
        }
    }
}

static void print_json(const struct recollection *found)
{
    const struct record_rank *rank = found->rank;
    json_t *variables = check_oom(json_array());
    json_t *process = check_oom(json_object());
    json_t *limits = check_oom(json_object());
    for (size_t i = 0; i < found->count; i++) {
        struct shown_variable shown = show(&found->items[i]);
        const char *limit = text_after(shown.name, PROPERTY_LIMIT);
        if (!text_after(shown.name, PROPERTY_PREFIX))
            json_array_append_new(variables, shown_variable_json(&shown));
        else if (limit)
            report_set_bytes(limits, limit, shown.value);
        else if (text_after(shown.name, PROPERTY_PROGRAM))
            report_set_bytes(process, "program", shown.value);
        else if (!text_after(shown.name, PROPERTY_INHERITED) &&
                 !text_after(shown.name, PROPERTY_PUBLISHERS))
            report_set_bytes(process, shown.name + strlen(PROPERTY_PREFIX), shown.value);
    }
    json_t *object = check_oom(
        json_pack("{sososIso}", "rank", rank->rank < 0 ? json_null() : json_integer(rank->rank),
                  "host", report_string(record_node_of(&found->record, rank)->host), "launch",
                  (json_int_t)rank->launch + 1, "launcher",
                  report_string(record_launch_at(&found->record, rank->launch)->launcher)));
    json_object_update(object, process);
    json_decref(process);
    json_object_set_new(object, "limits", limits);
    json_object_set_new(object, "variables", variables);
    report_print_json(object);
}

/* One that a rule gave must come from the next shell. One that was inherited may be again. */
static int reproduce_secret(const struct shown_variable *shown, struct map *map,
                            struct error *error)
{
    const char *name = shown->name;
    if (!shown->is_from_rule || template_name_length(name, false) != strlen(name)) {
        struct map_rule keep = {.kind = MAP_KEEP, .name = name};
        return glob_is_plain(name) ? map_add(map, &keep, error) : 0;
    }
    char *template = xasprintf("${%s?it is a secret, so export it first}", name);
    int result = map_add(
        map, &(struct map_rule){.kind = MAP_SET, .name = name, .value = template, .expands = true},
        error);
    free(template);
    return result;
}

static int reproduce(const struct recollection *found, struct map *map, struct error *error)
{
    struct varying varying = {0};
    int result = map_add(map, &(struct map_rule){.kind = MAP_CLEAN}, error);
    for (size_t i = 0; result == 0 && i < COUNT_OF(spared_by_clean); i++)
        result =
            map_add(map, &(struct map_rule){.kind = MAP_UNSET, .name = spared_by_clean[i]}, error);
    for (size_t i = 0; result == 0 && i < found->count; i++) {
        struct shown_variable shown = show(&found->items[i]);
        if (!found->items[i].value || text_after(shown.name, PROPERTY_PREFIX))
            continue;
        if (!shown.is_from_rule && varying_classify(&varying, shown.name) != VARIES_NEVER)
            continue;
        struct map_rule rule = {.kind = MAP_SET, .name = shown.name, .value = shown.value};
        result = shown.secret ? reproduce_secret(&shown, map, error) : map_add(map, &rule, error);
    }
    varying_release(&varying);
    return result;
}

int recall_rank(const struct recall *recall, struct error *error)
{
    struct recollection found = {.recall = recall};
    int result = -1;
    if (record_load(&found.record, recall->path, error) < 0 || find_rank(&found, error) < 0)
        goto out;
    gather_variables(&found);
    if (recall->json)
        print_json(&found);
    else
        print_text(&found);
    result = recall->reproduction ? reproduce(&found, recall->reproduction, error) : 0;
out:
    free(found.items);
    record_release(&found.record);
    return result;
}

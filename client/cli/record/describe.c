/* The table has a row for each value: the name, the value, who had it, and where it came from. A
 * list has instead a sentence for each odd value. Every cell is escaped, since it is a node's text.
 */
#include "client/cli/record/describe.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/rank_set.h"
#include "client/cli/record/path_list.h"
#include "client/cli/report.h"
#include "proto/hosts/rank_list.h"
#include "proto/map/writer.h"
#include "proto/record/capture.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

#define BOLD "\033[1m"
#define RED "\033[31m"
#define GREEN "\033[32m"
#define PLAIN "\033[0m"

enum {
    MAX_VALUES_SHOWN = 8,
    MAX_VALUE_LENGTH = 100,  /* a longer one is shown from just before its first difference */
    CONTEXT_LENGTH = 20,     /* how long before */
    MAX_PADDED_WIDTH = 40,   /* a wider cell pushes only its own row along */
    MAX_FOLDED_LENGTH = 200, /* of a list of hosts or ranks */
    DIGEST_LENGTH_SHOWN = 8,
    COLUMN_GAP = 3,
};

enum column {
    NAME,
    VALUE,
    WHO,
    ORIGIN,
    COLUMN_COUNT
};

struct row {
    struct buffer cells[COLUMN_COUNT];
    bool is_sentence; /* in VALUE, and no cell follows it */
    const char *colour;
};

/* The hosts and ranks that have one value. */
struct holders {
    struct buffer hosts;
    struct buffer ranks; /* empty if they have no numbers */
    bool shares_host;    /* with a rank that doesn't have the value */
};

static const struct record_rank *rank_at(const struct variant *variant, size_t index)
{
    return record_rank_at(variant->record, ((const uint32_t *)(void *)variant->ranks.data)[index]);
}

/* `host_sizes` has the number of ranks on each host, or is NULL. */
static struct holders find_holders(const struct variant *variant, const struct table *host_sizes)
{
    struct holders holders = {0};
    struct table hosts = {0};
    size_t count = variant_rank_count(variant);
    uint32_t *numbers = xcalloc(count, sizeof *numbers);
    char **names = xcalloc(count, sizeof *names);
    size_t number_count = 0;
    size_t ranks_on_hosts = 0;
    for (size_t i = 0; i < count; i++) {
        const struct record_rank *rank = rank_at(variant, i);
        char *host = (char *)record_node_of(variant->record, rank)->host;
        if (rank->rank >= 0)
            numbers[number_count++] = (uint32_t)rank->rank;
        if ((i > 0 && rank->node == rank_at(variant, i - 1)->node) || table_get(&hosts, host))
            continue;
        names[hosts.count] = host;
        check_oom_status(table_put(&hosts, host, host));
        if (host_sizes)
            ranks_on_hosts += *(const size_t *)table_get(host_sizes, host);
    }
    holders.shares_host = ranks_on_hosts > count;
    rank_set_fold_hosts(names, hosts.count, &holders.hosts);
    if (number_count)
        check_oom_status(rank_list_fold(numbers, number_count, &holders.ranks));
    table_release(&hosts);
    free(numbers);
    free(names);
    return holders;
}

static void release_holders(struct holders *holders)
{
    buffer_release(&holders->hosts);
    buffer_release(&holders->ranks);
}

/* Text */

struct table_writer {
    const struct description_style *style;
    struct table host_sizes; /* of size_t, by host; empty between two records */
    struct buffer rows;
    struct arena arena;
};

static void count_ranks_by_host(struct table_writer *writer, const struct rank_group *group)
{
    for (size_t i = 0; i < group_launch_count(group); i++) {
        const struct record_launch *launch = group_launch_at(group, i);
        for (size_t j = 0; j < launch->rank_count; j++) {
            const struct record_rank *rank = record_rank_at(group->record, launch->first_rank + j);
            const char *host = record_node_of(group->record, rank)->host;
            size_t *size = table_get(&writer->host_sizes, host);
            if (!size) {
                size = check_oom(arena_alloc(&writer->arena, sizeof *size));
                *size = 0;
                check_oom_status(table_put(&writer->host_sizes, host, size));
            }
            (*size)++;
        }
    }
}

static void add_folded(struct buffer *cell, const struct buffer *folded)
{
    buffer_format(cell, "%.*s%s", MAX_FOLDED_LENGTH, buffer_text(folded),
                  folded->size > MAX_FOLDED_LENGTH ? "..." : "");
}

static size_t count_in_record(const struct difference *difference, const struct record *record)
{
    size_t count = 0;
    for (size_t i = 0; i < difference->count; i++)
        count += difference->variants[i].record == record;
    return count;
}

static void write_who(const struct table_writer *writer, const struct difference *difference,
                      const struct variant *variant, struct buffer *cell)
{
    const struct record *old = writer->style->old;
    if (old) {
        buffer_add_text(cell, variant->record == old ? "old" : "new");
        if (count_in_record(difference, variant->record) == 1)
            return;
        buffer_add_char(cell, ' ');
    }
    struct holders holders = find_holders(variant, old ? NULL : &writer->host_sizes);
    add_folded(cell, &holders.hosts);
    if (holders.ranks.size && (old || holders.shares_host)) {
        buffer_add_text(cell, variant_rank_count(variant) == 1 ? " rank " : " ranks ");
        add_folded(cell, &holders.ranks);
    }
    release_holders(&holders);
}

static void write_name(const char *name, struct buffer *cell)
{
    const char *property = text_after(name, PROPERTY_PREFIX);
    struct error escaped;
    if (!property) {
        writer_quote_name(cell, name);
        return;
    }
    error_set(&escaped, "(%s)", property);
    buffer_add_text(cell, escaped.text);
}

/* `other` is a value to tell this one from, or NULL. */
static void write_text(const char *value, const char *other, bool whole, struct buffer *cell)
{
    size_t length = strlen(value);
    size_t start = 0;
    if (whole || length <= MAX_VALUE_LENGTH) {
        writer_quote_value(cell, value);
        if (length == 0)
            buffer_add_text(cell, "''");
        return;
    }
    while (other && value[start] && value[start] == other[start])
        start++;
    start = start > CONTEXT_LENGTH ? start - CONTEXT_LENGTH : 0;
    char *part = check_oom(strndup(value + start, MAX_VALUE_LENGTH));
    buffer_add_text(cell, start ? "..." : "");
    writer_quote_value(cell, part);
    buffer_add_text(cell, start + MAX_VALUE_LENGTH < length ? "..." : "");
    free(part);
}

static void write_value_row(const struct table_writer *writer, const struct difference *difference,
                            size_t index, struct row *row)
{
    const struct variant *variant = &difference->variants[index];
    struct shown_variable shown = record_show(variant->variable, difference->name, variant->value);
    struct error escaped;
    if (variant->is_rest) {
        buffer_add_text(&row->cells[VALUE], "<other values>");
    } else if (!variant->value) {
        buffer_add_text(&row->cells[VALUE], "<unset>");
    } else if (shown.secret) {
        error_set(&escaped, "<secret %.*s>", DIGEST_LENGTH_SHOWN, variant->value);
        buffer_add_text(&row->cells[VALUE], escaped.text);
    } else {
        write_text(variant->value, difference->variants[index == 0 ? 1 : 0].value,
                   writer->style->all, &row->cells[VALUE]);
    }
    write_who(writer, difference, variant, &row->cells[WHO]);
    bool is_property = text_after(difference->name, PROPERTY_PREFIX);
    if (!variant->is_rest && !is_property && (variant->value || shown.is_from_rule))
        shown_variable_origin(&shown, &row->cells[ORIGIN]);
}

static void write_list_row(const struct table_writer *writer, const struct difference *difference,
                           size_t index, struct row *row)
{
    const struct variant *variant = &difference->variants[index];
    row->is_sentence = true;
    write_who(writer, difference, variant, &row->cells[VALUE]);
    buffer_add_char(&row->cells[VALUE], ' ');
    path_list_describe(difference->variants[0].value, variant->value, &row->cells[VALUE]);
}

static struct row *add_row(struct table_writer *writer)
{
    return memset(check_oom(buffer_extend(&writer->rows, sizeof(struct row))), 0,
                  sizeof(struct row));
}

static void add_rows(struct table_writer *writer, const struct difference *difference)
{
    const struct record *old = writer->style->old;
    size_t first = difference->is_list ? 1 : 0;
    size_t in_record = 0;
    for (size_t i = first; i < difference->count; i++) {
        const struct variant *variant = &difference->variants[i];
        in_record = i > 0 && variant->record == variant[-1].record ? in_record + 1 : 0;
        bool is_left_out = in_record >= MAX_VALUES_SHOWN && !writer->style->all;
        /* Between two runs, a list that is as it was needs no sentence. */
        if ((is_left_out && in_record > MAX_VALUES_SHOWN) ||
            (difference->is_list && difference->count > 2 &&
             strcmp(variant->key, difference->variants[0].key) == 0 && i > first))
            continue;
        struct row *row = add_row(writer);
        if (i == first)
            write_name(difference->name, &row->cells[NAME]);
        if (old)
            row->colour = variant->record == old ? RED : GREEN;
        else
            row->colour = i > 0 ? RED : NULL;
        if (is_left_out) {
            row->is_sentence = true;
            buffer_format(&row->cells[VALUE], "and %zu more; --all lists them",
                          count_in_record(difference, variant->record) - in_record);
        } else if (difference->is_list && !variant->is_rest) {
            write_list_row(writer, difference, i, row);
        } else {
            write_value_row(writer, difference, i, row);
        }
    }
}

static void write_row(const struct row *row, const size_t widths[COLUMN_COUNT], bool colour,
                      struct buffer *out)
{
    size_t padding = 0;
    for (int column = 0; column < COLUMN_COUNT; column++) {
        const struct buffer *cell = &row->cells[column];
        const char *start = column == NAME ? BOLD : row->colour;
        bool is_coloured = colour && start && column != ORIGIN;
        if (cell->size) {
            buffer_format(out, "%*s%s%s%s", (int)padding, "", is_coloured ? start : "",
                          xbuffer_text(cell), is_coloured ? PLAIN : "");
            padding = 0;
        }
        padding += MAX(widths[column], cell->size) - cell->size + COLUMN_GAP;
    }
    buffer_add_char(out, '\n');
}

void describe_as_text(const struct rank_group *group, const struct differences *differences,
                      const struct description_style *style, struct buffer *out)
{
    struct table_writer writer = {.style = style};
    if (differences->count && !style->old)
        count_ranks_by_host(&writer, group);
    for (size_t i = 0; i < differences->count; i++)
        add_rows(&writer, &differences->items[i]);

    struct row *rows = (void *)writer.rows.data;
    size_t count = writer.rows.size / sizeof *rows;
    size_t widths[COLUMN_COUNT] = {0};
    for (size_t i = 0; i < count; i++)
        for (int column = 0; column < (rows[i].is_sentence ? VALUE : COLUMN_COUNT); column++)
            if (rows[i].cells[column].size <= MAX_PADDED_WIDTH)
                widths[column] = MAX(widths[column], rows[i].cells[column].size);
    for (size_t i = 0; i < count; i++) {
        write_row(&rows[i], widths, style->colour, out);
        for (int column = 0; column < COLUMN_COUNT; column++)
            buffer_release(&rows[i].cells[column]);
    }
    buffer_release(&writer.rows);
    table_release(&writer.host_sizes);
    arena_release(&writer.arena);
}

/* JSON */

static json_t *variant_json(const struct difference *difference, const struct variant *variant,
                            const struct record *old)
{
    struct shown_variable shown = record_show(variant->variable, difference->name, variant->value);
    struct holders holders = find_holders(variant, NULL);
    json_t *object = shown_variable_json(&shown);
    static const char *const not_of_values[] = {"name", "name_hex", "map", "assumes"};
    for (size_t i = 0; i < COUNT_OF(not_of_values); i++)
        json_object_del(object, not_of_values[i]);
    report_set_bytes(object, "digest", shown.secret ? variant->value : NULL);
    json_object_set_new(object, "template", json_boolean(variant->is_template));
    json_object_set_new(object, "and_others", json_boolean(variant->is_rest));
    if (old)
        report_set_bytes(object, "record", variant->record == old ? "old" : "new");
    report_set_bytes(object, "hosts", buffer_text(&holders.hosts));
    report_set_bytes(object, "ranks", buffer_text(&holders.ranks));
    json_object_set_new(object, "count", json_integer((json_int_t)variant_rank_count(variant)));
    release_holders(&holders);
    return object;
}

json_t *describe_as_json(const struct difference *difference, const struct record *old)
{
    const char *property = text_after(difference->name, PROPERTY_PREFIX);
    json_t *object = check_oom(json_object());
    json_t *values = check_oom(json_array());
    for (size_t i = 0; i < difference->count; i++)
        json_array_append_new(values, variant_json(difference, &difference->variants[i], old));
    report_set_bytes(object, "name", property ? property : difference->name);
    json_object_set_new(object, "variable", json_boolean(!property));
    json_object_set_new(object, "values", values);
    return object;
}

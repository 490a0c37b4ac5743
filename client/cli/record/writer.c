/* A rank's environment is three sets of variables, each laid over the one before: its launch's, its
 * node's and its own. Every variable and set is written once, before the first line that names it.
 *
 * Most of what tells a rank from its neighbours is a number in some value. The rank's set then says
 * only where that number is, so that many ranks share the set, and each takes one short line. */
#include "client/cli/record/writer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "client/cli/record/format.h"
#include "client/cli/report.h"
#include "proto/record/capture.h"
#include "proto/record/reduce.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"

enum {
    /* A smaller number, such as a device's, recurs on every node, and so is cheapest as a value. */
    MIN_NUMBER_IN_ROW = 1024,
    /* Far longer than a snapshot can be under way. */
    BASE_KEPT_MS = 10 * REDUCE_BASE_LIFETIME_MS,
    NOT_WRITTEN = -1,
};

struct hash_key {
    char text[sizeof "0123456789abcdef"];
};

struct known_variable {
    uint64_t hash;
    struct hash_key key;
    int64_t number; /* in the record, or NOT_WRITTEN */
    Wire__Variable *wire;
    /* For one that only moves a number of its node's value: what is added, and where it starts. */
    const char *plus;
    size_t at;
};

struct variable_list {
    struct known_variable **items; /* in the order of their hashes */
    size_t count;
};

struct known_set {
    size_t number;
    char list[]; /* the variables' numbers, with commas between them */
};

struct known_launch {
    size_t number;
    struct variable_list first; /* of the first rank that reported */
};

struct known_base {
    struct hash_key key;
    size_t node;
    int32_t rank;
    int64_t made_ms;
    struct variable_list variables;
    STAILQ_ENTRY(known_base) link;
};

static struct hash_key key_of(uint64_t hash)
{
    struct hash_key key;
    snprintf(key.text, sizeof key.text, "%" PRIx64, hash);
    return key;
}

static int append_json(const char *text, size_t size, void *out)
{
    return buffer_append(out, text, size);
}

/* Takes the caller's reference. */
static void write_line(struct record_writer *writer, json_t *object)
{
    check_oom_status(
        json_dump_callback(check_oom(object), append_json, &writer->out, JSON_COMPACT));
    check_oom_status(buffer_add_char(&writer->out, '\n'));
    json_decref(object);
}

/* Variables */

static struct known_variable *intern(struct record_writer *writer, uint64_t hash,
                                     const Wire__Variable *wire)
{
    struct hash_key key = key_of(hash);
    struct known_variable *known = table_get(&writer->variables, key.text);
    if (known)
        return known;
    known = check_oom(arena_alloc(&writer->arena, sizeof *known));
    *known = (struct known_variable){.hash = hash, .key = key, .number = NOT_WRITTEN};
    known->wire = check_oom(frame_copy(&wire->base, &writer->arena));
    check_oom_status(table_put(&writer->variables, known->key.text, known));
    return known;
}

static struct known_variable *intern_variable(struct record_writer *writer,
                                              const Wire__Variable *wire)
{
    return intern(writer, capture_hash(wire), wire);
}

static struct known_variable *intern_absence(struct record_writer *writer, const char *name)
{
    Wire__Variable absent = WIRE__VARIABLE__INIT;
    absent.name = (char *)name;
    absent.form = WIRE__FORM__UNSET;
    return intern_variable(writer, &absent);
}

static struct known_variable *intern_shift(struct record_writer *writer, const Wire__Variable *wire,
                                           size_t at, const char *plus)
{
    /* The low bits of a seed would mix with the first letter alone, and so collide. */
    uint64_t hash = table_hash_more(table_hash_more((uint64_t)at << 32, wire->name), plus);
    struct known_variable *known = intern(writer, hash, wire);
    known->plus = plus;
    known->at = at;
    return known;
}

static void set_unless_empty(json_t *object, const char *key, const char *text)
{
    if (*text)
        report_set_bytes(object, key, text);
}

static void describe_value(json_t *object, const Wire__Variable *wire)
{
    if (wire->form == WIRE__FORM__PLAIN || wire->form == WIRE__FORM__UNSET)
        report_set_bytes(object, "value", wire->form == WIRE__FORM__PLAIN ? wire->value : NULL);
    else
        report_set_bytes(object, "digest", wire->form == WIRE__FORM__DIGEST ? wire->value : "");
    set_unless_empty(object, "rule", wire->rule);
    set_unless_empty(object, "file", wire->file);
    if (wire->line)
        json_object_set_new(object, "line", json_integer(wire->line));
    set_unless_empty(object, "scope", wire->scope);
    if (wire->per_rank)
        json_object_set_new(object, "per_rank", json_true());
    set_unless_empty(object, "template", wire->template_text);
}

/* Adds the variable to the list of a set that is being made, and writes it if it is new. */
static void add_to_set(struct record_writer *writer, struct buffer *list,
                       struct known_variable *known)
{
    if (known->number == NOT_WRITTEN) {
        known->number = (int64_t)writer->variable_count++;
        json_t *object = check_oom(json_pack("{sI}", "variable", (json_int_t)known->number));
        report_set_bytes(object, "name", known->wire->name);
        if (known->plus) {
            json_object_set_new(object, "at", json_integer((json_int_t)known->at));
            json_object_set_new(object, "plus", json_string(known->plus));
        } else {
            describe_value(object, known->wire);
        }
        write_line(writer, object);
    }
    buffer_format(list, "%s%" PRId64, list->size ? "," : "", known->number);
}

/* Returns the set's number, and writes it if it is new. It releases the list. */
static size_t finish_set(struct record_writer *writer, struct buffer *list)
{
    struct known_set *set = table_get(&writer->sets, xbuffer_text(list));
    if (!set) {
        set = check_oom(arena_alloc(&writer->arena, sizeof *set + list->size + 1));
        set->number = writer->sets.count;
        memcpy(set->list, buffer_text(list), list->size + 1);
        check_oom_status(table_put(&writer->sets, set->list, set));
        buffer_format(&writer->out, "{\"set\":%zu,\"variables\":[%s]}\n", set->number, set->list);
    }
    buffer_release(list);
    return set->number;
}

/* Lists */

static int compare_by_hash(const void *left, const void *right)
{
    return capture_compare_hashes(*(void *const *)left, *(void *const *)right);
}

static void sort_list(struct variable_list *list)
{
    qsort(list->items, list->count, sizeof(struct known_variable *), compare_by_hash);
}

static bool list_has(const struct variable_list *list, const struct known_variable *known)
{
    return bsearch(&known, list->items, list->count, sizeof(struct known_variable *),
                   compare_by_hash);
}

static bool has_valid_places(const Wire__Snapshot *snapshot, size_t count)
{
    for (size_t i = 0; i < snapshot->n_dropped; i++)
        if (snapshot->dropped[i] >= count ||
            (i > 0 && snapshot->dropped[i] <= snapshot->dropped[i - 1]))
            return false;
    return true;
}

/* Launches and nodes */

static struct variable_list expand_base(struct record_writer *writer,
                                        const Wire__Snapshot *snapshot)
{
    size_t count = writer->expected_count - snapshot->n_dropped + snapshot->n_variables;
    struct variable_list list = {xcalloc(count, sizeof(struct known_variable *)), 0};
    size_t next_dropped = 0;
    for (size_t place = 0; place < writer->expected_count; place++) {
        if (next_dropped < snapshot->n_dropped && snapshot->dropped[next_dropped] == place)
            next_dropped++;
        else
            list.items[list.count++] = writer->expected[place];
    }
    for (size_t i = 0; i < snapshot->n_variables; i++)
        list.items[list.count++] = intern_variable(writer, snapshot->variables[i]);
    sort_list(&list);
    return list;
}

/* Writes the set that turns `lower` into `upper`, and returns its number. */
static size_t write_difference(struct record_writer *writer, const struct variable_list *lower,
                               const struct variable_list *upper)
{
    struct buffer list = {0};
    struct table changed = {0};
    for (size_t i = 0; i < upper->count; i++) {
        struct known_variable *known = upper->items[i];
        if (lower->count && list_has(lower, known))
            continue;
        add_to_set(writer, &list, known);
        check_oom_status(table_put(&changed, known->wire->name, known));
    }
    for (size_t i = 0; i < lower->count; i++) {
        const char *name = lower->items[i]->wire->name;
        if (!list_has(upper, lower->items[i]) && !table_get(&changed, name))
            add_to_set(writer, &list, intern_absence(writer, name));
    }
    table_release(&changed);
    return finish_set(writer, &list);
}

/* The containers of a launch's ranks count as a launch of their own, of no known size. */
static struct known_launch *find_or_write_launch(struct record_writer *writer,
                                                 const Wire__Report *report, bool in_container,
                                                 const struct variable_list *first)
{
    const Wire__Launch *wire = report->launch;
    char key[WIRE_MAX_NAME_LENGTH + sizeof "0 "];
    snprintf(key, sizeof key, "%d %s", in_container, wire->id);
    struct known_launch *launch = table_get(&writer->launches, key);
    if (launch)
        return launch;
    size_t size = first->count * sizeof(struct known_variable *);
    launch = check_oom(arena_alloc(&writer->arena, sizeof *launch));
    launch->number = writer->launches.count;
    launch->first.count = first->count;
    launch->first.items =
        memcpy(check_oom(arena_alloc(&writer->arena, size + 1)), first->items, size);
    check_oom_status(
        table_put(&writer->launches, check_oom(arena_strdup(&writer->arena, key)), launch));

    size_t set = write_difference(writer, &(struct variable_list){0}, first);
    write_line(writer, json_pack("{sIsososIsIsIsI}", "launch", (json_int_t)launch->number, "id",
                                 report_string(wire->id), "launcher",
                                 report_string(in_container ? "container" : wire->launcher), "size",
                                 (json_int_t)(in_container ? 0 : wire->size), "version",
                                 (json_int_t)report->version, "time", (json_int_t)time(NULL), "set",
                                 (json_int_t)set));
    return launch;
}

static void forget_bases(struct record_writer *writer, int64_t made_before_ms)
{
    struct known_base *base;
    while ((base = STAILQ_FIRST(&writer->bases_by_age)) && base->made_ms < made_before_ms) {
        STAILQ_REMOVE_HEAD(&writer->bases_by_age, link);
        table_remove(&writer->bases, base->key.text);
        free(base->variables.items);
        free(base);
    }
}

static void write_base(struct record_writer *writer, const Wire__Report *report,
                       const Wire__Snapshot *snapshot)
{
    struct known_base *base = xcalloc(1, sizeof *base);
    *base = (struct known_base){.key = key_of(snapshot->base_id),
                                .node = writer->node_count++,
                                .rank = snapshot->rank,
                                .made_ms = io_now_ms(),
                                .variables = expand_base(writer, snapshot)};
    forget_bases(writer, base->made_ms - BASE_KEPT_MS);
    STAILQ_INSERT_TAIL(&writer->bases_by_age, base, link);
    check_oom_status(table_put(&writer->bases, base->key.text, base));

    const struct known_launch *launch =
        find_or_write_launch(writer, report, snapshot->in_container, &base->variables);
    size_t set = write_difference(writer, &launch->first, &base->variables);
    write_line(writer, json_pack("{sIsIsosisI}", "node", (json_int_t)base->node, "launch",
                                 (json_int_t)launch->number, "host", report_string(snapshot->host),
                                 "rank", snapshot->rank, "set", (json_int_t)set));
    size_t empty_set = finish_set(writer, &(struct buffer){0});
    buffer_format(&writer->out, "[%zu,%zu,0]\n", base->node, empty_set);
}

/* Ranks */

/* Reads a number as the reader would write it again. Returns its length, or 0. */
static size_t read_number(const char *text, int64_t *number)
{
    size_t length = strspn(text, TEXT_DIGITS);
    if (length > RECORD_MAX_DIGITS || (length > 1 && *text == '0'))
        return 0;
    *number = strtoll(text, NULL, 10);
    return length;
}

/* How one number of a node's value becomes the rank's. */
struct shift {
    size_t at;
    int64_t from;
    int64_t to;
};

static bool find_shift(const Wire__Variable *of_node, const Wire__Variable *own,
                       struct shift *shift)
{
    Wire__Variable renumbered = *own;
    renumbered.value = of_node->value;
    if (own->form != WIRE__FORM__PLAIN || capture_hash(&renumbered) != capture_hash(of_node))
        return false;
    size_t at = 0;
    while (own->value[at] && own->value[at] == of_node->value[at])
        at++;
    while (at > 0 && strchr(TEXT_DIGITS, own->value[at - 1]))
        at--;
    shift->at = at;
    size_t from_length = read_number(of_node->value + at, &shift->from);
    size_t to_length = read_number(own->value + at, &shift->to);
    return from_length && to_length &&
           strcmp(of_node->value + at + from_length, own->value + at + to_length) == 0;
}

/* `of_node` may be NULL. A number that is the rank's alone is appended to `row`. */
static struct known_variable *intern_for_rank(struct record_writer *writer,
                                              const struct known_variable *of_node,
                                              const Wire__Variable *own, int64_t rank_offset,
                                              struct buffer *row)
{
    struct shift shift = {0};
    if (!of_node || !find_shift(of_node->wire, own, &shift))
        return intern_variable(writer, own);
    if (shift.to - shift.from == rank_offset)
        return intern_shift(writer, own, shift.at, "rank");
    if (shift.to < MIN_NUMBER_IN_ROW)
        return intern_variable(writer, own);
    buffer_format(row, ",%" PRId64, shift.to - shift.from);
    return intern_shift(writer, own, shift.at, "row");
}

static void write_rank(struct record_writer *writer, const struct known_base *base,
                       const Wire__Snapshot *snapshot)
{
    struct table dropped = {0};
    struct buffer list = {0};
    struct buffer row = {0};
    int64_t rank_offset = (int64_t)snapshot->rank - base->rank;
    for (size_t i = 0; i < snapshot->n_dropped; i++) {
        struct known_variable *known = base->variables.items[snapshot->dropped[i]];
        check_oom_status(table_put(&dropped, known->wire->name, known));
    }
    for (size_t i = 0; i < snapshot->n_variables; i++) {
        const Wire__Variable *own = snapshot->variables[i];
        const struct known_variable *of_node = table_remove(&dropped, own->name);
        add_to_set(writer, &list, intern_for_rank(writer, of_node, own, rank_offset, &row));
    }
    const struct known_variable *lacking;
    for (size_t cursor = 0; (lacking = table_next(&dropped, &cursor));)
        add_to_set(writer, &list, intern_absence(writer, lacking->wire->name));

    size_t set = finish_set(writer, &list);
    buffer_format(&writer->out, "[%zu,%zu,%" PRId64 "%s]\n", base->node, set, rank_offset,
                  xbuffer_text(&row));
    buffer_release(&row);
    table_release(&dropped);
}

void record_writer_add(struct record_writer *writer, const Wire__Report *report)
{
    for (size_t i = 0; report->launch && i < report->n_snapshots; i++) {
        const Wire__Snapshot *snapshot = report->snapshots[i];
        const struct known_base *base = table_get(&writer->bases, key_of(snapshot->base_id).text);
        /* A report comes twice if its answer was lost. */
        if (snapshot->is_base && !base && has_valid_places(snapshot, writer->expected_count))
            write_base(writer, report, snapshot);
        if (!snapshot->is_base && base && has_valid_places(snapshot, base->variables.count))
            write_rank(writer, base, snapshot);
    }
    xbuffer_text(&writer->out);
}

void record_writer_init(struct record_writer *writer, const char *key_name,
                        const Wire__Snapshot *head, Wire__Recording *recording)
{
    *writer = (struct record_writer){0};
    STAILQ_INIT(&writer->bases_by_age);
    write_line(writer, json_pack("{sisIss}", RECORD_MARK, RECORD_VERSION, "time",
                                 (json_int_t)time(NULL), "key", key_name));

    size_t room = (head ? head->n_variables : 0) + 1;
    struct variable_list list = {
        check_oom(arena_alloc(&writer->arena, room * sizeof(struct known_variable *))), 0};
    for (size_t i = 0; head && i < head->n_variables; i++)
        if (head->variables[i]->form != WIRE__FORM__SECRET)
            list.items[list.count++] = intern_variable(writer, head->variables[i]);
    sort_list(&list);
    writer->expected = list.items;
    writer->expected_count = recording->n_expected = list.count;
    recording->expected = check_oom(arena_alloc(&writer->arena, room * sizeof(uint64_t)));
    for (size_t i = 0; i < list.count; i++)
        recording->expected[i] = list.items[i]->hash;
}

void record_writer_release(struct record_writer *writer)
{
    forget_bases(writer, INT64_MAX);
    buffer_release(&writer->out);
    table_release(&writer->variables);
    table_release(&writer->sets);
    table_release(&writer->launches);
    table_release(&writer->bases);
    arena_release(&writer->arena);
}

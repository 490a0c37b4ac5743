/* A record may have been copied, cut or edited, so every number is checked before it is used.
 * Members and kinds of line that this version doesn't know are passed over.
 *
 * Nearly every line of a large record is a rank's list of integers. Those are read with strtoll,
 * which is twenty times as fast as a JSON parser that allocates each one. */
#include "client/cli/record/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/record/format.h"
#include "proto/map/facts.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

#define BLANKS " \t\r"
#define MAX_NUMBER INT64_C(999999999999999999) /* of RECORD_MAX_DIGITS digits */

enum {
    MAX_FILE_BYTES = 1024 * 1024 * 1024,
    START_BYTES = 64, /* enough to hold the mark */
    ROW_HEAD = 3,     /* the node, the set and the rank */
};

#define COUNT(array, type) ((array).size / sizeof(type))
#define ITEM(array, type, index) (&((type *)(void *)(array).data)[index])

size_t record_launch_count(const struct record *record)
{
    return COUNT(record->launches, struct record_launch);
}

const struct record_launch *record_launch_at(const struct record *record, size_t index)
{
    return ITEM(record->launches, struct record_launch, index);
}

size_t record_rank_count(const struct record *record)
{
    return COUNT(record->ranks, struct record_rank);
}

const struct record_rank *record_rank_at(const struct record *record, size_t index)
{
    return ITEM(record->ranks, struct record_rank, index);
}

const struct record_node *record_node_of(const struct record *record,
                                         const struct record_rank *rank)
{
    return ITEM(record->nodes, struct record_node, rank->node);
}

size_t record_set_count(const struct record *record)
{
    return COUNT(record->sets, struct record_set);
}

const struct record_set *record_set_at(const struct record *record, size_t index)
{
    return ITEM(record->sets, struct record_set, index);
}

size_t record_name_count(const struct record *record)
{
    return record->names_by_text.count;
}

const struct record_name *record_name_at(const struct record *record, size_t index)
{
    return *ITEM(record->names, struct record_name *, index);
}

const struct record_name *record_find_name(const struct record *record, const char *text)
{
    return table_get(&record->names_by_text, text);
}

/* Reading lines */

struct line_reader {
    struct record *record;
    const json_t *object;
    bool is_bad;
};

/* Reads a number from `min` to below `end`. */
static int64_t check_number(struct line_reader *reader, const json_t *number, int64_t min,
                            int64_t end)
{
    int64_t value = json_integer_value(number);
    if (json_is_integer(number) && value >= min && value < end)
        return value;
    reader->is_bad = true;
    return 0;
}

static int64_t read_number(struct line_reader *reader, const char *key, int64_t min, int64_t end)
{
    return check_number(reader, json_object_get(reader->object, key), min, end);
}

static uint32_t read_index(struct line_reader *reader, const char *key, size_t count)
{
    return (uint32_t)read_number(reader, key, 0, (int64_t)count);
}

/* Lines of a kind are numbered in their order, so that one which was lost is noticed. */
static void read_own_number(struct line_reader *reader, const char *key, size_t count)
{
    read_number(reader, key, (int64_t)count, (int64_t)count + 1);
}

static const char *decode_hex(struct line_reader *reader, const char *hex)
{
    size_t length = hex ? strlen(hex) : 0;
    char *text = check_oom(arena_alloc(&reader->record->arena, length / 2 + 1));
    reader->is_bad |= !hex || length % 2 != 0 || strspn(hex, TEXT_DIGITS "abcdef") != length;
    for (size_t i = 0; i < length / 2; i++)
        text[i] = (char)strtol((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    text[length / 2] = '\0';
    return text;
}

/* Undoes report_set_bytes. Returns NULL for no text, and otherwise the record's own copy. */
static const char *read_text(struct line_reader *reader, const char *key)
{
    const json_t *member = json_object_get(reader->object, key);
    if (json_is_string(member))
        return check_oom(arena_strdup(&reader->record->arena, json_string_value(member)));
    if (!member)
        return NULL;
    char hex_key[sizeof "launcher_hex"];
    snprintf(hex_key, sizeof hex_key, "%s_hex", key);
    reader->is_bad |= !json_is_null(member);
    member = json_object_get(reader->object, hex_key);
    return member ? decode_hex(reader, json_string_value(member)) : NULL;
}

static const char *read_needed_text(struct line_reader *reader, const char *key)
{
    const char *text = read_text(reader, key);
    reader->is_bad |= !text || !*text;
    return text ? text : "";
}

static const struct record_name *intern_name(struct record *record, const char *text)
{
    struct record_name *name = table_get(&record->names_by_text, text);
    if (name)
        return name;
    name = check_oom(arena_alloc(&record->arena, sizeof *name + strlen(text) + 1));
    name->number = (uint32_t)record_name_count(record);
    memcpy(name->text, text, strlen(text) + 1);
    check_oom_status(table_put(&record->names_by_text, name->text, name));
    check_oom_status(buffer_append(&record->names, &name, sizeof(struct record_name *)));
    return name;
}

static void read_value(struct line_reader *reader, struct record_variable *variable)
{
    variable->value = read_text(reader, "digest");
    variable->secret = variable->value != NULL;
    if (!variable->secret)
        variable->value = read_text(reader, "value");
    variable->rule = read_text(reader, "rule");
    if (!variable->rule)
        return;
    variable->origin.file = read_text(reader, "file");
    if (json_object_get(reader->object, "line"))
        variable->origin.line = read_index(reader, "line", UINT32_MAX);
    variable->scope = read_text(reader, "scope");
    variable->per_rank = json_is_true(json_object_get(reader->object, "per_rank"));
    variable->template_text = read_text(reader, "template");
}

static void read_variable(struct line_reader *reader)
{
    struct record *record = reader->record;
    struct record_variable *variable = check_oom(arena_alloc(&record->arena, sizeof *variable));
    read_own_number(reader, "variable", COUNT(record->variables, struct record_variable *));
    *variable =
        (struct record_variable){.name = intern_name(record, read_needed_text(reader, "name"))};
    const char *plus = read_text(reader, "plus");
    if (plus) {
        variable->at = read_index(reader, "at", MAP_MAX_VARIABLE_LENGTH);
        variable->shift = strcmp(plus, "row") == 0 ? RECORD_SHIFT_BY_ROW : RECORD_SHIFT_BY_RANK;
        reader->is_bad |= variable->shift == RECORD_SHIFT_BY_RANK && strcmp(plus, "rank") != 0;
    } else {
        read_value(reader, variable);
    }
    check_oom_status(
        buffer_append(&record->variables, &variable, sizeof(struct record_variable *)));
}

static int compare_entries(const void *left, const void *right)
{
    uint32_t first = ((const struct record_entry *)left)->name;
    uint32_t second = ((const struct record_entry *)right)->name;
    return (first > second) - (first < second);
}

static void read_set(struct line_reader *reader)
{
    struct record *record = reader->record;
    const json_t *list = json_object_get(reader->object, "variables");
    int64_t variable_count = (int64_t)COUNT(record->variables, struct record_variable *);
    struct record_set set = {.count = json_array_size(list)};
    read_own_number(reader, "set", record_set_count(record));
    reader->is_bad |= !json_is_array(list);
    set.entries = check_oom(arena_alloc(&record->arena, (set.count + 1) * sizeof *set.entries));
    for (size_t i = 0; i < set.count; i++) {
        int64_t number = check_number(reader, json_array_get(list, i), 0, variable_count);
        if (reader->is_bad)
            return;
        const struct record_variable *variable =
            *ITEM(record->variables, struct record_variable *, number);
        set.entries[i] = (struct record_entry){variable, variable->name->number, set.columns};
        set.columns += variable->shift == RECORD_SHIFT_BY_ROW;
    }
    qsort(set.entries, set.count, sizeof *set.entries, compare_entries);
    check_oom_status(buffer_append(&record->sets, &set, sizeof set));
}

static void read_launch(struct line_reader *reader)
{
    struct record *record = reader->record;
    struct record_launch launch = {0};
    read_own_number(reader, "launch", record_launch_count(record));
    launch.id = read_needed_text(reader, "id");
    launch.launcher = read_needed_text(reader, "launcher");
    launch.size = read_index(reader, "size", FACTS_MAX_RANKS + 1);
    launch.version = read_index(reader, "version", UINT32_MAX);
    launch.set = read_index(reader, "set", record_set_count(record));
    check_oom_status(buffer_append(&record->launches, &launch, sizeof launch));
}

static void read_node(struct line_reader *reader)
{
    struct record *record = reader->record;
    struct record_node node = {0};
    read_own_number(reader, "node", COUNT(record->nodes, struct record_node));
    node.host = read_needed_text(reader, "host");
    node.launch = read_index(reader, "launch", record_launch_count(record));
    node.rank = (int32_t)read_number(reader, "rank", FACT_UNKNOWN, FACTS_MAX_RANKS);
    node.set = read_index(reader, "set", record_set_count(record));
    check_oom_status(buffer_append(&record->nodes, &node, sizeof node));
}

static bool read_object(struct record *record, const char *line, size_t length)
{
    /* A line may also have the members after its own, by which it refers to lines of those kinds.
     */
    static const struct {
        const char *key;
        void (*read)(struct line_reader *reader);
    } kinds[] = {{"variable", read_variable},
                 {"node", read_node},
                 {"launch", read_launch},
                 {"set", read_set}};
    json_t *object = json_loadb(line, length, 0, NULL);
    struct line_reader reader = {record, object, !json_is_object(object)};
    reader.is_bad |= json_object_get(object, RECORD_MARK) != NULL;
    for (size_t i = 0; !reader.is_bad && i < COUNT_OF(kinds); i++) {
        if (json_object_get(object, kinds[i].key)) {
            kinds[i].read(&reader);
            break;
        }
    }
    json_decref(object);
    return !reader.is_bad;
}

/* Reads the integer after the bracket or comma at *next, and moves *next to what follows it. */
static bool read_item(const char **next, int64_t *number)
{
    const char *start = *next + 1 + strspn(*next + 1, BLANKS);
    char *end;
    if (*start != '-' && (*start < '0' || *start > '9'))
        return false;
    *number = strtoll(start, &end, 10);
    *next = end + strspn(end, BLANKS);
    return end > start && *number >= -MAX_NUMBER && *number <= MAX_NUMBER;
}

/* The line ends in a newline, at which the scan stops. */
static bool read_row(struct record *record, const char *next, uint32_t line)
{
    int64_t head[ROW_HEAD];
    size_t first_number = COUNT(record->numbers, int64_t);
    size_t count = 0;
    do {
        int64_t number;
        if (!read_item(&next, &number))
            return false;
        if (count < ROW_HEAD)
            head[count] = number;
        else
            check_oom_status(buffer_append(&record->numbers, &number, sizeof number));
        count++;
    } while (*next == ',');
    if (*next != ']' || next[1 + strspn(next + 1, BLANKS)] != '\n' || count < ROW_HEAD)
        return false;
    if ((uint64_t)head[0] >= COUNT(record->nodes, struct record_node) ||
        (uint64_t)head[1] >= record_set_count(record) ||
        count - ROW_HEAD != record_set_at(record, (size_t)head[1])->columns)
        return false;

    const struct record_node *node = ITEM(record->nodes, struct record_node, head[0]);
    uint32_t size = record_launch_at(record, node->launch)->size;
    int64_t number = node->rank + head[2];
    if (number < FACT_UNKNOWN || number >= (size ? size : FACTS_MAX_RANKS))
        return false;
    struct record_rank rank = {
        node->launch, (int32_t)number,       (uint32_t)head[0], (uint32_t)head[1],
        line,         (uint32_t)first_number};
    check_oom_status(buffer_append(&record->ranks, &rank, sizeof rank));
    return true;
}

static bool starts_like_record(const char *text, size_t size)
{
    static const char mark[] = "\"" RECORD_MARK "\"";
    return memmem(text, size < START_BYTES ? size : START_BYTES, mark, sizeof mark - 1);
}

static int refuse_other_file(const char *path, size_t size, struct error *error)
{
    if (size == 0)
        return error_set(error, "%s is empty; was its disk full?", path);
    error_set(error, "%s is not a record", path);
    return error_set_hint(error, "make one with rankenv --record FILE");
}

static int read_first_line(struct record *record, const char *line, size_t length,
                           struct error *error)
{
    json_t *object = json_loadb(line, length, 0, NULL);
    struct line_reader reader = {record, object, false};
    int64_t version = read_number(&reader, RECORD_MARK, 1, INT64_MAX);
    if (version <= RECORD_VERSION)
        record->key = read_needed_text(&reader, "key");
    json_decref(object);
    if (reader.is_bad)
        return error_set(error, "%s:1: this line of the record is damaged", record->path);
    if (version <= RECORD_VERSION)
        return 0;
    error_set(error, "%s is a record of version %" PRId64 ", and this rankenv reads up to %d",
              record->path, version, RECORD_VERSION);
    return error_set_hint(error, "upgrade it");
}

static int compare_by_rank(const void *left, const void *right)
{
    const struct record_rank *first = left;
    const struct record_rank *second = right;
    if (first->launch != second->launch)
        return first->launch < second->launch ? -1 : 1;
    if (first->rank != second->rank)
        return first->rank < second->rank ? -1 : 1;
    return (first->line > second->line) - (first->line < second->line);
}

/* Of a rank that has reported twice, the later report counts. */
static void order_ranks(struct record *record)
{
    size_t count = record_rank_count(record);
    if (count == 0)
        return;
    struct record_rank *ranks = ITEM(record->ranks, struct record_rank, 0);
    qsort(ranks, count, sizeof *ranks, compare_by_rank);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const struct record_rank *next = i + 1 < count ? &ranks[i + 1] : NULL;
        if (next && next->launch == ranks[i].launch && next->rank == ranks[i].rank &&
            (next->rank >= 0 || next->node == ranks[i].node))
            continue;
        struct record_launch *launch =
            ITEM(record->launches, struct record_launch, ranks[i].launch);
        if (launch->rank_count++ == 0)
            launch->first_rank = kept;
        ranks[kept++] = ranks[i];
    }
    buffer_truncate(&record->ranks, kept * sizeof *ranks);
}

int record_parse(struct record *record, const char *path, const char *text, size_t size,
                 struct error *error)
{
    *record = (struct record){.path = path};
    const char *end = text + size;
    if (!starts_like_record(text, size))
        return refuse_other_file(path, size, error);
    if (memcmp(text, UTF8_BOM, strlen(UTF8_BOM)) == 0)
        text += strlen(UTF8_BOM);

    const char *newline;
    for (uint32_t line = 1; (newline = memchr(text, '\n', (size_t)(end - text))); line++) {
        const char *start = text + strspn(text, BLANKS);
        size_t length = (size_t)(newline - start);
        text = newline + 1;
        if (line == 1) {
            if (read_first_line(record, start, length, error) < 0)
                return -1;
        } else if (length > 0 && !(*start == '[' ? read_row(record, start, line)
                                                 : read_object(record, start, length))) {
            return error_set(error, "%s:%u: this line of the record is damaged", path, line);
        }
    }
    record->is_cut_off = text < end;
    order_ranks(record);
    if (record_rank_count(record) > 0)
        return 0;
    if (record->is_cut_off)
        return error_set(error, "%s is cut off before its first rank; was its disk full?", path);
    return error_set(error, "%s has no rank yet: none has started under --record", path);
}

/* The start is looked at first, so that a large file of another kind is refused at once. */
static int read_file(int fd, struct buffer *text)
{
    char start[START_BYTES];
    ssize_t count = 0;
    while (text->size < START_BYTES && (count = read(fd, start, sizeof start)) > 0)
        check_oom_status(buffer_append(text, start, (size_t)count));
    if (count < 0)
        return -1;
    return starts_like_record(buffer_text(text), text->size) ? io_read_all(fd, text) : 0;
}

int record_load(struct record *record, const char *path, struct error *error)
{
    struct buffer text = {.cap = MAX_FILE_BYTES};
    int result;
    *record = (struct record){.path = path};
    int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read_file(fd, &text) == 0)
        result = record_parse(record, path, buffer_text(&text), text.size, error);
    else if (errno == EFBIG)
        result = error_set(error, "%s is over the limit of 1 GiB for a record", path);
    else
        result = error_set(error, "can't read %s: %m", path);
    if (fd >= 0)
        close(fd);
    buffer_release(&text);
    return result;
}

void record_release(struct record *record)
{
    struct buffer *arrays[] = {&record->names,    &record->variables, &record->sets,
                               &record->launches, &record->nodes,     &record->ranks,
                               &record->numbers};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        buffer_release(arrays[i]);
    table_release(&record->names_by_text);
    arena_release(&record->arena);
}

int64_t record_choose_launch(const struct record *record, const char *text, struct error *error)
{
    size_t count = record_launch_count(record);
    int64_t number = text_number(text, (int64_t)count);
    if (number < 1)
        return error_set(error, "--launch takes a number from 1 to %zu for %s, not '%.40s'", count,
                         record->path, text);
    return number - 1;
}

/* Looking up */

static const struct record_entry *find_entry(const struct record *record, uint32_t set_number,
                                             const struct record_name *name)
{
    const struct record_set *set = record_set_at(record, set_number);
    return bsearch(&(struct record_entry){.name = name->number}, set->entries, set->count,
                   sizeof *set->entries, compare_entries);
}

/* A value that has no number at that place is left as it is. */
static const char *shift_value(const char *value, size_t at, int64_t amount, struct buffer *scratch)
{
    size_t length = strlen(value) > at ? strspn(value + at, TEXT_DIGITS) : 0;
    if (length == 0 || length > RECORD_MAX_DIGITS)
        return value;
    int64_t number = strtoll(value + at, NULL, 10);
    buffer_truncate(scratch, 0);
    buffer_format(scratch, "%.*s%" PRId64 "%s", (int)at, value, number + amount,
                  value + at + length);
    return xbuffer_text(scratch);
}

const struct record_variable *record_look_up(const struct record *record,
                                             const struct record_rank *rank,
                                             const struct record_name *name, const char **value,
                                             struct buffer *scratch)
{
    const struct record_node *node = record_node_of(record, rank);
    const struct record_entry *own = find_entry(record, rank->set, name);
    const struct record_entry *entry = own;
    if (!entry || entry->variable->shift)
        entry = find_entry(record, node->set, name);
    if (!entry)
        entry = find_entry(record, record_launch_at(record, node->launch)->set, name);
    *value = entry ? entry->variable->value : NULL;
    if (*value && own && own->variable->shift) {
        int64_t amount = (int64_t)rank->rank - node->rank;
        if (own->variable->shift == RECORD_SHIFT_BY_ROW)
            amount = *ITEM(record->numbers, int64_t, rank->first_number + own->column);
        *value = shift_value(*value, own->variable->at, amount, scratch);
    }
    return entry ? entry->variable : NULL;
}

struct shown_variable record_show(const struct record_variable *variable, const char *name,
                                  const char *value)
{
    struct shown_variable shown = {.name = name, .value = value, .reason = "inherited"};
    if (!variable)
        return shown;
    shown.secret = variable->secret;
    if (shown.secret)
        shown.value = NULL;
    if (variable->rule) {
        shown.reason = variable->rule;
        shown.is_from_rule = strcmp(variable->rule, "fact") != 0;
        shown.origin = variable->origin;
        shown.scope = variable->scope;
    }
    return shown;
}

/* The words of the language, and what each does. */
#include "proto/map/reader.h"

#include <stdlib.h>
#include <string.h>

#include "proto/map/reading.h"
#include "proto/util/suggest.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

const struct map_word map_words[] = {
    {"set", NULL, "NAME=VALUE", "set it, verbatim; NAME=VALUE alone does the same",
     MAP_TAKES_ASSIGNMENT, MAP_SET},
    {"default", NULL, "NAME=VALUE", "set it unless the rank has it", MAP_TAKES_ASSIGNMENT,
     MAP_DEFAULT},
    {"unset", NULL, "GLOB", "remove it", MAP_TAKES_NAMES, MAP_UNSET},
    {"prepend", NULL, "NAME=VALUE", "put VALUE before the node's own list", MAP_TAKES_ASSIGNMENT,
     MAP_PREPEND},
    {"append", NULL, "NAME=VALUE", "put VALUE after it", MAP_TAKES_ASSIGNMENT, MAP_APPEND},
    {"separator", NULL, "TEXT", "use this for \":\" in the lists after it", MAP_TAKES_TEXT, 0},
    {"forward", "-x", "NAME|GLOB", "copy this shell's value", MAP_TAKES_NAMES, MAP_FORWARD},
    {"except", NULL, "GLOB", "leave this out of forwarded globs", MAP_TAKES_NAMES, MAP_EXCEPT},
    {"template", NULL, "NAME=TEXT", "expand $VAR, ${VAR:-TEXT} and $RANKENV_RANK per rank",
     MAP_TAKES_ASSIGNMENT, MAP_TEMPLATE},
    {"templates", NULL, "original|current", "whether later templates see what earlier rules did",
     MAP_TAKES_TEXT, 0},
    {"fallback", NULL, "NAME=VALUE", "what $NAME means where the rank lacks it",
     MAP_TAKES_ASSIGNMENT, MAP_FALLBACK},
    {"clean", NULL, NULL, "start from only the basics and what MPI needs", MAP_TAKES_NOTHING,
     MAP_CLEAN},
    {"keep", NULL, "GLOB", "spare this from --clean", MAP_TAKES_NAMES, MAP_KEEP},
    {"on", NULL, "SCOPE", "limit later rules: rank= local-rank= host= role= app= all",
     MAP_TAKES_TEXT, 0},
    {"role", NULL, "NAME=RANKS", "name ranks: server=0-1, worker=2-, worker=app:1",
     MAP_TAKES_ASSIGNMENT, MAP_ROLE},
    {"env", NULL, "NAME", "MXNet's spelling of --forward", MAP_TAKES_NAMES, MAP_FORWARD},
    {"env-server", NULL, "NAME:VALUE", "set it for the role server", MAP_TAKES_TEXT, 0},
    {"env-worker", NULL, "NAME:VALUE", "set it for the role worker", MAP_TAKES_TEXT, 0},
    {"secret", NULL, "GLOB", "never show this value", MAP_TAKES_NAMES, MAP_SECRET},
    {"file", "-f", "FILE", "the rules in a map or .env file; - is stdin", MAP_TAKES_TEXT, 0},
    {"source", NULL, "FILE", "run this script here in bash, and carry what it changes",
     MAP_TAKES_TEXT, 0},
    {"format", NULL, "FORMAT", "read later files as map, docker, json or env0", MAP_TAKES_TEXT, 0},
    {"preset", NULL, "NAME", "torch, torchrun, jax, horovod, dmlc, or your own map", MAP_TAKES_TEXT,
     0},
    {0},
};

const struct map_word *map_word_named(const char *name)
{
    for (const struct map_word *word = map_words; word->name; word++)
        if (strcmp(name, word->name) == 0)
            return word;
    return NULL;
}

struct map_reader *map_reader_create(struct map *map, const struct map_reader_options *options)
{
    struct map_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    reader->map = map;
    if (options)
        reader->options = *options;
    reader->place.separator[0] = ':';
    reader->linted = map_rule_count(map);
    return reader;
}

void map_reader_destroy(struct map_reader *reader)
{
    if (!reader)
        return;
    env_destroy(reader->own_head);
    globs_release(&reader->never_forwarded);
    table_release(&reader->decided);
    table_release(&reader->written);
    free(reader);
}

void reader_warn(struct map_reader *reader, const char *format, ...)
{
    if (!reader->options.warn)
        return;
    struct error warning;
    va_list args;
    va_start(args, format);
    error_vset(&warning, format, args);
    va_end(args);
    map_blame(reader->place.origin, &warning);
    reader->options.warn(reader->options.arg, warning.text);
}

int reader_emit(struct map_reader *reader, struct map_rule rule, struct error *error)
{
    rule.scope = reader->place.scope;
    rule.origin = reader->place.origin;
    rule.reads_original = rule.kind == MAP_TEMPLATE && reader->place.reads_original;
    if (map_rule_expands(&rule) && !rule.reads_original && rule.value &&
        reader_capture(reader, rule.value, error) < 0)
        return -1;
    if (map_add(reader->map, &rule, error) < 0)
        return -1;
    if (!map_kind_has_value(rule.kind) || rule.kind == MAP_ROLE)
        return 0;
    char *name = (char *)map_rule_at(reader->map, map_rule_count(reader->map) - 1)->name;
    bool always = (rule.kind == MAP_SET || rule.kind == MAP_TEMPLATE) && !rule.scope;
    if (table_put(&reader->written, name, name) < 0 ||
        ((always || rule.kind == MAP_FALLBACK) && table_put(&reader->decided, name, name) < 0))
        return error_no_memory(error);
    return 0;
}

int reader_add_value(struct map_reader *reader, enum map_kind kind, const char *name,
                     const char *value, bool expands, struct error *error)
{
    struct map_rule rule = {.kind = kind, .name = name, .value = value, .expands = expands};
    if (kind == MAP_PREPEND || kind == MAP_APPEND)
        rule.separator = reader->place.separator;
    return reader_emit(reader, rule, error);
}

int map_reader_add(struct map_reader *reader, enum map_kind kind, const char *name,
                   const char *value, struct error *error)
{
    if (kind == MAP_FORWARD && !value)
        return reader_forward(reader, name ? name : "", error);
    return reader_add_value(reader, kind, name, value, false, error);
}

/* Makes the present scope what both `outer` and `text` allow. */
static int narrow(struct map_reader *reader, struct map_scope *outer, const char *text,
                  struct error *error)
{
    const char *all = text_after(text + textfile_blanks(text), "all");
    if (all && !all[textfile_blanks(all)]) {
        reader->place.scope = outer;
        return 0;
    }
    struct map_scope *scope =
        map_add_inner_scope(reader->map, outer, text, reader->place.origin, error);
    if (!scope)
        return -1;
    reader->place.scope = scope;
    return 0;
}

static int add_split(struct map_reader *reader, enum map_kind kind, const char *text,
                     const char *mark, struct error *error)
{
    char *name = strndup(text, (size_t)(mark - text));
    if (!name)
        return error_no_memory(error);
    int result = map_reader_add(reader, kind, name, mark + 1, error);
    free(name);
    return result;
}

static int set_for_role(struct map_reader *reader, const char *scope, const char *argument,
                        struct error *error)
{
    const char *mark = strpbrk(argument, ":=");
    if (!mark)
        return error_set(error, "env-%s takes NAME:VALUE", text_after(scope, "role="));
    struct map_scope *around = reader->place.scope;
    if (narrow(reader, around, scope, error) < 0)
        return -1;
    int result = add_split(reader, MAP_SET, argument, mark, error);
    reader->place.scope = around;
    return result;
}

static int set_for_servers(struct map_reader *reader, const char *argument, struct error *error)
{
    return set_for_role(reader, "role=server", argument, error);
}

static int set_for_workers(struct map_reader *reader, const char *argument, struct error *error)
{
    return set_for_role(reader, "role=worker", argument, error);
}

static int set_scope(struct map_reader *reader, const char *text, struct error *error)
{
    return narrow(reader, reader->place.outer_scope, text, error);
}

static int set_separator(struct map_reader *reader, const char *text, struct error *error)
{
    if (strlen(text) > MAP_MAX_SEPARATOR_LENGTH)
        return error_set(error, MAP_SEPARATOR_TOO_LONG);
    text_copy(reader->place.separator, sizeof reader->place.separator, text);
    return 0;
}

static int set_templates(struct map_reader *reader, const char *text, struct error *error)
{
    reader->place.reads_original = strcmp(text, "original") == 0;
    if (!reader->place.reads_original && strcmp(text, "current") != 0)
        return error_set(error, "templates takes original or current; did you mean template?");
    return 0;
}

static const struct directive {
    const char *word;
    int (*obey)(struct map_reader *reader, const char *argument, struct error *error);
} directives[] = {
    {"on", set_scope},
    {"separator", set_separator},
    {"env-server", set_for_servers},
    {"env-worker", set_for_workers},
    {"file", reader_include_file},
    {"source", reader_source},
    {"templates", set_templates},
    {"format", reader_set_format},
    {"preset", reader_include_preset},
};

static int refuse_word(const char *name, struct error *error)
{
    struct suggestion nearest = {.typed = name};
    for (const struct map_word *word = map_words; word->name; word++)
        suggest_offer(&nearest, word->name);
    return error_set(error, "unknown rule '%.40s'%s", name, nearest.hint);
}

int map_reader_word(struct map_reader *reader, const char *word, const char *argument,
                    struct error *error)
{
    const struct map_word *known = map_word_named(word);
    if (!known)
        return refuse_word(word, error);
    if (known->syntax == MAP_TAKES_NOTHING)
        return argument ? error_set(error, "%s takes no value", word)
                        : map_reader_add(reader, known->kind, NULL, NULL, error);
    if (!argument)
        return error_set(error, "%s takes %s", word, known->argument);
    for (size_t i = 0; i < COUNT_OF(directives); i++)
        if (strcmp(word, directives[i].word) == 0)
            return directives[i].obey(reader, argument, error);

    const char *equals = strchr(argument, '=');
    if (equals && known->kind == MAP_FORWARD) /* as mpirun's -x does */
        return add_split(reader, MAP_SET, argument, equals, error);
    if (known->syntax == MAP_TAKES_NAMES)
        return map_reader_add(reader, known->kind, argument, NULL, error);
    if (!equals)
        return error_set(error, "%s takes %s, and the = is missing", word, known->argument);
    return add_split(reader, known->kind, argument, equals, error);
}

void map_reader_finish(struct map_reader *reader)
{
    if (reader->options.warn)
        map_lint(reader->map, reader->linted, reader->options.warn, reader->options.arg);
    reader->linted = map_rule_count(reader->map);
}

struct map *map_from_text(const char *file, const void *data, size_t size,
                          const struct map_reader_options *options, struct error *error)
{
    struct map *map = map_create();
    struct map_reader *reader = map ? map_reader_create(map, options) : NULL;
    int result = reader ? map_reader_text(reader, file, data, size, error) : error_no_memory(error);
    if (reader && result == 0)
        map_reader_finish(reader);
    map_reader_destroy(reader);
    if (result == 0)
        return map;
    map_destroy(map);
    return NULL;
}

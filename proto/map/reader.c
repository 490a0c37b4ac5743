/* The words of the language, and what each does. */
#include "proto/map/reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/hosts/ranks.h"
#include "proto/map/map.private.h"
#include "proto/map/reading.h"
#include "proto/map/scope.h"
#include "proto/util/suggest.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

/* Files and presets, which may name others, and scripts. A file starts in the scope that named it,
 * and what it does to scope, separator and format ends with it. */

enum {
    DEEPEST = 16,
    MAX_FILES = 4096,
};

static const struct format {
    const char *name;
    map_parser *parse;
    bool binary;
} formats[] = {
    {"map", parse_mapfile, false},
    {"docker", parse_docker, false},
    {"json", parse_json, false},
    {"env0", parse_env0, true},
};

int reader_set_format(struct map_reader *reader, const char *name, struct error *error)
{
    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(name, formats[i].name) == 0) {
            reader->place.format = &formats[i];
            return 0;
        }
        suggest_offer(&nearest, formats[i].name);
    }
    return error_set(error, "unknown format '%.40s'%s", name,
                     *nearest.hint ? nearest.hint : "; use map, docker, json or env0");
}

static int prepare(const struct format *format, const char *file, const char *data, size_t size,
                   struct buffer *text, struct error *error)
{
    if (format->binary)
        return buffer_append(text, data, size) < 0 ? error_no_memory(error) : 0;
    if (textfile_decode(file, data, size, text, error) == 0)
        return 0;
    if (size > 2 && !data[size - 1] && memchr(data, '=', strlen(data)))
        error_set(error, "%s, or read the output of env -0 with --format env0", error->text);
    return -1;
}

/* `identity` is as in struct map_file. */
static int read_text(struct map_reader *reader, const char *file, const struct buffer *bytes,
                     uint64_t identity, bool is_foreign, struct error *error)
{
    struct place around = reader->place;
    const struct format *format = around.format ? around.format : &formats[0];
    struct buffer text = {0};
    int result = prepare(format, file, buffer_text(bytes), bytes->size, &text, error);
    if (result == 0)
        result = map_identify_file(reader->map, &file, identity, error);
    if (result == 0) {
        reader->place.identity = identity;
        reader->place.is_foreign |= is_foreign;
        reader->place.origin = (struct map_origin){file, 1};
        reader->place.outer_scope = around.scope;
        reader->place.format = NULL;
        reader->place.depth++;
        result = format->parse(reader, text.data, text.size, error);
        if (result < 0 && !reader->blamed)
            map_blame(reader->place.origin, error);
        reader->place = around;
    }
    reader->blamed = result < 0 && around.depth > 0;
    buffer_release(&text);
    return result;
}

int map_reader_text(struct map_reader *reader, const char *file, const void *data, size_t size,
                    struct error *error)
{
    struct buffer borrowed = {.data = (char *)data, .size = size};
    return read_text(reader, file, &borrowed, 0, !reader->options.text_is_own, error);
}

/* A file that the command line names also counts toward the map's key. */
static uint64_t identify(struct map_reader *reader, const char *path)
{
    char real[PATH_MAX];
    struct stat status;
    const struct place *place = &reader->place;
    if (place->depth > 0 || place->in_preset)
        return place->identity;
    if (strcmp(path, "-") == 0 || !realpath(path, real) || stat(real, &status) < 0 ||
        !S_ISREG(status.st_mode))
        return 0;
    uint64_t identity = table_hash_more(table_hash(real), place->scope ? place->scope->text : "");
    reader->map->files_key += identity;
    return identity;
}

static bool is_foreign(const char *path)
{
    struct stat status;
    if ((strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &status) : stat(path, &status)) < 0)
        return true;
    return (status.st_uid != geteuid() && status.st_uid != 0) ||
           (S_ISREG(status.st_mode) && status.st_mode & S_IWOTH);
}

static int include(struct map_reader *reader, const char *path, struct error *error)
{
    if (reader->options.no_files)
        return error_set(error, "this map can't name other files; write their rules into it");
    if (reader->place.depth == DEEPEST)
        return error_set(error, "files are nested over the limit of 16 deep; does %s name itself?",
                         path);
    if (reader->files_read++ >= MAX_FILES)
        return error_set(error, "the map is over the limit of 4,096 files");
    struct buffer bytes = {.cap = MAP_MAX_BYTES};
    int result = textfile_load(path, &bytes, error);
    reader->bytes_read += bytes.size;
    if (result == 0 && reader->bytes_read > MAP_MAX_BYTES)
        result = error_set(error, "%s takes the map's files over the limit of 16 MiB", path);
    const char *name = strcmp(path, "-") == 0 ? "stdin" : path;
    if (result == 0)
        result = read_text(reader, name, &bytes, identify(reader, path), is_foreign(path), error);
    if (result == 0 && bytes.size == 0)
        reader_warn(reader, "%s is empty", name);
    buffer_release(&bytes);
    return result;
}

/* A file that another names is found beside that one. */
static int locate(const struct map_reader *reader, const char *path, char found[PATH_MAX],
                  struct error *error)
{
    const char *parent = reader->place.origin.file;
    if (!*path)
        return error_set(error, "the file's name is empty");
    if (!parent || *path == '/' || strcmp(path, "-") == 0)
        parent = "";
    int folder_length = (int)(text_basename(parent) - parent);
    if (snprintf(found, PATH_MAX, "%.*s%s", folder_length, parent, path) >= PATH_MAX)
        return error_set(error, "the file's name is too long");
    return 0;
}

int reader_include_file(struct map_reader *reader, const char *path, struct error *error)
{
    char found[PATH_MAX];
    return locate(reader, path, found, error) < 0 ? -1 : include(reader, found, error);
}

int reader_source(struct map_reader *reader, const char *path, struct error *error)
{
    char found[PATH_MAX];
    const char *file = found;
    if (!reader->options.run_script || reader->options.no_files)
        return error_set(error, "this map can't run a script; write its rules with rankenv explain "
                                "--source FILE --save MAP, and use those");
    if (reader->place.is_foreign)
        return error_set(error, "only a file that is yours or root's, and not writable by all, "
                                "may run a script; give --source on the command line");
    if (locate(reader, path, found, error) < 0 ||
        map_identify_file(reader->map, &file, identify(reader, found), error) < 0)
        return -1;
    struct place around = reader->place;
    reader->place.origin = (struct map_origin){file, 0};
    text_copy(reader->place.separator, sizeof reader->place.separator, ":");
    size_t count = map_rule_count(reader->map);
    int result = reader_head(reader) ? reader->options.run_script(reader, &reader->options,
                                                                  reader->map, found, error)
                                     : error_no_memory(error);
    if (result == 0 && map_rule_count(reader->map) == count)
        reader_warn(reader, "the script changed nothing; if it skips what this shell has done "
                            "already, use a fresh shell");
    reader->place = around;
    return result;
}

int reader_include_preset(struct map_reader *reader, const char *name, struct error *error)
{
    char path[PATH_MAX];
    if (!reader->options.find_preset)
        return error_set(error, "presets can't be used here; name the file instead");
    if (reader->options.find_preset(name, path, error) < 0)
        return -1;

    /* A preset means the same wherever it is named. */
    struct place around = reader->place;
    reader->place.format = NULL;
    reader->place.reads_original = false;
    reader->place.in_preset = true;
    text_copy(reader->place.separator, sizeof reader->place.separator, ":");
    int result = include(reader, path, error);
    reader->place = around;
    return result;
}

/* Warnings about rules that are valid but can hardly be what was meant. */

enum {
    MAX_ROLES_OFFERED = 16
};

struct lint {
    struct table roles;
    map_warner *warn;
    void *arg;
};

static void report(const struct lint *lint, struct map_origin origin, struct error *warning)
{
    map_blame(origin, warning);
    lint->warn(lint->arg, warning->text);
}

static void check_role(const struct lint *lint, const struct map_scope *scope, const char *name)
{
    if (table_get(&lint->roles, name))
        return;
    struct suggestion nearest = {.typed = name};
    size_t cursor = 0;
    const struct map_rule *role;
    for (int i = 0; i < MAX_ROLES_OFFERED && (role = table_next(&lint->roles, &cursor)); i++)
        suggest_offer(&nearest, role->name);
    struct error warning;
    error_set(&warning, "the map has no role %.80s%s", name, nearest.hint);
    report(lint, scope->origin, &warning);
}

static void check_scope(const struct lint *lint, const struct map_scope *scope)
{
    char *copy = strdup(scope->text);
    char *rest = copy;
    for (char *names; (names = scope_next_list(&rest, "role="));)
        while (names)
            check_role(lint, scope, strsep(&names, ","));
    free(copy);
}

void map_lint(const struct map *map, size_t first_rule, map_warner *warn, void *arg)
{
    struct lint lint = {.warn = warn, .arg = arg};
    for (size_t i = 0; i < map->rule_count; i++)
        if (map->rules[i].kind == MAP_ROLE)
            table_put(&lint.roles, map->rules[i].name, &map->rules[i]);

    size_t scopes_seen = 0;
    for (size_t i = 0; i < map->rule_count; i++) {
        const struct map_rule *rule = &map->rules[i];
        /* A map with no roles at all may get them from an outer map, or be an update. */
        if (rule->scope && rule->scope->number > scopes_seen) {
            scopes_seen = rule->scope->number;
            if (i >= first_rule && lint.roles.count > 0)
                check_scope(&lint, rule->scope);
        }
    }
    table_release(&lint.roles);
}

static bool starts_below(const char *list, int32_t size)
{
    for (struct rank_range range; ranks_next(&list, &range);)
        if (range.first < size)
            return true;
    return false;
}

void map_lint_size(const struct map *map, int32_t size, map_warner *warn, void *arg)
{
    struct lint lint = {.warn = warn, .arg = arg};
    for (size_t i = 0; i < map->scope_count; i++) {
        char *copy = strdup(map->scopes[i]->text);
        char *rest = copy;
        const char *ranks;
        while ((ranks = scope_next_list(&rest, "rank=")) && starts_below(ranks, size))
            ;
        if (ranks) {
            struct error warning;
            error_set(&warning, "the scope rank=%.80s matches no rank of %d", ranks, size);
            report(&lint, map->scopes[i]->origin, &warning);
        }
        free(copy);
    }
}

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

/* Carries out the words of the language, and reads the files, presets and scripts that they
 * name. A file starts in the scope that named it, and what it does to scope, separator and
 * format ends with it. Files nest: the parser of map files calls back to map_reader_word. */
#include "proto/map/reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/hosts/rank_list.h"
#include "proto/map/builder.h"
#include "proto/map/formats.h"
#include "proto/map/map.private.h"
#include "proto/map/scope.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

enum {
    MAX_FILE_DEPTH = 16,
    MAX_FILES = 4096,
    MAX_ROLES_OFFERED = 16, /* as suggestions, so that many roles don't take quadratic time */
};

enum file_format {
    FORMAT_MAP,
    FORMAT_DOCKER,
    FORMAT_JSON,
    FORMAT_ENV0,
};

static const char *const format_names[] = {
    [FORMAT_MAP] = "map",
    [FORMAT_DOCKER] = "docker",
    [FORMAT_JSON] = "json",
    [FORMAT_ENV0] = "env0",
};

/* The file that is being read, or the command line. Like the builder's context, it is saved before
 * another file is read, and restored after it. */
struct file_context {
    struct map_scope *outer_scope; /* around the whole file */
    enum file_format format;       /* of the files that it names */
    int depth;                     /* 0 for the command line */
    uint64_t identity;             /* see struct map_file */
    bool in_preset;
    bool is_foreign; /* is_foreign_file holds for it, or for a file around it */
};

struct map_reader {
    struct builder builder;
    struct map_reader_options options;
    struct file_context file;
    size_t rules_linted;
    size_t files_read;
    size_t bytes_read;
    bool error_has_origin; /* an inner file has put its name and line before the error */
};

struct map_reader *map_reader_create(struct map *map, const struct map_reader_options *options)
{
    struct map_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    if (options)
        reader->options = *options;
    reader->builder = (struct builder){.map = map,
                                       .context.separator = MAP_DEFAULT_SEPARATOR,
                                       .head = reader->options.head,
                                       .unmapped = reader->options.unmapped,
                                       .warn = reader->options.warn,
                                       .arg = reader->options.arg};
    reader->rules_linted = map_rule_count(map);
    return reader;
}

void map_reader_destroy(struct map_reader *reader)
{
    if (!reader)
        return;
    builder_release(&reader->builder);
    free(reader);
}

int map_reader_add(struct map_reader *reader, enum map_kind kind, const char *name,
                   const char *value, struct error *error)
{
    return builder_add(&reader->builder, kind, name, value, error);
}

static int set_format(struct map_reader *reader, const char *name, struct error *error)
{
    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(format_names); i++) {
        if (strcmp(name, format_names[i]) == 0) {
            reader->file.format = (enum file_format)i;
            return 0;
        }
        text_suggest(&nearest, format_names[i]);
    }
    return error_set(error, "unknown format '%.40s'%s", name,
                     *nearest.hint ? nearest.hint : "; use map, docker, json or env0");
}

/* Appends a file's contents to `text`, as UTF-8 with plain line ends unless the format is binary.
 */
static int decode_file(enum file_format format, const char *file, const struct buffer *bytes,
                       struct buffer *text, struct error *error)
{
    const char *data = buffer_text(bytes);
    size_t size = bytes->size;
    if (format == FORMAT_ENV0)
        return buffer_append(text, data, size) < 0 ? error_no_memory(error) : 0;
    if (textfile_decode(file, data, size, text, error) == 0)
        return 0;
    bool looks_like_env0 = size > 2 && !data[size - 1] && memchr(data, '=', strlen(data));
    if (looks_like_env0)
        error_set(error, "%s, or read the output of env -0 with --format env0", error->text);
    return -1;
}

static int handle_word_of_file(void *reader, const char *word, const char *argument,
                               struct error *error)
{
    return map_reader_word(reader, word, argument, error);
}

static int parse_text(struct map_reader *reader, enum file_format format, struct buffer *text,
                      struct error *error)
{
    struct builder *builder = &reader->builder;
    switch (format) {
    case FORMAT_DOCKER:
        return formats_parse_docker(builder, text->data, error);
    case FORMAT_JSON:
        return formats_parse_json(builder, text->data, text->size, error);
    case FORMAT_ENV0:
        return formats_parse_env0(builder, text->data, text->size, error);
    default:
        return mapfile_parse(builder, text->data, text->size, handle_word_of_file, reader, error);
    }
}

/* Adds the rules of a file that has been loaded. `identity` is as in struct map_file. */
static int read_text(struct map_reader *reader, const char *file, const struct buffer *bytes,
                     uint64_t identity, bool is_foreign, struct error *error)
{
    struct builder *builder = &reader->builder;
    struct rule_context saved_context = builder->context;
    struct file_context parent = reader->file;
    struct buffer text = {0};
    int result = -1;
    if (decode_file(parent.format, file, bytes, &text, error) < 0)
        goto out;
    if (map_intern_file(builder->map, &file, identity, error) < 0)
        goto out;

    builder->context.origin = (struct map_origin){file, 1};
    reader->file = (struct file_context){.outer_scope = builder->context.scope,
                                         .format = FORMAT_MAP,
                                         .depth = parent.depth + 1,
                                         .identity = identity,
                                         .in_preset = parent.in_preset,
                                         .is_foreign = parent.is_foreign || is_foreign};
    result = parse_text(reader, parent.format, &text, error);
    if (result < 0 && !reader->error_has_origin)
        map_prefix_origin(builder->context.origin, error);
    builder->context = saved_context;
    reader->file = parent;
out:
    reader->error_has_origin = result < 0 && parent.depth > 0;
    buffer_release(&text);
    return result;
}

int map_reader_text(struct map_reader *reader, const char *file, const void *data, size_t size,
                    struct error *error)
{
    struct buffer borrowed = {.data = (char *)data, .size = size};
    return read_text(reader, file, &borrowed, 0, !reader->options.text_is_own, error);
}

/* Returns the identity of a file that is about to be read; see struct map_file. One that the
 * command line names also counts toward the map's files_key. */
static uint64_t identify_file(struct map_reader *reader, const char *path)
{
    char real[PATH_MAX];
    struct stat status;
    if (reader->file.depth > 0 || reader->file.in_preset)
        return reader->file.identity;
    if (strcmp(path, "-") == 0 || !realpath(path, real))
        return 0;
    if (stat(real, &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    const struct map_scope *scope = reader->builder.context.scope;
    uint64_t identity = table_hash_more(table_hash(real), scope ? scope->text : "");
    reader->builder.map->files_key += identity;
    return identity;
}

/* Whether the file is another user's, or is writable by all. Such a file may run no script. */
static bool is_foreign_file(const char *path)
{
    struct stat status;
    int result = strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &status) : stat(path, &status);
    if (result < 0)
        return true;
    if (status.st_uid != geteuid() && status.st_uid != 0)
        return true;
    return S_ISREG(status.st_mode) && status.st_mode & S_IWOTH;
}

static int load_and_read_file(struct map_reader *reader, const char *path, struct error *error)
{
    if (reader->options.no_files)
        return error_set(error, "this map can't name other files; write their rules into it");
    if (reader->file.depth == MAX_FILE_DEPTH)
        return error_set(error, "files are nested over the limit of 16 deep; does %s name itself?",
                         path);
    if (reader->files_read >= MAX_FILES)
        return error_set(error, "the map is over the limit of 4,096 files");
    reader->files_read++;

    const char *name = strcmp(path, "-") == 0 ? "stdin" : path;
    struct buffer bytes = {.cap = MAP_MAX_BYTES};
    int result = textfile_load(path, &bytes, error);
    reader->bytes_read += bytes.size;
    if (result < 0)
        goto out;
    if (reader->bytes_read > MAP_MAX_BYTES) {
        result = error_set(error, "%s takes the map's files over the limit of 16 MiB", path);
        goto out;
    }
    result =
        read_text(reader, name, &bytes, identify_file(reader, path), is_foreign_file(path), error);
    if (result == 0 && bytes.size == 0)
        builder_warn(&reader->builder, "%s is empty", name);
out:
    buffer_release(&bytes);
    return result;
}

/* A file that another names is found beside that one. */
static int resolve_path(const struct map_reader *reader, const char *path, char found[PATH_MAX],
                        struct error *error)
{
    const char *parent = reader->builder.context.origin.file;
    if (!*path)
        return error_set(error, "the file's name is empty");
    if (!parent || *path == '/' || strcmp(path, "-") == 0)
        parent = "";
    int folder_length = (int)(text_basename(parent) - parent);
    if (snprintf(found, PATH_MAX, "%.*s%s", folder_length, parent, path) >= PATH_MAX)
        return error_set(error, "the file's name is too long");
    return 0;
}

static int include_file(struct map_reader *reader, const char *path, struct error *error)
{
    char found[PATH_MAX];
    if (resolve_path(reader, path, found, error) < 0)
        return -1;
    return load_and_read_file(reader, found, error);
}

static int source_script(struct map_reader *reader, const char *path, struct error *error)
{
    struct builder *builder = &reader->builder;
    char found[PATH_MAX];
    const char *file = found;
    if (!reader->options.run_script || reader->options.no_files)
        return error_set(error, "this map can't run a script; write its rules with rankenv explain "
                                "--source FILE --save MAP, and use those");
    if (reader->file.is_foreign)
        return error_set(error, "only a file that is yours or root's, and not writable by all, "
                                "may run a script; give --source on the command line");
    if (resolve_path(reader, path, found, error) < 0)
        return -1;
    if (map_intern_file(builder->map, &file, identify_file(reader, found), error) < 0)
        return -1;
    reader->options.head = builder_head(builder);
    if (!reader->options.head)
        return error_no_memory(error);

    struct rule_context saved_context = builder->context;
    builder->context.origin = (struct map_origin){file, 0};
    text_copy(builder->context.separator, sizeof builder->context.separator, MAP_DEFAULT_SEPARATOR);
    size_t count = map_rule_count(builder->map);
    int result = reader->options.run_script(reader, &reader->options, builder->map, found, error);
    if (result == 0 && map_rule_count(builder->map) == count)
        builder_warn(builder, "the script changed nothing; if it skips what this shell has done "
                              "already, use a fresh shell");
    builder->context = saved_context;
    return result;
}

static int include_preset(struct map_reader *reader, const char *name, struct error *error)
{
    char path[PATH_MAX];
    if (!reader->options.find_preset)
        return error_set(error, "presets can't be used here; name the file instead");
    if (reader->options.find_preset(name, path, error) < 0)
        return -1;

    /* A preset means the same wherever it is named. */
    struct rule_context *context = &reader->builder.context;
    struct rule_context saved_context = *context;
    struct file_context parent = reader->file;
    reader->file.format = FORMAT_MAP;
    reader->file.in_preset = true;
    context->reads_original = false;
    text_copy(context->separator, sizeof context->separator, MAP_DEFAULT_SEPARATOR);
    int result = load_and_read_file(reader, path, error);
    *context = saved_context;
    reader->file = parent;
    return result;
}

/* Makes the present scope what both `outer` and `text` allow. */
static int narrow_scope(struct map_reader *reader, struct map_scope *outer, const char *text,
                        struct error *error)
{
    const char *all = text_after(text + textfile_blanks(text), "all");
    if (all && !all[textfile_blanks(all)]) {
        reader->builder.context.scope = outer;
        return 0;
    }
    struct map_scope *scope = map_add_inner_scope(reader->builder.map, outer, text,
                                                  reader->builder.context.origin, error);
    if (!scope)
        return -1;
    reader->builder.context.scope = scope;
    return 0;
}

/* Adds a rule for `text`, whose name ends and whose value starts at the byte `mark`. */
static int add_assignment(struct map_reader *reader, enum map_kind kind, const char *text,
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
    struct map_scope *saved_scope = reader->builder.context.scope;
    if (narrow_scope(reader, saved_scope, scope, error) < 0)
        return -1;
    int result = add_assignment(reader, MAP_SET, argument, mark, error);
    reader->builder.context.scope = saved_scope;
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
    return narrow_scope(reader, reader->file.outer_scope, text, error);
}

static int set_separator(struct map_reader *reader, const char *text, struct error *error)
{
    if (strlen(text) > MAP_MAX_SEPARATOR_LENGTH)
        return error_set(error, MAP_SEPARATOR_TOO_LONG);
    text_copy(reader->builder.context.separator, sizeof reader->builder.context.separator, text);
    return 0;
}

static int set_templates(struct map_reader *reader, const char *text, struct error *error)
{
    reader->builder.context.reads_original = strcmp(text, "original") == 0;
    if (!reader->builder.context.reads_original && strcmp(text, "current") != 0)
        return error_set(error, "templates takes original or current; did you mean template?");
    return 0;
}

/* The words that do more than add one rule. */
static const struct directive {
    const char *word;
    int (*handle)(struct map_reader *reader, const char *argument, struct error *error);
} directives[] = {
    {"on", set_scope},
    {"separator", set_separator},
    {"env-server", set_for_servers},
    {"env-worker", set_for_workers},
    {"file", include_file},
    {"source", source_script},
    {"templates", set_templates},
    {"format", set_format},
    {"preset", include_preset},
};

static int refuse_word(const char *name, struct error *error)
{
    struct suggestion nearest = {.typed = name};
    for (const struct map_word *word = map_words; word->name; word++)
        text_suggest(&nearest, word->name);
    return error_set(error, "unknown rule '%.40s'%s", name, nearest.hint);
}

int map_reader_word(struct map_reader *reader, const char *word, const char *argument,
                    struct error *error)
{
    const struct map_word *known = map_word_named(word);
    if (!known)
        return refuse_word(word, error);
    if (known->syntax == MAP_TAKES_NOTHING) {
        if (argument)
            return error_set(error, "%s takes no value", word);
        return map_reader_add(reader, known->kind, NULL, NULL, error);
    }
    if (!argument)
        return error_set(error, "%s takes %s", word, known->argument);
    for (size_t i = 0; i < COUNT_OF(directives); i++)
        if (strcmp(word, directives[i].word) == 0)
            return directives[i].handle(reader, argument, error);

    const char *equals = strchr(argument, '=');
    if (equals && known->kind == MAP_FORWARD) /* as mpirun's -x does */
        return add_assignment(reader, MAP_SET, argument, equals, error);
    if (known->syntax == MAP_TAKES_NAMES && !(equals && known->kind == MAP_REQUIRE))
        return map_reader_add(reader, known->kind, argument, NULL, error);
    if (!equals)
        return error_set(error, "%s takes %s, and the = is missing", word, known->argument);
    return add_assignment(reader, known->kind, argument, equals, error);
}

void map_reader_finish(struct map_reader *reader)
{
    if (reader->options.warn)
        map_lint(reader->builder.map, reader->rules_linted, reader->options.warn,
                 reader->options.arg);
    reader->rules_linted = map_rule_count(reader->builder.map);
}

struct map *map_from_text(const char *file, const void *data, size_t size,
                          const struct map_reader_options *options, struct error *error)
{
    struct map *map = map_create();
    struct map_reader *reader = map ? map_reader_create(map, options) : NULL;
    if (!reader) {
        error_no_memory(error);
        goto fail;
    }
    if (map_reader_text(reader, file, data, size, error) < 0)
        goto fail;
    map_reader_finish(reader);
    map_reader_destroy(reader);
    return map;
fail:
    map_reader_destroy(reader);
    map_destroy(map);
    return NULL;
}

/* The rest warns of rules that are valid but can hardly be what was meant. */

struct linter {
    struct table roles; /* struct map_rule, by name */
    map_warner *warn;
    void *arg;
};

static void warn_at(const struct linter *lint, struct map_origin origin, struct error *warning)
{
    map_prefix_origin(origin, warning);
    lint->warn(lint->arg, warning->text);
}

static void lint_role_name(const struct linter *lint, const struct map_scope *scope,
                           const char *name)
{
    if (table_get(&lint->roles, name))
        return;
    struct suggestion nearest = {.typed = name};
    size_t cursor = 0;
    for (int i = 0; i < MAX_ROLES_OFFERED; i++) {
        const struct map_rule *role = table_next(&lint->roles, &cursor);
        if (!role)
            break;
        text_suggest(&nearest, role->name);
    }
    struct error warning;
    error_set(&warning, "the map has no role %.80s%s", name, nearest.hint);
    warn_at(lint, scope->origin, &warning);
}

static void lint_scope_roles(const struct linter *lint, const struct map_scope *scope)
{
    char *copy = strdup(scope->text);
    char *rest = copy;
    char *names;
    while ((names = scope_next_list(&rest, "role=")))
        while (names)
            lint_role_name(lint, scope, strsep(&names, ","));
    free(copy);
}

void map_lint(const struct map *map, size_t first_rule, map_warner *warn, void *arg)
{
    struct linter lint = {.warn = warn, .arg = arg};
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
                lint_scope_roles(&lint, rule->scope);
        }
    }
    table_release(&lint.roles);
}

static bool starts_below(const char *list, int32_t size)
{
    for (struct rank_range range; rank_list_next(&list, &range);)
        if (range.first < size)
            return true;
    return false;
}

void map_lint_size(const struct map *map, int32_t size, map_warner *warn, void *arg)
{
    struct linter lint = {.warn = warn, .arg = arg};
    for (size_t i = 0; i < map->scope_count; i++) {
        char *copy = strdup(map->scopes[i]->text);
        char *rest = copy;
        const char *ranks = scope_next_list(&rest, "rank=");
        while (ranks && starts_below(ranks, size))
            ranks = scope_next_list(&rest, "rank=");
        if (ranks) {
            struct error warning;
            error_set(&warning, "the scope rank=%.80s matches no rank of %d", ranks, size);
            warn_at(&lint, map->scopes[i]->origin, &warning);
        }
        free(copy);
    }
}

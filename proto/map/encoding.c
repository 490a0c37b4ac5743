/* A map to bytes and back; map.proto is the schema. Every rank decodes, so messages are unpacked
 * straight into the map's arena and their text is used where it lands. */
#include <stdlib.h>
#include <string.h>

#include "proto/map/map.pb-c.h"
#include "proto/map/map.private.h"

enum {
    FORMAT = 2, /* the one that we write, and the newest that we read */
    /* What unpacking may take beyond the text, which bounds a flood of empty messages. */
    UNPACKING_ALLOWANCE = MAP_MAX_RULES * 640,
};

#define DAMAGED "the map's bytes are damaged; publish it again"
#define NEWER "the map was made by a newer rankenv; use one version on all nodes"

static ProtobufCBinaryData bytes_of(const char *text)
{
    return (ProtobufCBinaryData){.len = strlen(text), .data = (uint8_t *)text};
}

static uint32_t file_number(const struct map *map, const char *name)
{
    const struct map_file *file = name ? table_get(&map->files, name) : NULL;
    return file ? file->number : 0;
}

/* This and store_scopes return false if memory runs out. */
static bool store_files(const struct map *map, Stored__Map *stored, struct arena *arena)
{
    stored->n_files = map->files.count;
    stored->files = arena_alloc(arena, stored->n_files * sizeof *stored->files);
    stored->n_file_identities = stored->n_files;
    stored->file_identities = arena_alloc(arena, stored->n_files * sizeof(uint64_t));
    if (!stored->files || !stored->file_identities)
        return false;
    size_t cursor = 0;
    const struct map_file *file;
    while ((file = table_next(&map->files, &cursor))) {
        stored->files[file->number - 1] = bytes_of(file->name);
        stored->file_identities[file->number - 1] = file->identity;
    }
    return true;
}

static bool store_scopes(const struct map *map, Stored__Map *stored, struct arena *arena)
{
    Stored__Scope *items = arena_alloc(arena, map->scope_count * sizeof *items);
    stored->scopes = arena_alloc(arena, map->scope_count * sizeof(Stored__Scope *));
    if (!items || !stored->scopes)
        return false;
    for (size_t i = 0; i < map->scope_count; i++) {
        const struct map_scope *scope = map->scopes[i];
        stored__scope__init(&items[i]);
        items[i].text = bytes_of(scope->text);
        items[i].file = file_number(map, scope->origin.file);
        items[i].line = scope->origin.line;
        stored->scopes[stored->n_scopes++] = &items[i];
    }
    return true;
}

static int append_message(const Stored__Map *stored, struct buffer *out, struct error *error)
{
    uint8_t *space = buffer_extend(out, stored__map__get_packed_size(stored));
    if (!space)
        return error_no_memory(error);
    stored__map__pack(stored, space);
    return 0;
}

/* Appends all of the map but its rules. */
static int pack_header(const struct map *map, struct buffer *out, struct error *error)
{
    struct arena arena = {0};
    Stored__Map stored = STORED__MAP__INIT;
    stored.format = FORMAT;
    stored.files_key = map->files_key;
    stored.inherited = map->inherited;
    int result;
    if (store_files(map, &stored, &arena) && store_scopes(map, &stored, &arena))
        result = append_message(&stored, out, error);
    else
        result = error_no_memory(error);
    arena_release(&arena);
    return result;
}

/* Appends a Map of one rule. Protobuf reads messages that follow each other as one, so the rules
 * need not all be held at once. */
static int pack_rule(const struct map *map, const struct map_rule *rule, struct buffer *out,
                     struct error *error)
{
    Stored__Rule item = STORED__RULE__INIT;
    item.kind = rule->kind;
    item.name = bytes_of(rule->name);
    item.value = bytes_of(rule->value);
    item.separator = bytes_of(rule->separator);
    item.glob = bytes_of(rule->glob);
    item.scope = rule->scope ? (uint32_t)rule->scope->number : 0;
    item.file = file_number(map, rule->origin.file);
    item.line = rule->origin.line;
    item.expands = rule->expands;
    item.reads_original = rule->reads_original;
    Stored__Map stored = STORED__MAP__INIT;
    stored.n_rules = 1;
    stored.rules = &(Stored__Rule *){&item};
    return append_message(&stored, out, error);
}

static int pack_map(const struct map *map, struct globs *excepts, struct buffer *out,
                    struct error *error)
{
    size_t start = out->size;
    if (pack_header(map, out, error) < 0)
        return -1;
    for (size_t i = 0; i < map->rule_count; i++) {
        if (map_is_excepted(&map->rules[i], excepts))
            continue; /* its value must never leave the head */
        if (pack_rule(map, &map->rules[i], out, error) < 0)
            return -1;
    }
    if (out->size - start > MAP_MAX_BYTES)
        return error_set(error, MAP_TOO_LARGE);
    return 0;
}

int map_encode(const struct map *map, struct buffer *out, struct error *error)
{
    size_t start = out->size;
    struct globs excepts = {0};
    map_collect_globs(map, MAP_EXCEPT, &excepts);
    int result = pack_map(map, &excepts, out, error);
    if (globs_release(&excepts) < 0)
        result = error_no_memory(error);
    if (result < 0)
        buffer_truncate(out, start);
    return result;
}

/* Puts a NUL after what is asked for, so that a field of bytes can be used as text in place. */
static void *allocate_in_arena(void *arena, size_t size)
{
    char *piece = arena_alloc(arena, size + 1);
    if (piece)
        piece[size] = '\0';
    return piece;
}

static void free_nothing(void *arena, void *piece)
{
}

/* Returns false if the bytes have a NUL among them. */
static bool load_text(ProtobufCBinaryData bytes, const char **text)
{
    *text = bytes.len ? (const char *)bytes.data : "";
    return strlen(*text) == bytes.len;
}

struct map_loader {
    struct map *map;
    const Stored__Map *stored;
    const char **files; /* by number */
    struct error *error;
};

static int load_files(struct map_loader *loader)
{
    size_t count = loader->stored->n_files;
    loader->files = arena_alloc(&loader->map->arena, (count + 1) * sizeof(char *));
    if (!loader->files)
        return error_no_memory(loader->error);
    loader->files[0] = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!load_text(loader->stored->files[i], &loader->files[i + 1]))
            return error_set(loader->error, DAMAGED);
        uint64_t identity =
            i < loader->stored->n_file_identities ? loader->stored->file_identities[i] : 0;
        if (map_intern_file(loader->map, &loader->files[i + 1], identity, loader->error) < 0)
            return -1;
    }
    return 0;
}

static int load_scope(struct map_loader *loader, const Stored__Scope *stored)
{
    const char *text;
    if (stored->base.n_unknown_fields)
        return error_set(loader->error, NEWER);
    if (!load_text(stored->text, &text) || stored->file > loader->stored->n_files)
        return error_set(loader->error, DAMAGED);
    struct map_origin origin = {loader->files[stored->file], stored->line};
    struct map_scope *scope = map_add_scope(loader->map, text, origin, loader->error);
    if (!scope)
        return -1;
    return map_number_scope(loader->map, scope, loader->error);
}

static int load_rule(struct map_loader *loader, const Stored__Rule *stored)
{
    if (stored->kind >= MAP_KIND_END || stored->base.n_unknown_fields)
        return error_set(loader->error, NEWER);
    struct map_rule rule = {.kind = (enum map_kind)stored->kind, .expands = stored->expands};
    rule.reads_original =
        loader->stored->format == 1 ? rule.kind == MAP_TEMPLATE : stored->reads_original;
    if (!load_text(stored->name, &rule.name) || !load_text(stored->value, &rule.value) ||
        !load_text(stored->separator, &rule.separator) || !load_text(stored->glob, &rule.glob))
        return error_set(loader->error, DAMAGED);
    if (stored->scope > loader->map->scope_count || stored->file > loader->stored->n_files)
        return error_set(loader->error, DAMAGED);
    rule.scope = stored->scope ? loader->map->scopes[stored->scope - 1] : NULL;
    rule.origin = (struct map_origin){loader->files[stored->file], stored->line};
    return map_adopt_rule(loader->map, &rule, loader->error);
}

static int load_map(struct map *map, const void *data, size_t size, struct error *error)
{
    if (size > MAP_MAX_BYTES)
        return error_set(error, MAP_TOO_LARGE);
    ProtobufCAllocator allocator = {allocate_in_arena, free_nothing, &map->arena};
    map->arena.cap = size + UNPACKING_ALLOWANCE;
    const Stored__Map *stored = size ? stored__map__unpack(&allocator, size, data) : NULL;
    map->arena.cap = 0;
    if (!stored || !stored->format)
        return error_set(error, DAMAGED);
    if (stored->format > FORMAT || stored->base.n_unknown_fields)
        return error_set(error, NEWER);

    map->files_key = stored->files_key;
    map->inherited = stored->inherited;
    struct map_loader loader = {.map = map, .stored = stored, .error = error};
    if (load_files(&loader) < 0)
        return -1;
    for (size_t i = 0; i < stored->n_scopes; i++)
        if (load_scope(&loader, stored->scopes[i]) < 0)
            return -1;
    for (size_t i = 0; i < stored->n_rules; i++)
        if (load_rule(&loader, stored->rules[i]) < 0)
            return -1;
    return 0;
}

struct map *map_decode(const void *data, size_t size, struct error *error)
{
    struct map *map = map_create();
    if (!map) {
        error_no_memory(error);
        return NULL;
    }
    if (load_map(map, data, size, error) < 0) {
        map_destroy(map);
        return NULL;
    }
    return map;
}

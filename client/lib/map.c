/* Building a map: the reader that the command line uses, with failure made to stick. */
#include <stdlib.h>

#include "client/launchers/hooks.h"
#include "client/lib/library.h"
#include "client/rules/source.h"
#include "client/rules/user_presets.h"
#include "proto/map/reader.h"

struct rankenv_map {
    struct map *rules;
    struct map_reader *reader;
    char **snapshot;
    struct env *head; /* borrows from the snapshot */
    struct buffer warnings;
    bool failed;
    struct error failure;
};

static void note_warning(void *arg, const char *text)
{
    buffer_format(&((struct rankenv_map *)arg)->warnings, "%s\n", text);
}

/* Without our hooks, which a forwarded PATH or LD_PRELOAD must not carry. */
static char **take_snapshot(char *const *envp)
{
    struct env *env = library_env_in(envp);
    if (!env)
        return NULL;
    hooks_disarm(env);
    char **snapshot = library_env_out(env);
    env_destroy(env);
    return snapshot;
}

static int set_up(struct rankenv_map *map, char *const *envp)
{
    map->snapshot = take_snapshot(envp);
    if (!map->snapshot)
        return -1;
    map->head = env_create(map->snapshot);
    map->rules = map_create();
    struct map_reader_options options = {.head = map->head,
                                         .find_preset = user_presets_find,
                                         .run_script = source_run,
                                         .warn = note_warning,
                                         .arg = map};
    if (map->head && map->rules)
        map->reader = map_reader_create(map->rules, &options);
    return map->reader ? 0 : error_no_memory(library_error());
}

struct rankenv_map *rankenv_map_new(char *const *envp)
{
    struct rankenv_map *map = calloc(1, sizeof *map);
    if ((map ? set_up(map, envp) : error_no_memory(library_error())) == 0)
        return map;
    rankenv_map_free(map);
    return NULL;
}

void rankenv_map_free(struct rankenv_map *map)
{
    if (!map)
        return;
    map_reader_destroy(map->reader);
    map_destroy(map->rules);
    env_destroy(map->head);
    free(map->snapshot);
    buffer_release(&map->warnings);
    free(map);
}

const struct map *library_rules(const struct rankenv_map *map)
{
    if (library_ready() < 0 || library_require(map, "map") < 0)
        return NULL;
    if (!map->failed)
        return map->rules;
    *library_error() = map->failure;
    return NULL;
}

static int fail(struct rankenv_map *map)
{
    if (map) {
        map->failed = true;
        map->failure = *library_error();
    }
    return -1;
}

int rankenv_map_set(struct rankenv_map *map, const char *name, const char *value)
{
    if (!library_rules(map) || library_require(name, "variable's name") < 0 ||
        library_require(value, "variable's value") < 0 ||
        map_reader_add(map->reader, MAP_SET, name, value, library_error()) < 0)
        return fail(map);
    return 0;
}

int rankenv_map_rule(struct rankenv_map *map, const char *word, const char *argument)
{
    if (!library_rules(map) || library_require(word, "rule's word") < 0 ||
        map_reader_word(map->reader, word, argument, library_error()) < 0)
        return fail(map);
    return 0;
}

int rankenv_map_parse(struct rankenv_map *map, const char *file, const void *text, size_t size)
{
    if (!library_rules(map) || library_require(file, "file's name") < 0 ||
        library_require(text, "file's text") < 0)
        return fail(map);
    int result = size > MAP_MAX_BYTES
                     ? error_set(library_error(), "%s is over the limit of 16 MiB", file)
                     : map_reader_text(map->reader, file, text, size, library_error());
    return result < 0 ? fail(map) : 0;
}

const char *rankenv_map_warnings(struct rankenv_map *map)
{
    if (!map)
        return "";
    if (!map->failed)
        map_reader_finish(map->reader);
    return buffer_text(&map->warnings);
}

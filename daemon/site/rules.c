#include "daemon/site/rules.h"

#include <dirent.h>
#include <libgen.h>
#include <stdlib.h>

#include "daemon/core/log.h"
#include "proto/map/presets.h"
#include "proto/map/reader.h"
#include "proto/util/program.h"

static void warn(void *unused, const char *text)
{
    log_limited(LOG_WARNING, "%s", text);
}

static int read_folder(struct map *map, const char *folder, struct error *error)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, presets_filter, alphasort);
    if (count < 0)
        return error_set(error, "can't read %s: %m", folder);
    /* Nothing of the service's own environment can be forwarded to users. */
    struct env *nothing = check_oom(env_create(NULL));
    struct map_reader *reader = check_oom(map_reader_create(
        map, &(struct map_reader_options){
                 .head = nothing, .find_preset = presets_find_shared, .warn = warn}));
    int result = 0;
    for (int i = 0; i < count; i++) {
        char *path = xasprintf("%s/%s", folder, entries[i]->d_name);
        if (result == 0)
            result = map_reader_word(reader, "file", path, error);
        free(path);
        free(entries[i]);
    }
    if (result == 0)
        map_reader_finish(reader);
    map_reader_destroy(reader);
    env_destroy(nothing);
    free(entries);
    return result;
}

int site_rules_read(const char *config_path, struct buffer *encoded, struct error *error)
{
    char *path = xstrdup(config_path);
    struct map *map = check_oom(map_create());
    int result = read_folder(map, dirname(path), error);
    if (result == 0 && map_rule_count(map) > 0)
        result = map_encode(map, encoded, error);
    if (result == 0 && encoded->size > SITE_RULES_MAX_BYTES)
        result = error_set(error, "the site's maps take %zu bytes, over the limit of 1 MiB",
                           encoded->size);
    map_destroy(map);
    free(path);
    return result;
}

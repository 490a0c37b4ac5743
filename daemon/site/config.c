#include "daemon/site/config.h"

#include <ctype.h>
#include <dirent.h>
#include <ini.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/log.h"
#include "proto/map/presets.h"
#include "proto/map/reader.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/route.h"

enum {
    LARGEST_FILE = 1024 * 1024,
    DEFAULT_PORT = 7417,
};

enum form {
    FORM_HOSTS,
    FORM_PATH,
    FORM_COUNT,
    FORM_SIZE,
};

#define AT(field) offsetof(struct config, field)

static const struct setting {
    const char *name;
    enum form form;
    size_t offset;
    int64_t least;
    int64_t max;
} settings[] = {
    {"peers", FORM_HOSTS, AT(peers), 0, 0},
    {"state_dir", FORM_PATH, AT(state_dir), 0, 0},
    {"key_file", FORM_PATH, AT(key_file), 0, 0},
    {"port", FORM_COUNT, AT(port), 1, UINT16_MAX},
    {"fanout", FORM_COUNT, AT(fanout), 2, HOSTS_MAX},
    {"max_maps_per_user", FORM_COUNT, AT(quotas[RESOURCE_MAPS]), 1, INT32_MAX},
    {"max_bytes_per_user", FORM_SIZE, AT(quotas[RESOURCE_BYTES]), 1024, INT64_C(1) << 50},
    {"max_connections_per_user", FORM_COUNT, AT(quotas[RESOURCE_CONNECTIONS]), 2, INT32_MAX},
};

struct parse {
    struct config *config;
    char *rest;
    char *line; /* whole, without its comment */
    int number;
    int set_on[COUNT_OF(settings)];
    int failed_on;
    struct error *error;
};

/* inih takes lines of 200 bytes, and a site's peers can be longer. So it sees the start of each,
 * and values are taken from the whole. An indented line without "=" continues the one before. */
static char *next_line(char *into, int size, void *arg)
{
    struct parse *parse = arg;
    char *line = strsep(&parse->rest, "\n");
    if (!line || parse->failed_on)
        return NULL;
    char *end = line;
    while (*end && !(strchr("#;", *end) && (end == line || isspace((unsigned char)end[-1]))))
        end++;
    *end = '\0';
    parse->number++;
    parse->line = text_trim(line);
    text_copy(into, (size_t)size, strpbrk(line, "=:") ? parse->line : line);
    return into;
}

static int64_t read_size(char *text, int64_t max)
{
    static const char units[] = "KMG";
    size_t digits = strspn(text, "0123456789");
    const char *unit = text + digits + (text[digits] == ' ');
    const char *found = *unit ? strchr(units, toupper((unsigned char)*unit)) : NULL;
    if (!found || !text_is_one_of(unit + 1, (const char *[]){"", "B", "iB", NULL}))
        return text_number(text, max);
    int shift = 10 * (int)(found - units + 1);
    char kept = text[digits];
    text[digits] = '\0';
    int64_t count = text_number(text, max >> shift);
    text[digits] = kept;
    return count < 0 ? -1 : count << shift;
}

static int store(const struct setting *setting, char *value, struct config *config,
                 struct error *error)
{
    void *field = (char *)config + setting->offset;
    size_t length = strlen(value);
    if (length >= 2 && (*value == '"' || *value == '\'') && value[length - 1] == *value) {
        value[length - 1] = '\0';
        value++;
    }
    if (setting->form == FORM_HOSTS)
        return *value ? hosts_expand(field, value, error) : 0;
    if (setting->form == FORM_PATH)
        return *value == '/' && text_copy(field, PATH_MAX, value)
                   ? 0
                   : error_set(error, "%s must be an absolute path", setting->name);
    int64_t number = (setting->form == FORM_SIZE ? read_size(value, setting->max)
                                                 : text_number(value, setting->max));
    if (number >= setting->least)
        *(uint64_t *)field = (uint64_t)number;
    else if (setting->form == FORM_SIZE)
        return error_set(error, "%s is a size of at least 1K, such as 256M, not '%s'",
                         setting->name, value);
    else
        return error_set(error, "%s is a number from %" PRId64 " to %" PRId64 ", not '%s'",
                         setting->name, setting->least, setting->max, value);
    return 0;
}

static int refuse_name(const char *name, struct error *error)
{
    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        buffer_format(&known, "%s%s", i ? ", " : "", settings[i].name);
    error_set(error, "there is no setting '%s'; there are %s", name, buffer_text(&known));
    buffer_release(&known);
    return -1;
}

static int apply(struct parse *parse, const char *section, const char *name)
{
    size_t i = 0;
    while (i < COUNT_OF(settings) && strcmp(settings[i].name, name) != 0)
        i++;
    if (*section && strcmp(section, "rankenvd") != 0)
        return error_set(parse->error, "this is under [%s], and the file has no such section",
                         section);
    if (i == COUNT_OF(settings))
        return refuse_name(name, parse->error);
    if (parse->set_on[i] && settings[i].form != FORM_HOSTS)
        return error_set(parse->error, "%s was already set on line %d", name, parse->set_on[i]);
    parse->set_on[i] = parse->number;
    char *value = parse->line;
    if (text_after(value, name)) {
        char *mark = value + strlen(name) + strspn(value + strlen(name), " \t");
        value = *mark == '=' || *mark == ':' ? mark + 1 : value;
    }
    return store(&settings[i], text_trim(value), parse->config, parse->error);
}

static int take_setting(void *arg, const char *section, const char *name, const char *cut_value)
{
    struct parse *parse = arg;
    if (apply(parse, section, name) < 0)
        parse->failed_on = parse->number;
    return !parse->failed_on;
}

int config_parse(struct config *config, const char *path, const struct buffer *text,
                 struct error *error)
{
    *config = (struct config){.state_dir = "/var/lib/rankenv",
                              .port = DEFAULT_PORT,
                              .fanout = ROUTE_DEFAULT_FANOUT,
                              .quotas = {[RESOURCE_MAPS] = 1000,
                                         [RESOURCE_BYTES] = UINT64_C(256) << 20,
                                         [RESOURCE_CONNECTIONS] = 2048}};
    if (strlen(buffer_text(text)) != text->size)
        return error_set(error, "%s:1: the file has NUL bytes; save it as UTF-8", path);
    char *copy = xstrdup(buffer_text(text));
    for (char *end = copy; (end = strchr(end, '\r')); end++)
        *end = end[1] == '\n' ? ' ' : '\n';
    struct parse parse = {.config = config, .error = error};
    parse.rest = copy + (text_after(copy, "\xef\xbb\xbf") ? 3 : 0);
    int line = ini_parse_stream(next_line, &parse, take_setting, &parse);
    free(copy);
    if (line != 0 && line != parse.failed_on)
        return error_set(error, "%s:%d: expected NAME = VALUE", path, line);
    if (line != 0)
        return error_set(error, "%s:%d: %s", path, line, error->text);
    if (config->peers.count == 0)
        return error_set(error, "%s: peers is missing; add a line such as: peers = n[1-64],login1",
                         path);
    return hosts_merge(&config->peers, error);
}

int config_read(struct config *config, const char *path, struct error *error)
{
    struct buffer text = {.cap = LARGEST_FILE};
    *config = (struct config){0};
    int result = io_read_file(path, &text) < 0 ? error_set(error, "can't read %s: %m", path)
                                               : config_parse(config, path, &text, error);
    buffer_release(&text);
    return result;
}

void config_release(struct config *config)
{
    hosts_release(&config->peers);
}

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

int config_read_site_rules(const char *config_path, struct buffer *encoded, struct error *error)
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

/* inih parses rankenvd.conf, but it takes lines of only 200 bytes, and a site's list of peers can
 * be longer. So we feed it the start of each line, and take the value from the whole line. */
#include "daemon/site/config.h"

#include <ctype.h>
#include <dirent.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/log.h"
#include "daemon/maps/store.h"
#include "proto/map/presets.h"
#include "proto/map/reader.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"
#include "proto/wire/message.h"

#ifdef HAVE_INIH
#include <ini.h>

enum {
    MAX_FILE_BYTES = 1024 * 1024,
    DEFAULT_PORT = 7417,
    DEFAULT_MAPS_PER_USER = 1000,
    DEFAULT_BYTES_PER_USER = 256 * 1024 * 1024,
    DEFAULT_CONNECTIONS_PER_USER = 2048,
};

enum setting_type {
    SETTING_HOSTS, /* a struct hosts, which each line adds to */
    SETTING_PATH,  /* a char[PATH_MAX] */
    SETTING_COUNT, /* a uint64_t */
    SETTING_SIZE,  /* a uint64_t, which may be written with K, M or G */
};

#define FIELD(name) offsetof(struct config, name)

static const struct config_setting {
    const char *name;
    enum setting_type type;
    size_t offset;
    int64_t min;
    int64_t max;
} settings[] = {
    {"peers", SETTING_HOSTS, FIELD(peers), 0, 0},
    {"state_dir", SETTING_PATH, FIELD(state_dir), 0, 0},
    {"key_file", SETTING_PATH, FIELD(key_file), 0, 0},
    {"port", SETTING_COUNT, FIELD(port), 1, UINT16_MAX},
    {"fanout", SETTING_COUNT, FIELD(fanout), 2, HOSTS_MAX},
    {"max_maps_per_user", SETTING_COUNT, FIELD(quotas[RESOURCE_MAPS]), 1, INT32_MAX},
    {"max_bytes_per_user", SETTING_SIZE, FIELD(quotas[RESOURCE_BYTES]), 1024, INT64_C(1) << 50},
    {"max_connections_per_user", SETTING_COUNT, FIELD(quotas[RESOURCE_CONNECTIONS]), 2, INT32_MAX},
};

struct config_parser {
    struct config *config;
    char *rest; /* of the text, after the current line */
    char *line; /* the whole of the current line, trimmed and without its comment */
    int line_number;
    int set_on_line[COUNT_OF(settings)]; /* 0 for a setting that has not been seen */
    int failed_on_line;                  /* 0 until `error` is set */
    struct error *error;
};

/* A comment starts with # or ; at the start of the line or after a space. */
static void cut_comment(char *line)
{
    for (char *next = line; *next; next++) {
        bool starts_word = next == line || isspace((unsigned char)next[-1]);
        if (starts_word && strchr("#;", *next)) {
            *next = '\0';
            return;
        }
    }
}

/* inih's reader, which works like fgets. */
static char *read_line(char *into, int size, void *arg)
{
    struct config_parser *parser = arg;
    char *line = strsep(&parser->rest, "\n");
    if (!line || parser->failed_on_line)
        return NULL;
    cut_comment(line);
    parser->line_number++;
    parser->line = text_trim(line);
    /* For inih, any indented line continues the one before. We want that only if it has no "=". */
    text_copy(into, (size_t)size, strpbrk(line, "=:") ? parser->line : line);
    return into;
}

/* Reads "2097152", "2M", "2 MB" or "2MiB". Returns -1 if it is malformed or over `max`. */
static int64_t parse_size(char *text, int64_t max)
{
    static const char units[] = "KMG";
    size_t digits = strspn(text, "0123456789");
    const char *unit = text + digits;
    if (*unit == ' ')
        unit++;
    const char *found = *unit ? strchr(units, toupper((unsigned char)*unit)) : NULL;
    if (!found || !text_is_one_of(unit + 1, (const char *[]){"", "B", "iB", NULL}))
        return text_number(text, max);

    int shift = 10 * (int)(found - units + 1);
    char after_digits = text[digits];
    text[digits] = '\0';
    int64_t count = text_number(text, max >> shift);
    text[digits] = after_digits;
    return count < 0 ? -1 : count << shift;
}

static char *strip_quotes(char *value)
{
    size_t length = strlen(value);
    if (length < 2 || (*value != '"' && *value != '\'') || value[length - 1] != *value)
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

static int set_value(struct config *config, const struct config_setting *setting, char *value,
                     struct error *error)
{
    void *field = (char *)config + setting->offset;
    int64_t number = 0;
    switch (setting->type) {
    case SETTING_HOSTS:
        return *value ? hosts_expand(field, value, error) : 0;
    case SETTING_PATH:
        if (*value != '/' || !text_copy(field, PATH_MAX, value))
            return error_set(error, "%s must be an absolute path", setting->name);
        return 0;
    case SETTING_COUNT:
        number = text_number(value, setting->max);
        if (number < setting->min)
            return error_set(error, "%s is a number from %" PRId64 " to %" PRId64 ", not '%s'",
                             setting->name, setting->min, setting->max, value);
        break;
    case SETTING_SIZE:
        number = parse_size(value, setting->max);
        if (number < setting->min)
            return error_set(error, "%s is a size of at least 1K, such as 256M, not '%s'",
                             setting->name, value);
        break;
    }
    *(uint64_t *)field = (uint64_t)number;
    return 0;
}

static const struct config_setting *find_setting(const char *name, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (strcmp(settings[i].name, name) == 0)
            return &settings[i];

    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        buffer_format(&known, "%s%s", i ? ", " : "", settings[i].name);
    error_set(error, "there is no setting '%s'", name);
    error_set_hint(error, "there are %s", buffer_text(&known));
    buffer_release(&known);
    return NULL;
}

/* Returns what follows "NAME =", or the whole line if it continues the one before. */
static char *find_value(char *line, const char *name)
{
    if (!text_after(line, name))
        return line;
    char *separator = line + strlen(name);
    separator += strspn(separator, " \t");
    if (*separator != '=' && *separator != ':')
        return line;
    return separator + 1;
}

static int apply_line(struct config_parser *parser, const char *section, const char *name)
{
    struct error *error = parser->error;
    if (*section && strcmp(section, "rankenvd") != 0)
        return error_set(error, "this is under [%s], and the file has no such section", section);
    const struct config_setting *setting = find_setting(name, error);
    if (!setting)
        return -1;
    int *set_on_line = &parser->set_on_line[setting - settings];
    if (*set_on_line && setting->type != SETTING_HOSTS)
        return error_set(error, "%s was already set on line %d", name, *set_on_line);
    *set_on_line = parser->line_number;

    char *value = text_trim(find_value(parser->line, name));
    return set_value(parser->config, setting, strip_quotes(value), error);
}

/* inih's handler, which returns 0 for a failure. */
static int handle_setting(void *arg, const char *section, const char *name, const char *cut_value)
{
    struct config_parser *parser = arg;
    if (apply_line(parser, section, name) < 0)
        parser->failed_on_line = parser->line_number;
    return !parser->failed_on_line;
}

/* Makes lines that end in CR LF, or in CR alone, end in LF. */
static void convert_line_ends(char *text)
{
    for (char *next = text; *next; next++)
        if (*next == '\r')
            *next = next[1] == '\n' ? ' ' : '\n';
}

int config_parse(struct config *config, const char *path, const struct buffer *text,
                 struct error *error)
{
    *config = (struct config){.state_dir = "/var/lib/rankenv",
                              .port = DEFAULT_PORT,
                              .fanout = WIRE_DEFAULT_FANOUT,
                              .quotas = {[RESOURCE_MAPS] = DEFAULT_MAPS_PER_USER,
                                         [RESOURCE_BYTES] = DEFAULT_BYTES_PER_USER,
                                         [RESOURCE_CONNECTIONS] = DEFAULT_CONNECTIONS_PER_USER}};
    if (strlen(buffer_text(text)) != text->size) {
        error_set(error, "%s:1: the file has NUL bytes", path);
        return error_set_hint(error, "save it as UTF-8");
    }

    char *copy = xstrdup(buffer_text(text));
    convert_line_ends(copy);
    struct config_parser parser = {.config = config, .rest = copy, .error = error};
    if (text_after(copy, UTF8_BOM))
        parser.rest += strlen(UTF8_BOM);
    int bad_line = ini_parse_stream(read_line, &parser, handle_setting, &parser);
    free(copy);

    if (bad_line != 0) {
        if (bad_line != parser.failed_on_line)
            error_set(error, "expected NAME = VALUE");
        return error_prefix(error, "%s:%d: ", path, bad_line);
    }
    if (config->peers.count == 0) {
        error_set(error, "%s: peers is missing", path);
        return error_set_hint(error, "add a line such as: peers = n[1-64],login1");
    }
    return hosts_merge(&config->peers, error);
}

int config_read(struct config *config, const char *path, struct error *error)
{
    struct buffer text = {.cap = MAX_FILE_BYTES};
    int result;
    *config = (struct config){0};
    if (io_read_file(path, &text) < 0)
        result = error_set(error, "can't read %s: %m", path);
    else
        result = config_parse(config, path, &text, error);
    buffer_release(&text);
    return result;
}
#else
int config_read(struct config *config, const char *path, struct error *error)
{
    *config = (struct config){0};
    error_set(error, "this rankenvd was built without the site service");
    return error_set_hint(error, "install inih's headers and build again");
}
#endif

void config_release(struct config *config)
{
    hosts_release(&config->peers);
}

/* The site's maps */

static void log_map_warning(void *unused, const char *text)
{
    log_limited(LOG_WARNING, "%s", text);
}

static int read_map_files(struct map *map, const char *folder, struct error *error)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, presets_filter, alphasort);
    if (count < 0)
        return error_set(error, "can't read %s: %m", folder);

    /* Nothing of the service's own environment may be forwarded to users. */
    struct env *empty = check_oom(env_create(NULL));
    struct map_reader_options options = {
        .head = empty, .find_preset = presets_find_shared, .warn = log_map_warning};
    struct map_reader *reader = check_oom(map_reader_create(map, &options));
    int result = 0;
    for (int i = 0; i < count; i++) {
        char *path = xasprintf("%s/%s", folder, entries[i]->d_name);
        result = map_reader_word(reader, "file", path, error);
        free(path);
        if (result != 0)
            goto out;
    }
    map_reader_finish(reader);
out:
    map_reader_destroy(reader);
    env_destroy(empty);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return result;
}

int config_read_site_rules(const char *config_path, struct buffer *encoded, struct error *error)
{
    char *path = xstrdup(config_path);
    struct map *map = check_oom(map_create());
    int result = read_map_files(map, dirname(path), error);
    if (result != 0 || map_rule_count(map) == 0)
        goto out;
    result = map_encode(map, encoded, error);
    if (result != 0)
        goto out;
    if (encoded->size > SITE_RULES_MAX_BYTES)
        result = error_set(error, "the site's maps take %zu bytes, over the limit of 1 MiB",
                           encoded->size);
out:
    map_destroy(map);
    free(path);
    return result;
}

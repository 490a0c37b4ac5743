/* Reads host files, for hosts.h. A line is a host expression and then its slots, in any launcher's
 * spelling: "c1 slots=4", "c1:4", "c1 4 all.q@c1 UNDEFINED", or the host once for each slot. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "proto/hosts/hosts.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

enum {
    MAX_FILE_BYTES = 64 * 1024 * 1024,
    NOT_GIVEN = -1,
};

static const struct host_setting {
    const char *name;
    enum {
        SETTING_IGNORED,
        SETTING_SLOTS,
        SETTING_MAX_SLOTS,
        SETTING_PORT,
        SETTING_USER,
    } meaning;
} settings[] = {
    {"slots", SETTING_SLOTS},         {"cpu", SETTING_SLOTS},
    {"count", SETTING_SLOTS},         {"max_slots", SETTING_MAX_SLOTS},
    {"max-slots", SETTING_MAX_SLOTS}, {"slots_max", SETTING_MAX_SLOTS},
    {"slots-max", SETTING_MAX_SLOTS}, {"port", SETTING_PORT},
    {"user", SETTING_USER},           {"username", SETTING_USER},
    {"binding", SETTING_IGNORED},     {"ifhn", SETTING_IGNORED},
};

/* What a line says of its hosts. */
struct host_details {
    int64_t slots; /* each of the numbers may be NOT_GIVEN */
    int64_t max_slots;
    int64_t port;
    const char *user; /* NULL if it isn't given */
};

/* Cuts a line into words. */
struct word_reader {
    char *rest;
    char *word; /* NULL at the end of the line */
    char mark;  /* the ":" or "=" that follows the word, or a NUL */
};

/* Returns the new reader->word. That is empty where a mark has no word before it. */
static char *read_word(struct word_reader *reader)
{
    char *word = reader->rest + textfile_blanks(reader->rest);
    char *end = word;
    while (*end && *end != ':' && *end != '=' && !textfile_blank(end))
        end++;
    reader->rest = end + textfile_blanks(end);
    reader->mark = '\0';
    if (*reader->rest == ':' || *reader->rest == '=') {
        reader->mark = *reader->rest;
        reader->rest++;
    }
    *end = '\0';
    reader->word = *word || reader->mark ? word : NULL;
    return reader->word;
}

/* `word` may be NULL, here and for the values below. */
static int read_slots(const char *word, int64_t *slots, struct error *error)
{
    *slots = text_number(word, HOSTS_MAX_SLOTS);
    if (*slots < 0)
        return error_set(error, "slots are a number from 0 to 16,777,216, not '%.40s'",
                         word ? word : "");
    return 0;
}

static int apply_setting(const struct host_setting *setting, const char *value,
                         struct host_details *details, struct error *error)
{
    switch (setting->meaning) {
    case SETTING_SLOTS:
        return read_slots(value, &details->slots, error);
    case SETTING_MAX_SLOTS:
        return read_slots(value, &details->max_slots, error);
    case SETTING_PORT:
        details->port = text_number(value, UINT16_MAX);
        if (details->port < 1)
            return error_set(error, "a port is a number from 1 to 65,535");
        return 0;
    case SETTING_USER:
        details->user = value;
        if (!value)
            return error_set(error, "%s= has no name after it", setting->name);
        return 0;
    default:
        return 0;
    }
}

static int read_setting(const char *name, const char *value, struct host_details *details,
                        struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (strcasecmp(name, settings[i].name) == 0)
            return apply_setting(&settings[i], value, details, error);

    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        text_suggest(&nearest, settings[i].name);
    return error_set(error, "unknown setting '%.40s'%s", name, nearest.hint);
}

/* Reads the settings from the reader's present word on. `follows_colon` is about that word. */
static int read_settings(struct word_reader *reader, bool follows_colon,
                         struct host_details *details, struct error *error)
{
    for (; reader->word; read_word(reader)) {
        const char *name = reader->word;
        if (reader->mark == '=') {
            if (read_setting(name, read_word(reader), details, error) < 0)
                return -1;
            follows_colon = reader->mark == ':';
            continue;
        }
        /* After a colon it is Hydra's interface, or more of a value, as in binding=user:0,1. */
        if (!follows_colon) {
            error_set(error, "unexpected '%.40s'", name);
            return error_set_hint(error, "a line is HOST, HOST:SLOTS or HOST slots=SLOTS");
        }
    }
    return 0;
}

/* Reads what follows the host, which is the reader's present word. */
static int read_details(struct word_reader *reader, struct host_details *details,
                        struct error *error)
{
    bool follows_colon = reader->mark == ':';
    const char *word = read_word(reader);
    bool is_count = follows_colon || (word && isdigit((unsigned char)*word));
    if (!is_count || reader->mark == '=')
        return read_settings(reader, false, details, error);

    if (read_slots(word, &details->slots, error) < 0)
        return -1;
    follows_colon = reader->mark == ':';
    word = read_word(reader);
    if (word && strchr(word, '@'))
        return 0; /* Grid Engine's queue, and then its processors */
    return read_settings(reader, follows_colon, details, error);
}

static void apply_details(const struct host_details *details, struct host *host)
{
    host->slots = details->slots > 0 ? (uint32_t)details->slots : 0;
    if (details->slots > 0 && details->max_slots > details->slots)
        host->spare_slots = (uint32_t)(details->max_slots - details->slots);
    if (details->port > 0)
        host->ssh_port = (uint16_t)details->port;
}

/* Records the first account in the list that is not ours. `own_user` keeps our account's name once
 * it has been looked up. */
static int record_user(struct hosts *hosts, const char *user, const char *host,
                       struct buffer *own_user, struct error *error)
{
    if (own_user->size == 0)
        subprocess_account_field(NULL, ACCOUNT_NAME, own_user);
    if (hosts->other_account || strcmp(user, buffer_text(own_user)) == 0)
        return 0;
    struct buffer login = {0};
    if (buffer_format(&login, "%s@%s", user, host) == 0)
        hosts->other_account = arena_strdup(&hosts->names, login.data);
    buffer_release(&login);
    return hosts->other_account ? 0 : error_no_memory(error);
}

/* Counts the last host as one more slot of the one before, if it merely repeats that. A line for
 * each slot is common, and only hosts should count toward HOSTS_MAX. */
static void merge_last_host(struct hosts *hosts)
{
    if (hosts->count < 2)
        return;
    const struct host *last = &hosts->items[hosts->count - 1];
    struct host *previous = &hosts->items[hosts->count - 2];
    if (last->slots || last->ssh_port || previous->slots >= HOSTS_MAX_SLOTS)
        return;
    if (strcmp(last->name, previous->name) != 0)
        return;
    if (previous->slots == 0)
        previous->slots = 1;
    previous->slots++;
    hosts->count--;
}

static int read_host_line(struct hosts *hosts, char *line, struct buffer *own_user,
                          struct error *error)
{
    struct word_reader reader = {.rest = line};
    struct host_details details = {.slots = NOT_GIVEN, .max_slots = NOT_GIVEN, .port = NOT_GIVEN};
    char *expression = read_word(&reader);
    if (!expression)
        return 0;
    if (strchr(expression, '@'))
        details.user = strsep(&expression, "@");
    if (!*expression || reader.mark == '=')
        return error_set(error, "a line starts with a host name");
    if (read_details(&reader, &details, error) < 0)
        return -1;
    if (details.slots == NOT_GIVEN && details.max_slots > 0)
        details.slots = details.max_slots;

    size_t first = hosts->count;
    if (hosts_expand(hosts, expression, error) < 0)
        return -1;
    if (details.slots == 0) {
        hosts->count = first;
        return 0;
    }
    for (size_t i = first; i < hosts->count; i++)
        apply_details(&details, &hosts->items[i]);
    if (details.user && record_user(hosts, details.user, expression, own_user, error) < 0)
        return -1;
    if (hosts->count == first + 1)
        merge_last_host(hosts);
    return 0;
}

/* Turns comments into spaces, and keeps their line ends. Besides "#", Open MPI takes both of C's
 * kinds. Returns false if one has no end. */
static bool blank_out_comments(char *text)
{
    for (;;) {
        text += strcspn(text, "#/");
        if (!*text)
            return true;
        const char *end = text;
        if (*text == '#' || text_after(text, "//")) {
            end = strchrnul(text, '\n');
        } else if (text_after(text, "/*")) {
            end = strstr(text + 2, "*/");
            if (!end)
                return false;
            end += 2;
        } else {
            text++;
        }
        for (; text < end; text++)
            if (*text != '\n')
                *text = ' ';
    }
}

int hosts_read_text(struct hosts *hosts, const char *file, const void *data, size_t size,
                    struct error *error)
{
    int result = -1;
    struct buffer text = {0};
    struct buffer own_user = {0};
    if (textfile_decode(file, data, size, &text, error) < 0)
        goto out;
    char *rest = text.data;
    if (rest && !blank_out_comments(rest)) {
        error_set(error, "%s: a /* comment is never closed", file);
        goto out;
    }
    for (size_t line = 1; rest; line++) {
        if (read_host_line(hosts, strsep(&rest, "\n"), &own_user, error) < 0) {
            error_prefix(error, "%s:%zu: ", file, line);
            goto out;
        }
    }
    if (hosts->count == 0) {
        error_set(error, "%s names no host that has slots", file);
        goto out;
    }
    buffer_release(&text); /* it may be large, and merging needs memory too */
    result = hosts_merge(hosts, error);
out:
    buffer_release(&own_user);
    buffer_release(&text);
    return result;
}

int hosts_read_file(struct hosts *hosts, const char *path, struct error *error)
{
    struct buffer bytes = {.cap = MAX_FILE_BYTES};
    const char *file = strcmp(path, "-") == 0 ? "stdin" : path;
    int result = textfile_load(path, &bytes, error);
    if (result == 0)
        result = hosts_read_text(hosts, file, buffer_text(&bytes), bytes.size, error);
    buffer_release(&bytes);
    return result;
}

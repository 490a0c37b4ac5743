/* Host files. A line is a host expression and then its slots, in anyone's spelling:
 * "c1 slots=4", "c1:4", "c1 4 all.q@c1 UNDEFINED", or the host once for each slot. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/hosts/hosts.h"
#include "proto/hosts/name.h"
#include "proto/util/capture.h"
#include "proto/util/suggest.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

enum {
    LARGEST_FILE = 64 * 1024 * 1024
};

static const struct setting {
    const char *name;
    enum {
        IGNORED,
        SLOTS,
        MAX_SLOTS,
        PORT,
        USER
    } meaning;
} settings[] = {
    {"slots", SLOTS},         {"cpu", SLOTS},           {"count", SLOTS},
    {"max_slots", MAX_SLOTS}, {"max-slots", MAX_SLOTS}, {"slots_max", MAX_SLOTS},
    {"slots-max", MAX_SLOTS}, {"port", PORT},           {"user", USER},
    {"username", USER},       {"binding", IGNORED},     {"ifhn", IGNORED},
};

/* Cuts off the next word, or returns NULL at the end of the line. *mark gets the ":" or "=" that
 * follows the word, or a NUL. */
static char *next_word(char **cursor, char *mark)
{
    char *word = *cursor + textfile_blanks(*cursor);
    char *end = word;
    while (*end && *end != ':' && *end != '=' && !textfile_blank(end))
        end++;
    char *next = end + textfile_blanks(end);
    *mark = '\0';
    if (*next == ':' || *next == '=')
        *mark = *next++;
    *end = '\0';
    *cursor = next;
    return *word || *mark ? word : NULL;
}

/* What a line says of its hosts. Numbers are -1 where it doesn't. */
struct details {
    int64_t slots;
    int64_t max_slots;
    int64_t port;
    const char *user;
};

static int read_slots(const char *word, int64_t *slots, struct error *error)
{
    *slots = text_number(word, HOSTS_MAX_SLOTS);
    if (*slots < 0)
        return error_set(error, "slots are a number from 0 to 16,777,216, not '%.40s'",
                         word ? word : "");
    return 0;
}

static int obey(const struct setting *setting, const char *value, struct details *details,
                struct error *error)
{
    switch (setting->meaning) {
    case SLOTS:
        return read_slots(value, &details->slots, error);
    case MAX_SLOTS:
        return read_slots(value, &details->max_slots, error);
    case PORT:
        details->port = text_number(value, UINT16_MAX);
        return details->port < 1 ? error_set(error, "a port is a number from 1 to 65,535") : 0;
    case USER:
        details->user = value;
        return value ? 0 : error_set(error, "%s= has no name after it", setting->name);
    default:
        return 0;
    }
}

static int read_setting(const char *name, const char *value, struct details *details,
                        struct error *error)
{
    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (strcasecmp(name, settings[i].name) == 0)
            return obey(&settings[i], value, details, error);
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        suggest_offer(&nearest, settings[i].name);
    return error_set(error, "unknown setting '%.40s'%s", name, nearest.hint);
}

/* Reads what follows the host, which ended with `mark`. */
static int read_details(char *rest, char mark, struct details *details, struct error *error)
{
    bool after_colon = mark == ':';
    char *word = next_word(&rest, &mark);
    if (mark != '=' && (after_colon || (word && host_is_digit(*word)))) {
        if (read_slots(word, &details->slots, error) < 0)
            return -1;
        after_colon = mark == ':';
        word = next_word(&rest, &mark);
        if (word && strchr(word, '@'))
            return 0; /* Grid Engine's queue, and then its processors */
    } else {
        after_colon = false;
    }
    for (; word; word = next_word(&rest, &mark)) {
        if (mark != '=' && after_colon)
            continue; /* Hydra's interface, or more of a value, as in its binding=user:0,1 */
        if (mark != '=')
            return error_set(
                error, "unexpected '%.40s'; a line is HOST, HOST:SLOTS or HOST slots=SLOTS", word);
        if (read_setting(word, next_word(&rest, &mark), details, error) < 0)
            return -1;
        after_colon = mark == ':';
    }
    return 0;
}

/* `me` keeps our account's name once it has been looked up. */
static int note_user(struct hosts *hosts, const char *user, const char *host, struct buffer *me,
                     struct error *error)
{
    struct buffer both = {0};
    if (!me->size)
        capture_account(NULL, ACCOUNT_NAME, me);
    if (hosts->stranger || strcmp(user, buffer_text(me)) == 0)
        return 0;
    if (buffer_format(&both, "%s@%s", user, host) == 0)
        hosts->stranger = arena_strdup(&hosts->names, both.data);
    buffer_release(&both);
    return hosts->stranger ? 0 : error_no_memory(error);
}

static int read_line(struct hosts *hosts, char *line, struct buffer *me, struct error *error)
{
    char mark;
    struct details details = {.slots = -1, .max_slots = -1, .port = -1};
    char *expression = next_word(&line, &mark);
    if (!expression)
        return 0;
    if (strchr(expression, '@'))
        details.user = strsep(&expression, "@");
    if (!*expression || mark == '=')
        return error_set(error, "a line starts with a host name");
    size_t first = hosts->count;
    if (read_details(line, mark, &details, error) < 0 || hosts_expand(hosts, expression, error) < 0)
        return -1;
    if (details.slots < 0 && details.max_slots > 0)
        details.slots = details.max_slots;
    if (details.slots == 0) {
        hosts->count = first;
        return 0;
    }
    for (struct host *host = hosts->items + first; host < hosts->items + hosts->count; host++) {
        host->slots = details.slots > 0 ? (uint32_t)details.slots : 0;
        if (details.max_slots > details.slots && details.slots > 0)
            host->spare_slots = (uint32_t)(details.max_slots - details.slots);
        host->ssh_port = details.port > 0 ? (uint16_t)details.port : 0;
    }
    if (details.user && note_user(hosts, details.user, expression, me, error) < 0)
        return -1;

    /* A line for each slot is common, and only hosts should count toward the limit. */
    struct host *added = hosts->count == first + 1 && first > 0 ? &hosts->items[first] : NULL;
    if (added && !added->slots && !added->ssh_port && added[-1].slots < HOSTS_MAX_SLOTS &&
        strcmp(added->name, added[-1].name) == 0) {
        added[-1].slots += added[-1].slots ? 1 : 2;
        hosts->count--;
    }
    return 0;
}

/* Turns comments into spaces, and keeps their line ends. Returns false if one has no end. */
static bool blank_comments(char *text)
{
    while (*(text += strcspn(text, "#/"))) {
        const char *end = text + 1;
        if (*text == '#' || text[1] == '/') {
            end = strchrnul(text, '\n');
        } else if (text[1] == '*') {
            if (!(end = strstr(text + 2, "*/")))
                return false;
            end += 2;
        } else {
            text++;
        }
        for (; text < end; text++)
            if (*text != '\n')
                *text = ' ';
    }
    return true;
}

int hosts_read_text(struct hosts *hosts, const char *file, const void *data, size_t size,
                    struct error *error)
{
    struct buffer text = {0};
    int result = textfile_decode(file, data, size, &text, error);
    struct buffer me = {0};
    char *rest = text.data;
    if (result == 0 && !blank_comments(rest))
        result = error_set(error, "%s: a /* comment is never closed", file);
    for (size_t line = 1; result == 0 && rest; line++)
        if (read_line(hosts, strsep(&rest, "\n"), &me, error) < 0)
            result = error_set(error, "%s:%zu: %s", file, line, error->text);
    buffer_release(&me);
    buffer_release(&text);
    if (result == 0 && hosts->count == 0)
        return error_set(error, "%s names no host that has slots", file);
    return result < 0 ? -1 : hosts_merge(hosts, error);
}

int hosts_read_file(struct hosts *hosts, const char *path, struct error *error)
{
    struct buffer bytes = {.cap = LARGEST_FILE};
    int result = textfile_load(path, &bytes, error);
    if (result == 0)
        result = hosts_read_text(hosts, strcmp(path, "-") == 0 ? "stdin" : path,
                                 buffer_text(&bytes), bytes.size, error);
    buffer_release(&bytes);
    return result;
}

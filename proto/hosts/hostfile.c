/* Host files. A line is a host expression and then its slots, in anyone's spelling:
 * "c1 slots=4", "c1:4", "c1 4 all.q@c1 UNDEFINED", or the host once for each slot. */
#include <string.h>
#include <strings.h>

#include "proto/base/suggest.h"
#include "proto/base/text.h"
#include "proto/base/textfile.h"
#include "proto/hosts/hosts.h"
#include "proto/hosts/name.h"

enum {
    LARGEST_FILE = 64 * 1024 * 1024
};

static const struct setting {
    const char *name;
    enum {
        IGNORED,
        SLOTS,
        MOST_SLOTS
    } meaning;
} settings[] = {
    {"slots", SLOTS},          {"cpu", SLOTS},
    {"count", SLOTS},          {"max_slots", MOST_SLOTS},
    {"max-slots", MOST_SLOTS}, {"slots_max", MOST_SLOTS},
    {"slots-max", MOST_SLOTS}, {"port", IGNORED},
    {"user", IGNORED},         {"username", IGNORED},
    {"binding", IGNORED},      {"ifhn", IGNORED},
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

static int read_slots(const char *word, uint32_t *slots, struct error *error)
{
    int64_t number = text_number(word, HOSTS_MOST_SLOTS);
    if (number < 1)
        return error_set(error, "slots are a number from 1 to 16,777,216, not '%.40s'",
                         word ? word : "");
    *slots = (uint32_t)number;
    return 0;
}

static int read_setting(const char *name, const char *value, uint32_t *slots, struct error *error)
{
    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (strcasecmp(name, settings[i].name) != 0)
            continue;
        if (settings[i].meaning == SLOTS || (settings[i].meaning == MOST_SLOTS && !*slots))
            return read_slots(value, slots, error);
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        suggest_offer(&nearest, settings[i].name);
    return error_set(error, "unknown setting '%.40s'%s", name, nearest.hint);
}

/* Reads what follows the host, which ended with `mark`. */
static int read_details(char *rest, char mark, uint32_t *slots, struct error *error)
{
    bool after_colon = mark == ':';
    char *word = next_word(&rest, &mark);
    if (mark != '=' && (after_colon || (word && host_is_digit(*word)))) {
        if (read_slots(word, slots, error) < 0)
            return -1;
        word = next_word(&rest, &mark);
        if (word && strchr(word, '@'))
            return 0; /* Grid Engine's queue, and then its processors */
    }
    for (after_colon = false; word; word = next_word(&rest, &mark)) {
        if (mark != '=' && after_colon)
            continue; /* more of a value, as in Hydra's binding=user:0,1 */
        if (mark != '=')
            return error_set(
                error, "unexpected '%.40s'; a line is HOST, HOST:SLOTS or HOST slots=SLOTS", word);
        if (read_setting(word, next_word(&rest, &mark), slots, error) < 0)
            return -1;
        after_colon = mark == ':';
    }
    return 0;
}

static int read_line(struct hosts *hosts, char *line, struct error *error)
{
    *strchrnul(line, '#') = '\0';
    char mark;
    const char *expression = next_word(&line, &mark);
    if (!expression)
        return 0;
    if (!*expression || mark == '=')
        return error_set(error, "a line starts with a host name");
    uint32_t slots = 0;
    size_t first = hosts->count;
    if (read_details(line, mark, &slots, error) < 0 || hosts_expand(hosts, expression, error) < 0)
        return -1;
    for (size_t i = first; i < hosts->count; i++)
        hosts->items[i].slots = slots;

    /* A line for each slot is common, and only hosts should count toward the limit. */
    struct host *added = hosts->count == first + 1 && first > 0 ? &hosts->items[first] : NULL;
    if (added && !slots && added[-1].slots < HOSTS_MOST_SLOTS &&
        strcmp(added->name, added[-1].name) == 0) {
        added[-1].slots += added[-1].slots ? 1 : 2;
        hosts->count--;
    }
    return 0;
}

int hosts_read_text(struct hosts *hosts, const char *file, const void *data, size_t size,
                    struct error *error)
{
    struct buffer text = {0};
    int result = textfile_decode(file, data, size, &text, error);
    char *rest = text.data;
    for (size_t line = 1; result == 0 && rest; line++)
        if (read_line(hosts, strsep(&rest, "\n"), error) < 0)
            result = error_set(error, "%s:%zu: %s", file, line, error->text);
    buffer_release(&text);
    if (result == 0 && hosts->count == 0)
        return error_set(error, "%s names no host", file);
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

/* Writes a map as a file for people to edit. Files and presets appear as their rules, and
 * forwarded variables as the values that were captured, since the shell that edits may not have
 * them. */

#include "proto/map/writer.h"

#include <string.h>

#include "proto/map/map.private.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

/* The bytes of the character at `text`, or 0 for one that an editor might not show or keep. */
enum {
    ASCII_DELETE = 0x7f,
    FIRST_SURROGATE = 0xd800,
    LAST_SURROGATE = 0xdfff,
    LAST_CODE_POINT = 0x10ffff,
};

/* The length of the UTF-8 character that starts with this byte, which is not ASCII; 0 if none can.
 */
static size_t utf8_length(unsigned char first)
{
    if (first < 0xc2 || first > 0xf4)
        return 0;
    if (first < 0xe0)
        return 2;
    return first < 0xf0 ? 3 : 4;
}

/* The length of the character at `text`, or 0 for one that an editor might not show or keep: a
 * control character, an unusual blank, or bytes that are not UTF-8. */
static size_t visible_length(const char *text)
{
    /* A lower code is an overlong form, or in two bytes a control character. */
    static const uint32_t lowest_code[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    if (*bytes <= ASCII_DELETE)
        return *bytes >= ' ' && *bytes != ASCII_DELETE;
    size_t length = utf8_length(*bytes);
    if (length == 0 || textfile_blank(text))
        return 0;
    uint32_t code = *bytes & (0xffU >> (length + 1));
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    if (code < lowest_code[length] || code > LAST_CODE_POINT)
        return 0;
    if (code >= FIRST_SURROGATE && code <= LAST_SURROGATE)
        return 0;
    return length;
}

static bool is_visible(const char *text)
{
    while (*text) {
        size_t length = visible_length(text);
        if (length == 0)
            return false;
        text += length;
    }
    return true;
}

enum dollars {
    DOLLARS_ARE_TEXT,
    DOLLARS_STAY,   /* on a template line, which reads them after the quotes are off */
    DOLLARS_EXPAND, /* the text is a template, and the file's own expansion is to do its work */
};

/* Writes the text in double quotes. */
static void write_escaped(struct buffer *out, const char *text, enum dollars dollars)
{
    buffer_add_char(out, '"');
    while (*text) {
        size_t length = visible_length(text);
        if (dollars == DOLLARS_EXPAND && *text == '$' && strchr("$}", text[1])) {
            /* A template's $$ and $} are \$ and \} in a file. */
            buffer_add_char(out, '\\');
            text++;
        } else if (strchr("\"\\`", *text) || (*text == '$' && dollars == DOLLARS_ARE_TEXT)) {
            buffer_add_char(out, '\\');
        }
        if (length)
            buffer_append(out, text, length);
        else if (*text == '\n' || *text == '\t')
            buffer_add_text(out, *text == '\n' ? "\\n" : "\\t");
        else
            buffer_format(out, "\\x%02x", (unsigned char)*text);
        text += length ? length : 1;
    }
    buffer_add_char(out, '"');
}

static void write_quoted(struct buffer *out, const char *text, enum dollars dollars)
{
    if (is_visible(text) && !strchr(text, '\''))
        buffer_format(out, "'%s'", text);
    else
        write_escaped(out, text, dollars);
}

void writer_quote_name(struct buffer *out, const char *name)
{
    if (*name && strchr(TEXT_LETTERS "_*", *name) && !name[strspn(name, TEXT_NAME_BYTES "*.%")])
        buffer_add_text(out, name);
    else
        write_quoted(out, name, DOLLARS_ARE_TEXT);
}

/* Whether the value needs no quotes, given that the bytes in `also_plain` need none. */
static bool is_plain(const char *value, const char *also_plain)
{
    for (;; value++) {
        value += strspn(value, TEXT_NAME_BYTES "-+.,/:=@%^");
        if (!*value)
            return true;
        if (!strchr(also_plain, *value))
            return false;
    }
}

void writer_quote_value(struct buffer *out, const char *value)
{
    if (is_plain(value, ""))
        buffer_add_text(out, value);
    else
        write_quoted(out, value, DOLLARS_ARE_TEXT);
}

static void write_template(struct buffer *out, const char *template)
{
    if (is_plain(template, "${}"))
        buffer_add_text(out, template);
    else
        write_quoted(out, template, DOLLARS_STAY);
}

struct map_writer {
    struct buffer *out;
    size_t start; /* the offset of the first rule */
    /* What the lines so far have put in force. */
    const struct map_scope *scope;
    const char *separator;
    bool reads_original;
};

static void enter_scope(struct map_writer *writer, const struct map_scope *scope)
{
    const char *text = scope ? scope->text : "all";
    if (scope != writer->scope && strcmp(text, writer->scope ? writer->scope->text : "all") != 0)
        buffer_format(writer->out, "%s[%s]\n", writer->out->size > writer->start ? "\n" : "", text);
    writer->scope = scope;
}

static void use_separator(struct map_writer *writer, const char *separator)
{
    if (strcmp(separator, writer->separator) == 0)
        return;
    writer->separator = separator;
    buffer_add_text(writer->out, "separator ");
    writer_quote_name(writer->out, separator);
    buffer_add_char(writer->out, '\n');
}

static void write_rule(struct map_writer *writer, const struct map_rule *rule)
{
    struct buffer *out = writer->out;
    if (map_kind_extends_list(rule->kind))
        use_separator(writer, rule->separator);
    if (rule->kind == MAP_TEMPLATE && rule->reads_original != writer->reads_original) {
        writer->reads_original = rule->reads_original;
        buffer_format(out, "templates %s\n", rule->reads_original ? "original" : "current");
    }
    if (rule->kind != MAP_SET && rule->kind != MAP_FORWARD)
        buffer_format(out, "%s%s", map_kind_name(rule->kind), *rule->name ? " " : "");
    if (*rule->name)
        writer_quote_name(out, rule->name);
    if (map_kind_has_value(rule->kind) ||
        (rule->kind == MAP_REQUIRE && strcmp(rule->value, MAP_ANY_VALUE) != 0)) {
        buffer_add_char(out, '=');
        if (rule->kind == MAP_TEMPLATE)
            write_template(out, rule->value);
        else if (rule->expands && strchr(rule->value, '$'))
            write_escaped(out, rule->value, DOLLARS_EXPAND);
        else
            writer_quote_value(out, rule->value);
    }
    buffer_add_text(out, rule->kind == MAP_FORWARD ? "  # forwarded\n" : "\n");
}

int map_to_text(const struct map *map, struct buffer *out, struct error *error)
{
    buffer_add_text(out, MAP_FILE_HEADING);
    struct map_writer writer = {.out = out, .start = out->size, .separator = MAP_DEFAULT_SEPARATOR};
    /* Global rules go first, where no section seems to limit them. */
    for (size_t i = 0; i < map->rule_count; i++)
        if (map_kind_is_global(map->rules[i].kind))
            write_rule(&writer, &map->rules[i]);

    struct globs excepts = {0};
    map_collect_globs(map, MAP_EXCEPT, &excepts);
    for (size_t i = 0; i < map->rule_count; i++) {
        const struct map_rule *rule = &map->rules[i];
        if (map_kind_is_global(rule->kind) || map_is_excepted(rule, &excepts))
            continue;
        if (rule->kind != MAP_FALLBACK)
            enter_scope(&writer, rule->scope);
        write_rule(&writer, rule);
    }
    if (globs_release(&excepts) < 0 || out->failed)
        return error_no_memory(error);
    return 0;
}

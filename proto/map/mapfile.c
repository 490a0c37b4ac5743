/* Map files: .env files, with rules as lines and scopes as sections. Nothing is expanded or run.
 * An error never quotes a line, because a stray line is often the rest of somebody's key. */
#include <string.h>

#include "proto/base/suggest.h"
#include "proto/base/text.h"
#include "proto/base/textfile.h"
#include "proto/map/quoting.h"
#include "proto/map/reading.h"

#define JSON_REMEDY "for JSON, put --format json before the file"

struct parser {
    struct map_reader *reader;
    struct scanner scanner;
    struct buffer name;
    struct buffer value;
    struct error *error;
};

static char peek(struct parser *parser)
{
    parser->scanner.next += textfile_blanks(parser->scanner.next);
    return *parser->scanner.next;
}

static bool at_line_end(struct parser *parser)
{
    return strchr("\n#", peek(parser));
}

static int end_line(struct parser *parser)
{
    if (peek(parser) == ';')
        parser->scanner.next++;
    if (at_line_end(parser))
        return 0;
    if (parser->scanner.lines > 0)
        return error_set(parser->error,
                         "a quote opens here and closes on line %u, with more after it; is a "
                         "closing quote missing?",
                         parser->reader->place.origin.line + parser->scanner.lines);
    return error_set(parser->error, "there is more after the closing quote; quote the whole value");
}

/* A name, a glob or the word of a rule, into parser->name. */
static int read_name(struct parser *parser)
{
    struct scanner *scanner = &parser->scanner;
    buffer_truncate(&parser->name, 0);
    peek(parser);
    if (quoting_starts(scanner->next)) {
        if (quoting_read(scanner, "=\n", &parser->name, parser->error) < 0)
            return -1;
    } else {
        const char *start = scanner->next;
        while (!strchr("=\n", *scanner->next) && !textfile_blank(scanner->next))
            scanner->next++;
        buffer_append(&parser->name, start, (size_t)(scanner->next - start));
    }
    return parser->name.failed ? error_no_memory(parser->error) : 0;
}

static bool starts_assignment(const char *text)
{
    size_t length = strspn(text, TEXT_NAME_BYTES);
    return length > 0 && text[length] == '=';
}

/* Up to the line's end or a comment, without the blanks before them. On a shell's line, another
 * NAME= ends it too. */
static void read_bare_value(struct parser *parser, bool shell)
{
    const char *start = parser->scanner.next + textfile_blanks(parser->scanner.next);
    const char *end = parser->scanner.next;
    while (*end && *end != '\n') {
        const char *after = end + textfile_blanks(end);
        if (after > end && (strchr("\n#", *after) || (shell && starts_assignment(after))))
            break;
        parser->scanner.saw_dollar |= quoting_is_reference(after);
        end = after + 1;
    }
    if (end > start)
        buffer_append(&parser->value, start, (size_t)(end - start));
    parser->scanner.next = end;
}

static bool starts_curly_quote(const char *text)
{
    return text_after(text, "\xe2\x80") && text[2] && strchr("\x98\x99\x9c\x9d\x9e", text[2]);
}

static int read_value(struct parser *parser, bool shell)
{
    struct scanner *scanner = &parser->scanner;
    const char *start = scanner->next + textfile_blanks(scanner->next);
    buffer_truncate(&parser->value, 0);
    scanner->saw_dollar = false;
    if (starts_curly_quote(start))
        return error_set(parser->error, "the value starts with a curly quote; use \" or '");
    if (quoting_starts(start)) {
        scanner->next = start;
        if (quoting_read(scanner, "\n;#", &parser->value, parser->error) < 0)
            return -1;
    } else {
        read_bare_value(parser, shell);
    }
    return parser->value.failed ? error_no_memory(parser->error) : 0;
}

/* Any bytes can be a name, but these come from the syntax of shells, make, YAML and INI files. */
static int check_bare_name(struct parser *parser, const char *start)
{
    const char *name = buffer_text(&parser->name);
    if (quoting_starts(start) || !*name)
        return 0;
    char last = name[parser->name.size - 1];
    if (strchr("+:?", last))
        return error_set(parser->error, "%c= is not part of a map file; write %sNAME=VALUE", last,
                         last == '+'   ? "append "
                         : last == '?' ? "default "
                                       : "");
    if (*name == ';' || text_after(name, "//"))
        return error_set(parser->error, "a comment starts with #");
    if (text_after(name, "$env:") || text_after(name, "--") || strpbrk(name, "\"{"))
        return error_set(parser->error,
                         "expected NAME=VALUE; put an unusual name in quotes; " JSON_REMEDY);
    return 0;
}

/* Where the file is also sourced, or was written as if it were, the shell's value would differ. */
static void warn_of_shell_syntax(struct parser *parser, enum map_kind kind, bool bare, bool shell)
{
    const char *name = buffer_text(&parser->name);
    const char *value = buffer_text(&parser->value);
    if (parser->scanner.saw_dollar && kind != MAP_TEMPLATE)
        reader_warn(parser->reader,
                    "the $ in the value of %.80s stays as it is; write 'template %.80s=...' to "
                    "expand it, or use single quotes to say that it is meant",
                    name, name);
    else if (bare && text_after(value, "~/"))
        reader_warn(parser->reader,
                    "the ~ in the value of %.80s stays as it is; write the folder out, or use "
                    "quotes to say that it is meant",
                    name);
    else if (bare && shell && strpbrk(value, ";&|<>`'\"\\"))
        reader_warn(parser->reader,
                    "the value of %.80s is taken as it stands, and not as a shell would take it; "
                    "put all of it in quotes",
                    name);
}

/* What follows a name that began at `start`: "=" and the value. */
static int finish_assignment(struct parser *parser, enum map_kind kind, const char *start,
                             bool shell)
{
    const char *value = ++parser->scanner.next;
    bool bare = !quoting_starts(value + textfile_blanks(value));
    if (check_bare_name(parser, start) < 0 || read_value(parser, shell) < 0)
        return -1;
    bool more =
        shell && starts_assignment(parser->scanner.next + textfile_blanks(parser->scanner.next));
    if (!more && end_line(parser) < 0)
        return -1;
    warn_of_shell_syntax(parser, kind, bare, shell);
    return map_reader_add(parser->reader, kind, buffer_text(&parser->name),
                          buffer_text(&parser->value), parser->error);
}

static int read_assignment(struct parser *parser, const struct map_word *word)
{
    peek(parser);
    const char *start = parser->scanner.next;
    if (read_name(parser) < 0)
        return -1;
    if (peek(parser) != '=')
        return error_set(parser->error, "%s takes %s, and the = is missing", word->name,
                         word->argument);
    return finish_assignment(parser, word->kind, start, false);
}

/* After export or declare: options, then assignments, and bare names that say nothing to us. */
static int read_shell_line(struct parser *parser)
{
    for (bool bare_name = false; !at_line_end(parser);) {
        const char *start = parser->scanner.next;
        if (read_name(parser) < 0)
            return -1;
        if (peek(parser) == '=') {
            if (finish_assignment(parser, MAP_SET, start, true) < 0)
                return -1;
        } else if (*start == '-' && !bare_name) {
            if (strpbrk(buffer_text(&parser->name), "aAfn"))
                return error_set(parser->error, "only plain variables can be exported here");
        } else if (strspn(start, TEXT_NAME_BYTES) < parser->name.size || !parser->name.size) {
            return error_set(parser->error, "expected NAME=VALUE, and the = is missing");
        } else {
            bare_name = true;
        }
    }
    return 0;
}

/* For a name without quotes. As after a value in quotes, a ";" may end the line. */
static int check_listed_name(struct parser *parser, const struct map_word *word)
{
    const char *name = buffer_text(&parser->name);
    const char *mark = strpbrk(name, ",;");
    if (!mark)
        return 0;
    if (mark == name || strcmp(mark, ";") != 0 || !at_line_end(parser))
        return error_set(parser->error, "%s takes names with spaces between them, not %s",
                         word->name, *mark == ',' ? "commas" : "semicolons");
    buffer_truncate(&parser->name, parser->name.size - 1);
    return 0;
}

static int read_names(struct parser *parser, const struct map_word *word)
{
    do {
        const char *start = parser->scanner.next;
        if (read_name(parser) < 0)
            return -1;
        if (peek(parser) == '=' && word->kind == MAP_FORWARD)
            return finish_assignment(parser, MAP_SET, start, false);
        if (peek(parser) == '=')
            return error_set(parser->error, "%s takes names or globs, with no = or value",
                             word->name);
        if (!quoting_starts(start) && check_listed_name(parser, word) < 0)
            return -1;
        if (map_reader_add(parser->reader, word->kind, buffer_text(&parser->name), NULL,
                           parser->error) < 0)
            return -1;
    } while (!at_line_end(parser));
    return 0;
}

static int read_rule(struct parser *parser, const struct map_word *word)
{
    if (at_line_end(parser))
        return map_reader_word(parser->reader, word->name, NULL, parser->error);
    if (word->syntax == MAP_TAKES_ASSIGNMENT)
        return read_assignment(parser, word);
    if (word->syntax == MAP_TAKES_NAMES)
        return read_names(parser, word);
    if (read_value(parser, false) < 0 || end_line(parser) < 0)
        return -1;
    return map_reader_word(parser->reader, word->name, buffer_text(&parser->value), parser->error);
}

static int read_section(struct parser *parser)
{
    const char *start = parser->scanner.next + 1;
    const char *end = memrchr(start, ']', strcspn(start, "\n#"));
    if (!end)
        return error_set(parser->error, "a section needs its closing ], as in [rank=0]");
    parser->scanner.next = end + 1;
    if (!at_line_end(parser))
        return error_set(parser->error, "a section such as [rank=0] stands alone on its line");
    buffer_truncate(&parser->value, 0);
    if (buffer_append(&parser->value, start, (size_t)(end - start)) < 0)
        return error_no_memory(parser->error);
    return map_reader_word(parser->reader, "on", parser->value.data, parser->error);
}

static int refuse_line(struct parser *parser, const char *first)
{
    struct suggestion nearest = {.typed = first};
    for (const struct map_word *word = map_words; word->name; word++)
        suggest_offer(&nearest, word->name);
    suggest_offer(&nearest, "export");
    if (*nearest.hint)
        return error_set(parser->error, "unknown rule '%s'%s", first, nearest.hint);
    const char *remedy = "write NAME=VALUE, or start a comment with #";
    if (*first == '{')
        remedy = JSON_REMEDY;
    else if (strcmp(first, "source") == 0 || strcmp(first, ".") == 0)
        remedy = "nothing is run here, so write file PATH";
    else if (at_line_end(parser) && !first[strspn(first, TEXT_NAME_BYTES)])
        remedy = "write NAME=VALUE, or forward NAME to copy this shell's value";
    return error_set(parser->error, "this line is neither a variable nor a rule; %s", remedy);
}

/* Files that are made to be sourced switch exporting on and off. */
static bool is_shell_switch(const char *text)
{
    static const char *const switches[] = {"-a", "+a", "-o allexport", "+o allexport"};
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        const char *after = text_after(text, switches[i]);
        if (after && strchr("\n#", after[textfile_blanks(after)]))
            return true;
    }
    return false;
}

static int read_statement(struct parser *parser)
{
    static const char *const shell_words[] = {"export", "declare", "typeset", NULL};
    if (at_line_end(parser))
        return 0;
    const char *start = parser->scanner.next;
    if (*start == '[')
        return read_section(parser);
    if (read_name(parser) < 0)
        return -1;
    if (peek(parser) == '=')
        return finish_assignment(parser, MAP_SET, start, false);

    const char *first = buffer_text(&parser->name);
    if (text_is_one_of(first, shell_words))
        return read_shell_line(parser);
    if (strcmp(first, "set") == 0 && is_shell_switch(parser->scanner.next))
        return 0;
    const struct map_word *word = map_word_named(first + (text_after(first, "--") ? 2 : 0));
    return word ? read_rule(parser, word) : refuse_line(parser, first);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is map_parser
int parse_mapfile(struct map_reader *reader, char *text, size_t size, struct error *error)
{
    struct parser parser = {.reader = reader, .scanner.next = text, .error = error};
    int result;
    while ((result = read_statement(&parser)) == 0) {
        const char *end = strchr(parser.scanner.next, '\n');
        if (!end)
            break;
        reader->place.origin.line += parser.scanner.lines + 1;
        parser.scanner = (struct scanner){.next = end + 1};
    }
    buffer_release(&parser.name);
    buffer_release(&parser.value);
    return result;
}

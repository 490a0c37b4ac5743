/* Map files: .env files, with rules as lines and scopes as sections. Values are read in value.c.
 * An error never quotes a line, because a stray line is often the rest of somebody's key. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "proto/map/reading.h"
#include "proto/map/template.h"
#include "proto/map/value.h"
#include "proto/util/suggest.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

#define JSON_REMEDY "for JSON, put --format json before the file"
#define HEADING_START "# rankenv-map "

enum {
    VERSION = 2
};

struct parser {
    struct map_reader *reader;
    struct scanner scanner;
    struct value name;
    struct value value;
    bool verbatim; /* the whole file */
    enum dump dump;
    struct buffer omitted;
    struct table exported; /* the names that the export in hand has set */
    struct error *error;
};

static char peek(struct parser *parser)
{
    parser->scanner.next += textfile_blanks(parser->scanner.next);
    return *parser->scanner.next;
}

/* The same on a shell's line, which a backslash continues. */
static char peek_on(struct parser *parser)
{
    while (peek(parser) == '\\' && parser->scanner.next[1] == '\n') {
        parser->scanner.next += 2;
        parser->scanner.lines++;
    }
    return *parser->scanner.next;
}

static bool at_end(struct parser *parser)
{
    return strchr("\n#;", peek(parser)) || text_after(parser->scanner.next, "&&");
}

static int refuse_code(struct parser *parser)
{
    return error_set(parser->error, "this line is shell code; " SOURCE_REMEDY);
}

static int end_statement(struct parser *parser)
{
    if (at_end(parser))
        return 0;
    if (parser->scanner.lines > 0)
        return error_set(parser->error,
                         "a quote opens here and closes on line %u, with more after it; is a "
                         "closing quote missing?",
                         parser->reader->place.origin.line + parser->scanner.lines);
    return error_set(parser->error, "there is more after the closing quote; quote the whole value");
}

static const char *name_of(const struct parser *parser)
{
    return buffer_text(&parser->name.text);
}

/* A name, a glob or the word of a rule, into parser->name. Without quotes it ends at a blank or at
 * one of `stops`. */
static int read_name(struct parser *parser, const char *stops)
{
    struct scanner *scanner = &parser->scanner;
    struct buffer *name = &parser->name.text;
    peek(parser);
    if (value_starts_quoted(scanner->next))
        return value_read(scanner, &parser->name, parser->error);
    const char *start = scanner->next;
    while (!strchr(stops, *scanner->next) && !textfile_blank(scanner->next))
        scanner->next++;
    buffer_truncate(name, 0);
    if (buffer_append(name, start, (size_t)(scanner->next - start)) < 0)
        return error_no_memory(parser->error);
    return 0;
}

/* Any bytes can be a name, but these come from the syntax of shells, make, YAML and INI files. */
static int check_bare_name(struct parser *parser)
{
    const char *name = name_of(parser);
    if (!*name)
        return 0;
    char last = name[strlen(name) - 1];
    if (strchr("+:?", last))
        return error_set(parser->error, "%c= can't be used here; write %sNAME=VALUE", last,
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

/* Takes the "+" off a name that stands before "+=". */
static bool cut_plus(struct parser *parser)
{
    const char *name = name_of(parser);
    size_t length = template_name_length(name, false);
    if (parser->verbatim || !length || strcmp(name + length, "+") != 0)
        return false;
    buffer_truncate(&parser->name.text, length);
    return true;
}

static int put_own_name_first(struct parser *parser)
{
    struct buffer both = {0};
    buffer_format(&both, "${%s}", name_of(parser));
    for (const char *byte = buffer_text(&parser->value.text); *byte; byte++)
        buffer_append(&both, *byte == '$' && !parser->value.expands ? "$$" : byte,
                      *byte == '$' && !parser->value.expands ? 2 : 1);
    buffer_release(&parser->value.text);
    parser->value.text = both;
    parser->value.expands = true;
    return both.failed ? error_no_memory(parser->error) : 0;
}

/* After a word of an export line: whether it is a name to export, and not the rest of a value. */
static bool is_known_name(struct parser *parser)
{
    const char *start = parser->scanner.next;
    size_t length = template_name_length(start, false);
    if (!length || !(strchr("\n;", start[length]) || textfile_blank(start + length)))
        return false;
    char *name = strndup(start, length);
    const struct env *head = reader_head(parser->reader);
    bool known =
        name && (table_get(&parser->reader->written, name) || (head && env_get(head, name)));
    free(name);
    return known;
}

static int read_shell_value(struct parser *parser)
{
    struct scanner start = parser->scanner;
    if (value_read(&parser->scanner, &parser->value, parser->error) < 0)
        return -1;
    size_t length = (size_t)(parser->scanner.next - start.next);
    bool has_quotes = memchr(start.next, '"', length) || memchr(start.next, '\'', length);
    char next = peek_on(parser);
    if (at_end(parser) || value_starts_assignment(parser->scanner.next) || is_known_name(parser))
        return 0;
    if (strchr("&|<>()", next))
        return error_set(parser->error,
                         "the %c is shell code; put the value in quotes if it is only text, or "
                         "else, " SOURCE_REMEDY,
                         next);
    if (has_quotes)
        return end_statement(parser);
    /* A shell would cut "export OPTS=-a -b" short, which its author can't have meant. */
    parser->scanner = start;
    return value_read_bare(&parser->scanner, &parser->value, parser->error);
}

static int stop_at_same_line(void *arg, const char *name, struct error *error)
{
    const struct parser *parser = arg;
    if (!table_get(&parser->exported, name))
        return 0;
    return error_set(error,
                     "a shell would give $%s the value that it had before this export; set it in "
                     "an export of its own",
                     name);
}

static int add_assignment(struct parser *parser, enum map_kind kind)
{
    const struct value *value = &parser->value;
    const char *text = buffer_text(&value->text);
    if (parser->dump && dump_leaves_out(parser->reader, name_of(parser), text, &parser->omitted))
        return 0;
    if (value->expands && value->style == VALUE_SHELL &&
        template_scan(text, stop_at_same_line, parser, parser->error) < 0)
        return -1;
    if (value->warning)
        reader_warn(parser->reader, "the value of %.80s %s", name_of(parser), value->warning);
    if (reader_add_value(parser->reader, kind, name_of(parser), text, value->expands,
                         parser->error) < 0)
        return -1;
    char *name = table_get(&parser->reader->written, name_of(parser));
    if (value->style == VALUE_SHELL && table_put(&parser->exported, name, name) < 0)
        return error_no_memory(parser->error);
    return 0;
}

/* All of a line that env wrote is the value. */
static int read_dumped_value(struct parser *parser)
{
    size_t length = strcspn(parser->scanner.next, "\n");
    parser->value.expands = false;
    parser->value.warning = NULL;
    buffer_truncate(&parser->value.text, 0);
    if (buffer_append(&parser->value.text, parser->scanner.next, length) < 0)
        return error_no_memory(parser->error);
    parser->scanner.next += length;
    return 0;
}

/* What follows a name that began at `start`: "=" and the value. */
static int finish_assignment(struct parser *parser, enum map_kind kind, const char *start,
                             enum value_style style)
{
    bool bare_name = !value_starts_quoted(start);
    bool appends = bare_name && kind == MAP_SET && cut_plus(parser);
    parser->scanner.next++;
    if (text_after(name_of(parser), "BASH_FUNC_") && text_after(parser->scanner.next, "() {"))
        return error_set(parser->error, "env's lines can't be told from those of an exported "
                                        "function; write the file with env -0, and read it with "
                                        "--format env0");
    if (bare_name && check_bare_name(parser) < 0)
        return -1;
    parser->value.style = style;
    parser->value.verbatim =
        parser->verbatim || kind == MAP_TEMPLATE || kind == MAP_ROLE || kind == MAP_FALLBACK;
    int result;
    if (parser->dump == DUMP_OF_ENV && kind == MAP_SET && style == VALUE_DOTENV)
        result = read_dumped_value(parser);
    else if (style == VALUE_SHELL)
        result = read_shell_value(parser);
    else
        result = value_read(&parser->scanner, &parser->value, parser->error);
    if (result < 0 || (appends && put_own_name_first(parser) < 0))
        return -1;
    bool is_one_line = !parser->scanner.lines;
    peek_on(parser);
    bool more = is_one_line && value_starts_assignment(parser->scanner.next);
    if (style == VALUE_DOTENV && !(more && kind == MAP_SET) && end_statement(parser) < 0)
        return -1;
    return add_assignment(parser, kind);
}

static int read_assignment(struct parser *parser, const struct map_word *word)
{
    const char *start = parser->scanner.next;
    if (word->kind == MAP_SET && strchr("-+", *start))
        return refuse_code(parser);
    if (read_name(parser, "=\n") < 0)
        return -1;
    if (peek(parser) != '=')
        return error_set(parser->error, "%s takes %s, and the = is missing", word->name,
                         word->argument);
    return finish_assignment(parser, word->kind, start, VALUE_DOTENV);
}

/* After export or declare: options, then assignments, and bare names that say nothing to us. */
static int read_shell_line(struct parser *parser)
{
    table_release(&parser->exported);
    for (bool bare_name = false; peek_on(parser) && !at_end(parser);) {
        const char *start = parser->scanner.next;
        if (strchr("$`", *start) || text_after(start, "\"$"))
            return refuse_code(parser);
        if (read_name(parser, "=\n;") < 0)
            return -1;
        if (peek(parser) == '=') {
            if (finish_assignment(parser, MAP_SET, start, VALUE_SHELL) < 0)
                return -1;
        } else if (*start == '-' && !bare_name) {
            if (strpbrk(name_of(parser), "aAfn"))
                return error_set(parser->error,
                                 "only plain variables can be exported here; " SOURCE_REMEDY);
        } else if (strspn(start, TEXT_NAME_BYTES) < strlen(name_of(parser)) || !*name_of(parser)) {
            return error_set(parser->error, "expected NAME=VALUE, and the = is missing");
        } else {
            bare_name = true;
        }
    }
    return 0;
}

static int read_names(struct parser *parser, const struct map_word *word)
{
    do {
        const char *start = parser->scanner.next;
        bool bare = !value_starts_quoted(start);
        if (read_name(parser, "=\n;") < 0)
            return -1;
        if (peek(parser) == '=' && word->kind == MAP_FORWARD)
            return finish_assignment(parser, MAP_SET, start, VALUE_DOTENV);
        if (peek(parser) == '=')
            return error_set(parser->error, "%s takes names or globs, with no = or value",
                             word->name);
        if (bare && strchr(name_of(parser), ','))
            return error_set(parser->error, "%s takes names with spaces between them, not commas",
                             word->name);
        if (bare && strcmp(name_of(parser), "-v") == 0)
            continue;
        if (bare && (*start == '-' || strpbrk(name_of(parser), "$`|>")))
            return refuse_code(parser);
        if (map_reader_add(parser->reader, word->kind, name_of(parser), NULL, parser->error) < 0)
            return -1;
    } while (!at_end(parser));
    return 0;
}

static const char *look_up_in(void *env, const char *name)
{
    return env_get(env, name);
}

/* A file is opened now, so its name expands in the publishing shell. */
static int obey_with_path(struct parser *parser, const struct map_word *word)
{
    struct expansion path = {.look_up = look_up_in,
                             .arg = (void *)reader_head(parser->reader),
                             .own_name = "",
                             .text.cap = PATH_MAX};
    const char *template = buffer_text(&parser->value.text);
    if (!path.arg)
        return error_no_memory(parser->error);
    int result = template_scan(template, NULL, NULL, parser->error);
    if (result == 0 && template_expand(template, &path) < 0)
        result = error_set(parser->error, "the file's name reads %s, which this shell doesn't have",
                           path.unset);
    if (result == 0 && path.text.failed)
        result = error_set(parser->error, "the file's name is too long");
    if (result == 0)
        result =
            map_reader_word(parser->reader, word->name, buffer_text(&path.text), parser->error);
    buffer_release(&path.text);
    return result;
}

static int read_rule(struct parser *parser, const struct map_word *word)
{
    if (strchr("\n#", peek(parser)) || (word->syntax != MAP_TAKES_TEXT && at_end(parser)))
        return map_reader_word(parser->reader, word->name, NULL, parser->error);
    if (word->syntax == MAP_TAKES_ASSIGNMENT)
        return read_assignment(parser, word);
    if (word->syntax == MAP_TAKES_NAMES)
        return read_names(parser, word);
    parser->value.style = VALUE_DOTENV;
    parser->value.verbatim =
        parser->verbatim || !word->argument || strcmp(word->argument, "FILE") != 0;
    if (value_read(&parser->scanner, &parser->value, parser->error) < 0 ||
        end_statement(parser) < 0)
        return -1;
    if (parser->value.expands)
        return obey_with_path(parser, word);
    return map_reader_word(parser->reader, word->name, buffer_text(&parser->value.text),
                           parser->error);
}

static int read_section(struct parser *parser)
{
    const char *start = parser->scanner.next + 1;
    size_t length = strcspn(start, "\n#");
    const char *end = memrchr(start, ']', length);
    if (*start == '[' || text_after(start, " -") || memchr(start, '$', length))
        return refuse_code(parser);
    if (!end)
        return error_set(parser->error, "a section needs its closing ], as in [rank=0]");
    parser->scanner.next = end + 1;
    if (!strchr("\n#", peek(parser)))
        return error_set(parser->error, "a section such as [rank=0] stands alone on its line");
    buffer_truncate(&parser->value.text, 0);
    if (buffer_append(&parser->value.text, start, (size_t)(end - start)) < 0)
        return error_no_memory(parser->error);
    return map_reader_word(parser->reader, "on", parser->value.text.data, parser->error);
}

static int refuse_line(struct parser *parser, const char *first)
{
    struct suggestion nearest = {.typed = first};
    for (const struct map_word *word = map_words; word->name; word++)
        suggest_offer(&nearest, word->name);
    suggest_offer(&nearest, "export");
    if (*nearest.hint)
        return error_set(parser->error, "unknown rule '%s'%s", first, nearest.hint);
    const char *remedy = "write NAME=VALUE, or start a comment with #; " SOURCE_REMEDY;
    if (*first == '{')
        remedy = JSON_REMEDY;
    else if (at_end(parser) && !first[strspn(first, TEXT_NAME_BYTES)])
        remedy = "write NAME=VALUE, or forward NAME to copy this shell's value; " SOURCE_REMEDY;
    return error_set(parser->error, "this line is neither a variable nor a rule; %s", remedy);
}

/* Files that are made to be sourced switch exporting on and off. */
static bool pass_shell_switch(struct scanner *scanner)
{
    static const char *const switches[] = {"-a", "+a", "-o allexport", "+o allexport"};
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        const char *after = text_after(scanner->next, switches[i]);
        if (after && strchr("\n#;", after[textfile_blanks(after)])) {
            scanner->next = after;
            return true;
        }
    }
    return false;
}

static int read_statement(struct parser *parser)
{
    static const char *const exporting[] = {"export", "declare", "typeset", NULL};
    static const char *const commands[] = {
        "source", ".",     "module", "ml", "conda", "spack",  "if",   "for",      "while", "case",
        "eval",   "alias", "echo",   "cd", "test",  "ulimit", "exec", "function", NULL};
    const char *start = parser->scanner.next;
    if (*start == '[')
        return read_section(parser);
    if (*start == ';')
        return error_set(parser->error, "a comment starts with #");
    if (read_name(parser, "=\n") < 0)
        return -1;
    if (peek(parser) == '=')
        return finish_assignment(parser, MAP_SET, start, VALUE_DOTENV);

    const char *first = name_of(parser);
    if (text_is_one_of(first, exporting))
        return read_shell_line(parser);
    if (text_is_one_of(first, commands))
        return refuse_code(parser);
    if (strcmp(first, "set") == 0 && pass_shell_switch(&parser->scanner))
        return 0;
    const struct map_word *word = map_word_named(first + (text_after(first, "--") ? 2 : 0));
    return word ? read_rule(parser, word) : refuse_line(parser, first);
}

static int read_line(struct parser *parser)
{
    while (!strchr("\n#", peek(parser))) {
        if (read_statement(parser) < 0)
            return -1;
        parser->reader->place.origin.line += parser->scanner.lines;
        parser->scanner.lines = 0;
        if (peek(parser) == ';')
            parser->scanner.next++;
        else if (text_after(parser->scanner.next, "&&"))
            parser->scanner.next += 2;
    }
    return 0;
}

/* Version 1 had no heading, expanded nothing, and had its templates read the original. What it
 * wrote reads the same as version 2 but for those, so it needs to be known only where it was kept
 * for people to edit: in a Sisyphus job, by the first line, and as a draft of edit, by the name. */
static int64_t read_version(const char *text)
{
    for (const char *line = text; *line == '#'; line += *line == '\n') {
        if (text_after(line, HEADING_START) && strspn(line + strlen(HEADING_START), TEXT_DIGITS))
            return strtol(line + strlen(HEADING_START), NULL, 10);
        line = strchrnul(line, '\n');
    }
    return text_after(text, "# This job's environment; see rankenv-map(5). Once you edit")
               ? 1
               : VERSION;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is map_parser
int parse_mapfile(struct map_reader *reader, char *text, size_t size, struct error *error)
{
    int64_t version = read_version(text);
    if (version > VERSION)
        return error_set(error, "this file was written by a newer rankenv");
    struct parser parser = {.reader = reader,
                            .scanner.next = text,
                            .name = {.style = VALUE_NAME, .verbatim = true},
                            .verbatim = version < VERSION,
                            .error = error};
    bool has_heading = text_after(text, HEADING_START);
    bool is_draft = fnmatch("/*/rankenv-??????.env", reader->place.origin.file, 0) == 0;
    reader->place.reads_original |= version < VERSION || (is_draft && !has_heading);
    if (version == VERSION && !has_heading)
        parser.dump = dump_recognise(text, size, '\n');
    int result;
    while ((result = read_line(&parser)) == 0) {
        const char *end = strchr(parser.scanner.next, '\n');
        if (!end)
            break;
        reader->place.origin.line++;
        parser.scanner.next = end + 1;
    }
    if (result < 0)
        buffer_release(&parser.omitted);
    dump_report(reader, &parser.omitted);
    table_release(&parser.exported);
    buffer_release(&parser.name.text);
    buffer_release(&parser.value.text);
    return result;
}

/* Splits a file into statements; value.c reads the names and values in them. People give us
 * files that were written for shells and other tools, so much of this recognises their syntax,
 * to accept it or to say what to do. An error never quotes a line, because a stray line is often
 * the rest of somebody's key.
 *
 * Tests such as strchr("\n#", byte) also hold for the NUL at the end of the text, and the code
 * relies on that. */
#include "proto/map/mapfile.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "proto/map/builder.h"
#include "proto/map/formats.h"
#include "proto/map/template.h"
#include "proto/map/value.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

#define JSON_REMEDY "for JSON, put --format json before the file"
#define HEADING_START "# rankenv-map "
/* How to know the files that version 1 left for people to edit; see read_version. */
#define VERSION_1_JOB_START "# This job's environment; see rankenv-map(5). Once you edit"
#define VERSION_1_DRAFT_GLOB "/*/rankenv-??????.env"

enum {
    VERSION = 2 /* of map files, as in MAP_FILE_HEADING */
};

const struct map_word map_words[] = {
    {"set", NULL, "NAME=VALUE", "set it, verbatim; NAME=VALUE alone does the same",
     MAP_TAKES_ASSIGNMENT, MAP_SET},
    {"default", NULL, "NAME=VALUE", "set it unless the rank has it", MAP_TAKES_ASSIGNMENT,
     MAP_DEFAULT},
    {"unset", NULL, "GLOB", "remove it", MAP_TAKES_NAMES, MAP_UNSET},
    {"prepend", NULL, "NAME=VALUE", "put VALUE before the node's own list", MAP_TAKES_ASSIGNMENT,
     MAP_PREPEND},
    {"append", NULL, "NAME=VALUE", "put VALUE after it", MAP_TAKES_ASSIGNMENT, MAP_APPEND},
    {"separator", NULL, "TEXT", "use this for \":\" in the lists after it", MAP_TAKES_TEXT, 0},
    {"forward", "-x", "NAME|GLOB", "copy this shell's value", MAP_TAKES_NAMES, MAP_FORWARD},
    {"except", NULL, "GLOB", "leave this out of forwarded globs", MAP_TAKES_NAMES, MAP_EXCEPT},
    {"template", NULL, "NAME=TEXT", "expand $VAR, ${VAR:-TEXT} and $RANKENV_RANK per rank",
     MAP_TAKES_ASSIGNMENT, MAP_TEMPLATE},
    {"templates", NULL, "original|current", "whether later templates see what earlier rules did",
     MAP_TAKES_TEXT, 0},
    {"fallback", NULL, "NAME=VALUE", "what $NAME means where the rank lacks it",
     MAP_TAKES_ASSIGNMENT, MAP_FALLBACK},
    {"clean", NULL, NULL, "start from only the basics and what MPI needs", MAP_TAKES_NOTHING,
     MAP_CLEAN},
    {"keep", NULL, "GLOB", "spare this from --clean", MAP_TAKES_NAMES, MAP_KEEP},
    {"on", NULL, "SCOPE",
     "limit later rules: rank= local-rank= host= role= app= gpu= nic=", MAP_TAKES_TEXT, 0},
    {"role", NULL, "NAME=RANKS", "name ranks: server=0-1, worker=2-, worker=app:1",
     MAP_TAKES_ASSIGNMENT, MAP_ROLE},
    {"env", NULL, "NAME", "MXNet's spelling of --forward", MAP_TAKES_NAMES, MAP_FORWARD},
    {"env-server", NULL, "NAME:VALUE", "set it for the role server", MAP_TAKES_TEXT, 0},
    {"env-worker", NULL, "NAME:VALUE", "set it for the role worker", MAP_TAKES_TEXT, 0},
    {"secret", NULL, "GLOB", "never show this value", MAP_TAKES_NAMES, MAP_SECRET},
    {"require", NULL, "NAME[=GLOB]", "start no rank that lacks it, or has another value",
     MAP_TAKES_NAMES, MAP_REQUIRE},
    {"same", NULL, "GLOB", "end the launch if two ranks differ in it", MAP_TAKES_NAMES, MAP_SAME},
    {"mkdir", NULL, "NAME", "make the folder that it names, on the rank's node", MAP_TAKES_NAMES,
     MAP_MKDIR},
    {"file", "-f", "FILE", "the rules in a map or .env file; - is stdin", MAP_TAKES_TEXT, 0},
    {"source", NULL, "FILE", "run this script here in bash, and carry what it changes",
     MAP_TAKES_TEXT, 0},
    {"format", NULL, "FORMAT", "read later files as map, docker, json or env0", MAP_TAKES_TEXT, 0},
    {"preset", NULL, "NAME", "gpu, threads, nic, torch, jax and others, or your own map",
     MAP_TAKES_TEXT, 0},
    {0},
};

const struct map_word *map_word_named(const char *name)
{
    for (const struct map_word *word = map_words; word->name; word++)
        if (strcmp(name, word->name) == 0)
            return word;
    return NULL;
}

struct mapfile_parser {
    struct builder *builder;
    mapfile_word_handler *handle_word;
    void *handler_arg;
    struct value_scanner scanner;
    struct value name;
    struct value value;
    bool verbatim; /* nothing expands in the whole file */
    enum dump_kind dump;
    struct buffer omitted; /* from a dump */
    struct table exported; /* the names that the present export line has set */
    struct error *error;
};

static int call_handler(struct mapfile_parser *parser, const char *word, const char *argument)
{
    return parser->handle_word(parser->handler_arg, word, argument, parser->error);
}

/* Moves past any blanks, and returns the byte after them. */
static char peek_past_blanks(struct mapfile_parser *parser)
{
    parser->scanner.next += textfile_blanks(parser->scanner.next);
    return *parser->scanner.next;
}

/* The same on a shell's line, which a backslash continues. */
static char peek_past_continuations(struct mapfile_parser *parser)
{
    while (peek_past_blanks(parser) == '\\' && parser->scanner.next[1] == '\n') {
        parser->scanner.next += 2;
        parser->scanner.lines++;
    }
    return *parser->scanner.next;
}

static bool at_statement_end(struct mapfile_parser *parser)
{
    return strchr("\n#;", peek_past_blanks(parser)) || text_after(parser->scanner.next, "&&");
}

static int refuse_shell_code(struct mapfile_parser *parser)
{
    return error_set(parser->error, "this line is shell code; " SOURCE_REMEDY);
}

static int end_statement(struct mapfile_parser *parser)
{
    if (at_statement_end(parser))
        return 0;
    if (parser->scanner.lines > 0)
        return error_set(parser->error,
                         "a quote opens here and closes on line %u, with more after it; is a "
                         "closing quote missing?",
                         parser->builder->context.origin.line + parser->scanner.lines);
    return error_set(parser->error, "there is more after the closing quote; quote the whole value");
}

static const char *current_name(const struct mapfile_parser *parser)
{
    return buffer_text(&parser->name.text);
}

/* Reads a name, a glob or the word of a rule into parser->name. Without quotes it ends at a
 * blank or at one of `stops`. */
static int read_name(struct mapfile_parser *parser, const char *stops)
{
    struct value_scanner *scanner = &parser->scanner;
    struct buffer *name = &parser->name.text;
    peek_past_blanks(parser);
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
static int check_bare_name(struct mapfile_parser *parser)
{
    const char *name = current_name(parser);
    if (!*name)
        return 0;
    char last = name[strlen(name) - 1];
    if (last == '+')
        return error_set(parser->error, "+= can't be used here; write append NAME=VALUE");
    if (last == '?')
        return error_set(parser->error, "?= can't be used here; write default NAME=VALUE");
    if (last == ':')
        return error_set(parser->error, ":= can't be used here; write NAME=VALUE");
    if (*name == ';' || text_after(name, "//"))
        return error_set(parser->error, "a comment starts with #");
    if (text_after(name, "$env:") || text_after(name, "--") || strpbrk(name, "\"{"))
        return error_set(parser->error,
                         "expected NAME=VALUE; put an unusual name in quotes; " JSON_REMEDY);
    return 0;
}

/* Takes the "+" off a name that stands before "+=". */
static bool strip_append_plus(struct mapfile_parser *parser)
{
    const char *name = current_name(parser);
    size_t length = template_name_length(name, false);
    if (parser->verbatim || !length || strcmp(name + length, "+") != 0)
        return false;
    buffer_truncate(&parser->name.text, length);
    return true;
}

/* Turns the value of NAME+=VALUE into the template ${NAME}VALUE. */
static int prefix_value_with_own_name(struct mapfile_parser *parser)
{
    struct buffer both = {0};
    buffer_format(&both, "${%s}", current_name(parser));
    for (const char *byte = buffer_text(&parser->value.text); *byte; byte++) {
        if (*byte == '$' && !parser->value.expands)
            buffer_add_char(&both, '$');
        buffer_add_char(&both, *byte);
    }
    buffer_release(&parser->value.text);
    parser->value.text = both;
    parser->value.expands = true;
    return both.failed ? error_no_memory(parser->error) : 0;
}

/* Whether the next word of an export line is a name to export, and not the rest of a value. It
 * is if the map or the head has such a variable. */
static bool is_known_name(struct mapfile_parser *parser)
{
    const char *start = parser->scanner.next;
    size_t length = template_name_length(start, false);
    if (!length || !(strchr("\n;", start[length]) || textfile_blank(start + length)))
        return false;
    char *name = strndup(start, length);
    const struct env *head = builder_head(parser->builder);
    bool known =
        name && (table_get(&parser->builder->written, name) || (head && env_get(head, name)));
    free(name);
    return known;
}

static int read_shell_value(struct mapfile_parser *parser)
{
    struct value_scanner start = parser->scanner;
    if (value_read(&parser->scanner, &parser->value, parser->error) < 0)
        return -1;
    size_t length = (size_t)(parser->scanner.next - start.next);
    bool has_quotes = memchr(start.next, '"', length) || memchr(start.next, '\'', length);
    char next = peek_past_continuations(parser);
    if (at_statement_end(parser) || value_starts_assignment(parser->scanner.next) ||
        is_known_name(parser))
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

static int refuse_if_just_exported(void *arg, const char *name, struct error *error)
{
    const struct mapfile_parser *parser = arg;
    if (!table_get(&parser->exported, name))
        return 0;
    return error_set(error,
                     "a shell would give $%s the value that it had before this export; set it in "
                     "an export of its own",
                     name);
}

/* Adds the rule for the name and the value that have been read. */
static int add_assignment(struct mapfile_parser *parser, enum map_kind kind)
{
    const struct value *value = &parser->value;
    const char *text = buffer_text(&value->text);
    if (parser->dump &&
        formats_dump_omits(parser->builder, current_name(parser), text, &parser->omitted))
        return 0;
    if (value->expands && value->style == VALUE_SHELL &&
        template_scan(text, refuse_if_just_exported, parser, parser->error) < 0)
        return -1;
    if (value->warning)
        builder_warn(parser->builder, "the value of %.80s %s", current_name(parser),
                     value->warning);
    if (builder_add_value(parser->builder, kind, current_name(parser), text, value->expands,
                          parser->error) < 0)
        return -1;
    char *name = table_get(&parser->builder->written, current_name(parser));
    if (value->style == VALUE_SHELL && name && table_put(&parser->exported, name, name) < 0)
        return error_no_memory(parser->error);
    return 0;
}

/* All of a line that env wrote is the value. */
static int read_dumped_value(struct mapfile_parser *parser)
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

/* Reads the "=" and the value after a name that began at `start`, and adds the rule. */
static int finish_assignment(struct mapfile_parser *parser, enum map_kind kind, const char *start,
                             enum value_style style)
{
    bool bare_name = !value_starts_quoted(start);
    bool appends = bare_name && kind == MAP_SET && strip_append_plus(parser);
    parser->scanner.next++;
    if (text_after(current_name(parser), "BASH_FUNC_") && text_after(parser->scanner.next, "() {"))
        return error_set(parser->error, "env's lines can't be told from those of an exported "
                                        "function; write the file with env -0, and read it with "
                                        "--format env0");
    if (bare_name && check_bare_name(parser) < 0)
        return -1;
    parser->value.style = style;
    parser->value.verbatim = parser->verbatim || kind == MAP_TEMPLATE || kind == MAP_ROLE ||
                             kind == MAP_FALLBACK || kind == MAP_REQUIRE;
    int result;
    if (parser->dump == DUMP_OF_ENV && kind == MAP_SET && style == VALUE_DOTENV)
        result = read_dumped_value(parser);
    else if (style == VALUE_SHELL && kind != MAP_REQUIRE)
        result = read_shell_value(parser);
    else
        result = value_read(&parser->scanner, &parser->value, parser->error);
    if (result < 0)
        return -1;
    if (appends && prefix_value_with_own_name(parser) < 0)
        return -1;

    bool is_one_line = !parser->scanner.lines;
    peek_past_continuations(parser);
    /* As in A="1" B="2". An export line looks at what follows by itself. */
    bool another_follows =
        kind == MAP_SET && is_one_line && value_starts_assignment(parser->scanner.next);
    if (style == VALUE_DOTENV && !another_follows && end_statement(parser) < 0)
        return -1;
    return add_assignment(parser, kind);
}

static int read_assignment(struct mapfile_parser *parser, const struct map_word *word)
{
    const char *start = parser->scanner.next;
    if (word->kind == MAP_SET && strchr("-+", *start))
        return refuse_shell_code(parser);
    if (read_name(parser, "=\n") < 0)
        return -1;
    if (peek_past_blanks(parser) != '=')
        return error_set(parser->error, "%s takes %s, and the = is missing", word->name,
                         word->argument);
    return finish_assignment(parser, word->kind, start, VALUE_DOTENV);
}

/* Reads what follows export or declare: options, then assignments, and bare names, which add no
 * rule. */
static int read_shell_line(struct mapfile_parser *parser)
{
    table_release(&parser->exported);
    bool after_bare_name = false;
    while (peek_past_continuations(parser) && !at_statement_end(parser)) {
        const char *start = parser->scanner.next;
        if (strchr("$`", *start) || text_after(start, "\"$"))
            return refuse_shell_code(parser);
        if (read_name(parser, "=\n;") < 0)
            return -1;
        if (peek_past_blanks(parser) == '=') {
            if (finish_assignment(parser, MAP_SET, start, VALUE_SHELL) < 0)
                return -1;
        } else if (*start == '-' && !after_bare_name) {
            /* These options are for arrays, functions, references and ending an export. */
            if (strpbrk(current_name(parser), "aAfn"))
                return error_set(parser->error,
                                 "only plain variables can be exported here; " SOURCE_REMEDY);
        } else if (strchr(current_name(parser), '=')) {
            return error_set(parser->error,
                             "put the quotes around the value alone: NAME=\"VALUE\"");
        } else if (strspn(start, TEXT_NAME_BYTES) < strlen(current_name(parser)) ||
                   !*current_name(parser)) {
            return error_set(parser->error, "expected NAME=VALUE, and the = is missing");
        } else {
            after_bare_name = true;
        }
    }
    return 0;
}

static int read_names(struct mapfile_parser *parser, const struct map_word *word)
{
    do {
        const char *start = parser->scanner.next;
        bool bare = !value_starts_quoted(start);
        if (read_name(parser, "=\n;") < 0)
            return -1;
        if (peek_past_blanks(parser) == '=' && word->kind == MAP_FORWARD)
            return finish_assignment(parser, MAP_SET, start, VALUE_DOTENV);
        if (peek_past_blanks(parser) == '=' && word->kind == MAP_REQUIRE) {
            if (finish_assignment(parser, MAP_REQUIRE, start, VALUE_SHELL) < 0)
                return -1;
            continue;
        }
        if (peek_past_blanks(parser) == '=')
            return error_set(parser->error, "%s takes names or globs, with no = or value",
                             word->name);
        if (bare && strchr(current_name(parser), ','))
            return error_set(parser->error, "%s takes names with spaces between them, not commas",
                             word->name);
        if (bare && strcmp(current_name(parser), "-v") == 0)
            continue; /* as in a shell's unset -v NAME */
        if (bare && (*start == '-' || strpbrk(current_name(parser), "$`|>")))
            return refuse_shell_code(parser);
        if (builder_add(parser->builder, word->kind, current_name(parser), NULL, parser->error) < 0)
            return -1;
    } while (!at_statement_end(parser));
    return 0;
}

static const char *look_up_in_env(void *env, const char *name)
{
    return env_get(env, name);
}

/* A file is opened now, so its name expands in the publishing shell. */
static int handle_word_with_path(struct mapfile_parser *parser, const struct map_word *word)
{
    struct expansion path = {.look_up = look_up_in_env,
                             .arg = (void *)builder_head(parser->builder),
                             .own_name = "",
                             .text.cap = PATH_MAX};
    const char *template = buffer_text(&parser->value.text);
    if (!path.arg)
        return error_no_memory(parser->error);
    if (template_scan(template, NULL, NULL, parser->error) < 0)
        return -1;
    int result;
    bool failed = template_expand(template, &path) < 0;
    if (failed && !*path.unset)
        result = error_set(parser->error, "the file's name %s", path.fault.text);
    else if (failed)
        result = error_set(parser->error, "the file's name reads %s, which this shell doesn't have",
                           path.unset);
    else if (path.text.failed)
        result = error_set(parser->error, "the file's name is too long");
    else
        result = call_handler(parser, word->name, buffer_text(&path.text));
    buffer_release(&path.text);
    return result;
}

static int read_rule(struct mapfile_parser *parser, const struct map_word *word)
{
    if (strchr("\n#", peek_past_blanks(parser)) ||
        (word->syntax != MAP_TAKES_TEXT && at_statement_end(parser)))
        return call_handler(parser, word->name, NULL);
    if (word->syntax == MAP_TAKES_ASSIGNMENT)
        return read_assignment(parser, word);
    if (word->syntax == MAP_TAKES_NAMES)
        return read_names(parser, word);
    parser->value.style = VALUE_DOTENV;
    bool takes_file = word->argument && strcmp(word->argument, "FILE") == 0;
    parser->value.verbatim = parser->verbatim || !takes_file;
    if (value_read(&parser->scanner, &parser->value, parser->error) < 0)
        return -1;
    if (end_statement(parser) < 0)
        return -1;
    if (parser->value.expands)
        return handle_word_with_path(parser, word);
    return call_handler(parser, word->name, buffer_text(&parser->value.text));
}

static int read_section(struct mapfile_parser *parser)
{
    const char *start = parser->scanner.next + 1;
    size_t length = strcspn(start, "\n#");
    const char *end = memrchr(start, ']', length);
    /* A shell's tests start with a bracket too. */
    if (*start == '[' || text_after(start, " -") || memchr(start, '$', length))
        return refuse_shell_code(parser);
    if (!end)
        return error_set(parser->error, "a section needs its closing ], as in [rank=0]");
    parser->scanner.next = end + 1;
    if (!strchr("\n#", peek_past_blanks(parser)))
        return error_set(parser->error, "a section such as [rank=0] stands alone on its line");
    buffer_truncate(&parser->value.text, 0);
    if (buffer_append(&parser->value.text, start, (size_t)(end - start)) < 0)
        return error_no_memory(parser->error);
    return call_handler(parser, "on", parser->value.text.data);
}

static int refuse_line(struct mapfile_parser *parser, const char *first)
{
    struct suggestion nearest = {.typed = first};
    for (const struct map_word *word = map_words; word->name; word++)
        text_suggest(&nearest, word->name);
    text_suggest(&nearest, "export");
    if (*nearest.hint)
        return error_set(parser->error, "unknown rule '%s'%s", first, nearest.hint);
    const char *remedy = "write NAME=VALUE, or start a comment with #; " SOURCE_REMEDY;
    if (*first == '{')
        remedy = JSON_REMEDY;
    else if (at_statement_end(parser) && !first[strspn(first, TEXT_NAME_BYTES)])
        remedy = "write NAME=VALUE, or forward NAME to copy this shell's value; " SOURCE_REMEDY;
    return error_set(parser->error, "this line is neither a variable nor a rule; %s", remedy);
}

/* Files that are made to be sourced switch exporting on and off. */
static bool skip_allexport_switch(struct value_scanner *scanner)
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

static int read_statement(struct mapfile_parser *parser)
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
    if (peek_past_blanks(parser) == '=')
        return finish_assignment(parser, MAP_SET, start, VALUE_DOTENV);

    const char *first = current_name(parser);
    if (text_is_one_of(first, exporting))
        return read_shell_line(parser);
    if (text_is_one_of(first, commands))
        return refuse_shell_code(parser);
    if (strcmp(first, "set") == 0 && skip_allexport_switch(&parser->scanner))
        return 0;
    const char *as_option = text_after(first, "--");
    const struct map_word *word = map_word_named(as_option ? as_option : first);
    if (!word)
        return refuse_line(parser, first);
    return read_rule(parser, word);
}

static int read_line(struct mapfile_parser *parser)
{
    while (!strchr("\n#", peek_past_blanks(parser))) {
        if (read_statement(parser) < 0)
            return -1;
        parser->builder->context.origin.line += parser->scanner.lines;
        parser->scanner.lines = 0;
        if (peek_past_blanks(parser) == ';')
            parser->scanner.next++;
        else if (text_after(parser->scanner.next, "&&"))
            parser->scanner.next += 2;
    }
    return 0;
}

static int read_lines(struct mapfile_parser *parser)
{
    for (;;) {
        if (read_line(parser) < 0)
            return -1;
        const char *end = strchr(parser->scanner.next, '\n');
        if (!end)
            return 0;
        parser->builder->context.origin.line++;
        parser->scanner.next = end + 1;
    }
}

/* Version 1 had no heading, expanded nothing, and had its templates read the original. Apart from
 * that, what it wrote reads the same as version 2. So it needs to be known only where it was kept
 * for people to edit: in a Sisyphus job, by the first line, and as a draft of `rankenv edit`, by
 * the file's name. */
static int64_t read_version(const char *text)
{
    const char *line = text;
    while (*line == '#') {
        const char *number = text_after(line, HEADING_START);
        if (number && strspn(number, TEXT_DIGITS))
            return strtol(number, NULL, 10);
        line = strchrnul(line, '\n');
        if (*line)
            line++;
    }
    return text_after(text, VERSION_1_JOB_START) ? 1 : VERSION;
}

int mapfile_parse(struct builder *builder, const char *text, size_t size,
                  mapfile_word_handler *handle_word, void *arg, struct error *error)
{
    int64_t version = read_version(text);
    if (version > VERSION)
        return error_set(error, "this file was written by a newer rankenv");
    struct mapfile_parser parser = {.builder = builder,
                                    .handle_word = handle_word,
                                    .handler_arg = arg,
                                    .scanner.next = text,
                                    .name = {.style = VALUE_NAME, .verbatim = true},
                                    .verbatim = version < VERSION,
                                    .error = error};
    bool has_heading = text_after(text, HEADING_START);
    bool is_draft = fnmatch(VERSION_1_DRAFT_GLOB, builder->context.origin.file, 0) == 0;
    if (version < VERSION || (is_draft && !has_heading))
        builder->context.reads_original = true;
    if (version == VERSION && !has_heading)
        parser.dump = formats_recognise_dump(text, size, '\n');

    int result = read_lines(&parser);
    if (result == 0)
        formats_report_omitted(builder, &parser.omitted);
    buffer_release(&parser.omitted);
    table_release(&parser.exported);
    buffer_release(&parser.name.text);
    buffer_release(&parser.value.text);
    return result;
}

/* A value is built as a template, with each plain dollar sign doubled, and is made plain again
 * at the end if nothing in it expands. Tests such as strchr("\n#", byte) also hold for the NUL
 * at the end of the text, and the code relies on that. */
#include "proto/map/value.h"

#include <string.h>

#include "proto/map/formula.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

enum {
    MAX_BRACE_DEPTH = 64, /* which bounds the recursion */
    MAX_USER_LENGTH = 64,
    LAST_CODE_POINT = 0x10ffff,
};

/* Pairs: what follows a backslash, and what the two mean. */
static const char double_quote_escapes[] = "n\nt\tr\r\"\"\\\\$$``";
static const char bash_escapes[] = "n\nt\tr\r\"\"\\\\''a\ab\be\033E\033f\fv\v?\?";

struct value_parser {
    struct value_scanner *scanner;
    struct value *value;
    struct error *error;
    int depth;            /* of ${ } */
    bool keeps_backticks; /* see is_from_version_1_writer */
    bool quotes_span_lines;
    enum {
        UNDECIDED,
        BACKSLASH_IS_PLAIN,
        BACKSLASH_ESCAPES
    } before_single_quote; /* decided once for a value, by escapes_quote */
};

bool value_starts_quoted(const char *text)
{
    return *text == '"' || *text == '\'' || (*text == '$' && text[1] == '\'');
}

bool value_starts_assignment(const char *text)
{
    size_t length = *text == '\n' ? 0 : strspn(text, TEXT_NAME_BYTES);
    return length > 0 && (text[length] == '=' || text_after(text + length, "+="));
}

/* Appends a byte that stands for itself, escaped as a template needs. */
static void append_literal(struct value_parser *parser, char byte)
{
    if (!parser->value->verbatim && (byte == '$' || (byte == '}' && parser->depth)))
        buffer_add_char(&parser->value->text, '$');
    buffer_add_char(&parser->value->text, byte);
}

static void copy_byte(struct value_parser *parser)
{
    char byte = *parser->scanner->next++;
    parser->scanner->lines += byte == '\n';
    append_literal(parser, byte);
}

/* Whether it is ASCII that stands for itself in any value, whatever is around it. */
static bool is_ordinary(char byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
           (byte >= ',' && byte <= '9') || byte == '_';
}

/* Most of a large file is such bytes, and is copied in runs. Returns whether there were any. */
static bool copy_ordinary_bytes(struct value_parser *parser)
{
    const char *start = parser->scanner->next;
    const char *end = start;
    while (is_ordinary(*end))
        end++;
    buffer_append(&parser->value->text, start, (size_t)(end - start));
    parser->scanner->next = end;
    return end > start;
}

static bool skip_continuation(struct value_scanner *scanner)
{
    if (!text_after(scanner->next, "\\\n"))
        return false;
    scanner->next += 2;
    scanner->lines++;
    return true;
}

static int refuse_shell_code(struct value_parser *parser, const char *what)
{
    return error_set(parser->error,
                     "%s is shell code; put the value in single quotes if it is only text, or "
                     "else, " SOURCE_REMEDY,
                     what);
}

/* Returns -1 if it is no digit in this base, which is 16 at most. */
static int digit_value(char digit, int base)
{
    int value = -1;
    if (digit >= '0' && digit <= '9')
        value = digit - '0';
    else if (digit >= 'a' && digit <= 'f')
        value = digit - 'a' + 10;
    else if (digit >= 'A' && digit <= 'F')
        value = digit - 'A' + 10;
    return value < base ? value : -1;
}

/* Reads from `least` to `most` digits at *text, and moves past them. Returns -1 if there are fewer.
 */
static int64_t read_code(const char **text, int least, int most, int base)
{
    int64_t code = 0;
    int count = 0;
    for (; count < most && digit_value(**text, base) >= 0; count++)
        code = code * base + digit_value(*(*text)++, base);
    return count < least ? -1 : code;
}

/* Reads a backslash and what it escapes, by one of the tables above. An unknown escape stays as
 * it is. */
static int read_escape(struct value_parser *parser, const char *escapes)
{
    const char *after = ++parser->scanner->next;
    for (const char *pair = escapes; *pair; pair += 2) {
        if (*pair == *after) {
            parser->scanner->next++;
            append_literal(parser, pair[1]);
            return 0;
        }
    }
    bool bash = escapes == bash_escapes;
    bool is_unicode = bash && (*after == 'u' || *after == 'U');
    if (bash && *after == 'c')
        return error_set(parser->error, "\\c can't be used here; write the byte as \\xHH");
    const char *end = after + (is_unicode || *after == 'x');
    int64_t code = -1;
    if (is_unicode)
        code = read_code(&end, 1, *after == 'u' ? 4 : 8, 16);
    else if (*after == 'x')
        code = read_code(&end, bash ? 1 : 2, 2, 16);
    else if (bash)
        code = read_code(&end, 1, 3, 8);
    if (code == 0)
        return error_set(parser->error, "no variable can hold a NUL byte");
    if (code < 0 || code > (is_unicode ? LAST_CODE_POINT : 0xff)) {
        append_literal(parser, '\\');
        return 0;
    }
    parser->scanner->next = end;
    if (is_unicode && code >= 0x80)
        textfile_add_utf8(&parser->value->text, (uint32_t)code);
    else
        append_literal(parser, (char)code);
    return 0;
}

/* Whether the \' here is an escaped quote, as in 'it\'s', and not the end of a value such as
 * 'C:\dir\'. Only the first has an odd number of quotes to come. */
static bool escapes_quote(struct value_parser *parser)
{
    const char *after = parser->scanner->next + 2;
    const char *word = after + textfile_blanks(after);
    if (strchr("\n#", *word) || parser->value->style == VALUE_NAME)
        return false;
    if (parser->before_single_quote == UNDECIDED) {
        size_t quotes = 0;
        for (const char *at = after; !strchr("\n", *at); at++) {
            if (quotes > 0 && textfile_blank(at))
                break;
            quotes += *at == '\'' && at[-1] != '\\';
        }
        bool goes_on =
            *after == '\\' || *after == ';' || (word > after && value_starts_assignment(word));
        parser->before_single_quote =
            quotes % 2 && !goes_on ? BACKSLASH_ESCAPES : BACKSLASH_IS_PLAIN;
    }
    return parser->before_single_quote == BACKSLASH_ESCAPES;
}

static int read_byte_or_construct(struct value_parser *parser, bool quoted);

/* Reads '...', "..." or bash's $'...'. */
static int read_quoted(struct value_parser *parser)
{
    struct value_scanner *scanner = parser->scanner;
    bool bash = *scanner->next == '$';
    scanner->next += bash;
    char quote = *scanner->next++;
    while (*scanner->next != quote) {
        int result = 0;
        if (!*scanner->next)
            return error_set(parser->error, "the %c that opens here is never closed", quote);
        parser->quotes_span_lines |= *scanner->next == '\n';
        if (quote == '"') {
            result = read_byte_or_construct(parser, true);
        } else if (bash && *scanner->next == '\\') {
            result = read_escape(parser, bash_escapes);
        } else {
            if (text_after(scanner->next, "\\'") && escapes_quote(parser))
                scanner->next++;
            if (!copy_ordinary_bytes(parser))
                copy_byte(parser);
        }
        if (result < 0)
            return -1;
    }
    scanner->next++;
    return 0;
}

/* Returns false if there is no such user. `length` is at most MAX_USER_LENGTH. */
static bool append_home_of(struct value_parser *parser, const char *name, size_t length)
{
    char user[MAX_USER_LENGTH + 1];
    struct buffer home = {0};
    *(char *)mempcpy(user, name, length) = '\0';
    subprocess_account_field(user, ACCOUNT_HOME, &home);
    for (const char *byte = buffer_text(&home); *byte; byte++)
        append_literal(parser, *byte);
    bool found = home.size > 0;
    buffer_release(&home);
    return found;
}

/* Reads a ~ or ~USER if one is here. A shell looks for it at the start of a value and after a
 * colon. A bare ~ becomes ${HOME}, which is each rank's own. */
static void read_tilde(struct value_parser *parser)
{
    const char *name = parser->scanner->next + 1;
    if (*parser->scanner->next != '~' || parser->value->verbatim)
        return;
    size_t length = strspn(name, TEXT_LETTERS) ? strspn(name, TEXT_NAME_BYTES "-.") : 0;
    const char *end = name + length;
    if (!strchr("/:;\n", *end) && !textfile_blank(end) && !(*end == '}' && parser->depth))
        return;
    if (length == 0) {
        buffer_add_text(&parser->value->text, "${HOME}");
        parser->value->expands = true;
    } else if (length > MAX_USER_LENGTH || !append_home_of(parser, name, length)) {
        return;
    }
    parser->scanner->next = end;
}

/* Reads the TEXT of ${NAME:-TEXT}, and passes the closing brace. */
static int read_operand(struct value_parser *parser, bool quoted)
{
    struct value_scanner *scanner = parser->scanner;
    if (++parser->depth > MAX_BRACE_DEPTH)
        return error_set(parser->error, "braces are nested over the limit of 64 deep");
    if (!quoted)
        read_tilde(parser);
    while (*scanner->next != '}') {
        if (strchr("\n", *scanner->next))
            return error_set(parser->error, "a ${ has no }");
        int result = 0;
        if (text_after(scanner->next, "\\}")) {
            scanner->next++;
            copy_byte(parser);
        } else if (quoted ? *scanner->next == '"' : value_starts_quoted(scanner->next)) {
            result = read_quoted(parser);
        } else {
            result = read_byte_or_construct(parser, quoted);
        }
        if (result < 0)
            return -1;
    }
    scanner->next++;
    parser->depth--;
    return 0;
}

/* Reads $NAME or ${...}, and always writes it with braces. */
static int read_reference(struct value_parser *parser, bool quoted)
{
    struct value_scanner *scanner = parser->scanner;
    struct buffer *text = &parser->value->text;
    bool braced = scanner->next[1] == '{';
    const char *name = scanner->next + 1 + braced;
    const char *end = name + template_name_length(name, braced);
    parser->value->expands = true;
    buffer_add_text(text, "${");
    buffer_append(text, name, (size_t)(end - name));
    scanner->next = end;
    if (braced && (*end != '}' || end == name)) {
        const char *sign = end + (*end == ':');
        if (strchr("\n", *sign))
            return error_set(parser->error, "a ${ has no }");
        if (end == name || !strchr("-+?", *sign))
            return refuse_shell_code(parser,
                                     "a ${ with anything but a name and one of :- - :+ + :? ?");
        scanner->next = sign + 1;
        buffer_append(text, end, (size_t)(scanner->next - end));
        if (read_operand(parser, quoted) < 0)
            return -1;
    } else {
        scanner->next += braced;
    }
    buffer_add_char(text, '}');
    return 0;
}

/* A formula is written the same in a file and in a template. */
static int read_formula(struct value_parser *parser)
{
    const char *start = parser->scanner->next;
    const char *end = formula_scan(start, NULL, NULL, parser->error);
    if (!end)
        return error_set_hint(parser->error, SOURCE_REMEDY);
    buffer_append(&parser->value->text, start, (size_t)(end - start));
    parser->value->expands = true;
    parser->scanner->next = end;
    return 0;
}

static int read_dollar(struct value_parser *parser, bool quoted)
{
    const char *after = parser->scanner->next + 1;
    if (formula_starts(parser->scanner->next))
        return read_formula(parser);
    if (*after == '(')
        return refuse_shell_code(parser, "$(");
    if (*after == '{' || template_name_length(after, false))
        return read_reference(parser, quoted);
    /* $1, $$ and their like mean something only in a running shell. */
    bool special = *after && strchr(TEXT_DIGITS "$@*#?!", *after);
    if ((special || *after == '[' || (*after == '"' && !quoted)) &&
        parser->value->style == VALUE_SHELL)
        return refuse_shell_code(parser, "a $ that no name follows");
    if (special && !quoted)
        parser->value->warning = "keeps a $ that a shell would expand; put it in single quotes";
    copy_byte(parser);
    if (*after == '$')
        copy_byte(parser);
    return 0;
}

/* Reads plain bytes, or all that one byte starts, within double quotes or in a shell's word. */
static int read_byte_or_construct(struct value_parser *parser, bool quoted)
{
    struct value_scanner *scanner = parser->scanner;
    const char *here = scanner->next;
    bool expands = !parser->value->verbatim;
    if (copy_ordinary_bytes(parser) || skip_continuation(scanner))
        return 0;
    if (*here == '\\' && quoted)
        return read_escape(parser, double_quote_escapes);
    if (*here == '$' && expands)
        return read_dollar(parser, quoted);
    if (*here == '`' && expands && here[1 + strcspn(here + 1, "`\n")] == '`') {
        if (!parser->keeps_backticks)
            return refuse_shell_code(parser, "text in backticks");
        parser->value->warning = "keeps its backticks; write \\` for them, or " SOURCE_REMEDY;
    }
    if (*here == '\\' && here[1])
        scanner->next++;
    copy_byte(parser);
    if (*here == ':' && !quoted)
        read_tilde(parser);
    return 0;
}

static bool ends_word(const struct value_parser *parser, bool after_quote)
{
    static const char *const stops[] = {
        [VALUE_NAME] = "\n=", [VALUE_DOTENV] = "\n;", [VALUE_SHELL] = "\n;&|<>()"};
    const char *here = parser->scanner->next;
    enum value_style style = parser->value->style;
    return strchr(stops[style], *here) || textfile_blank(here) ||
           (*here == '#' && after_quote && style == VALUE_DOTENV);
}

/* Reads a shell's word: parts with and without quotes that touch. */
static int read_word(struct value_parser *parser)
{
    struct value_scanner *scanner = parser->scanner;
    const char *start = scanner->next;
    bool after_quote = false;
    bool any_quote = false;
    bool bare_between = false; /* unquoted text stands between two quoted parts */
    read_tilde(parser);
    while (!ends_word(parser, after_quote)) {
        const char *here = scanner->next;
        bool quoted = value_starts_quoted(here);
        bare_between |= quoted && any_quote && !after_quote;
        /* A shell would drop the inner quotes of "{"a":1}", which nobody means. */
        if (bare_between && (parser->quotes_span_lines || text_after(start, "\"{\"")))
            break;
        int result = quoted ? read_quoted(parser) : read_byte_or_construct(parser, false);
        if (result < 0)
            return -1;
        any_quote |= quoted;
        after_quote = quoted || text_after(here, "\\'"); /* how shells write 'it'\''s' */
    }
    bool is_shell = parser->value->style == VALUE_SHELL || parser->value->expands;
    if (bare_between && (!is_shell || value_starts_quoted(scanner->next)))
        return error_set(parser->error,
                         "a quote is unmatched, or stands inside quotes of its own kind; "
                         "close it, or write \\\" within double quotes");
    return 0;
}

/* Whether another statement follows the ";" or "&&" here. Connection strings and media types
 * have semicolons too, before names of their own, so NAME= counts only in capitals, after a
 * blank, and if the value has had no "=" so far. */
static bool starts_statement(const char *semicolon, bool after_equals)
{
    static const char *const words[] = {"export", "unset", "declare", "typeset"};
    if (*semicolon == '&')
        semicolon++;
    const char *next = semicolon + 1 + textfile_blanks(semicolon + 1);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (text_after(next, words[i]) && textfile_blank(next + strlen(words[i])))
            return true;
    size_t capitals = strspn(next, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_" TEXT_DIGITS);
    return next > semicolon + 1 && capitals && next[capitals] == '=' && !after_equals;
}

/* Whether a value without quotes ends at the scanner. `after` is past any blanks there. */
static bool ends_bare_value(const struct value_parser *parser, const char *after, bool after_equals)
{
    bool has_blanks = after > parser->scanner->next;
    if (has_blanks && strchr("\n#", *after))
        return true;
    if (has_blanks && parser->value->style == VALUE_SHELL && value_starts_assignment(after))
        return true;
    if (parser->value->verbatim)
        return false;
    const char *next_line = text_after(after, "\\\n");
    if (has_blanks && next_line && value_starts_assignment(next_line + textfile_blanks(next_line)))
        return true;
    return (*after == ';' || text_after(after, "&&")) && starts_statement(after, after_equals);
}

/* Reads up to the line's end, a comment or the next statement, without the blanks before them.
 * Quotes and backslashes are plain, but for \$. */
static int read_bare(struct value_parser *parser)
{
    struct value_scanner *scanner = parser->scanner;
    bool after_equals = false;
    read_tilde(parser);
    while (!strchr("\n", *scanner->next)) {
        const char *after = scanner->next + textfile_blanks(scanner->next);
        if (ends_bare_value(parser, after, after_equals))
            break;
        while (scanner->next < after)
            copy_byte(parser);
        after_equals |= *after == '=';
        if (*after == '\\') {
            if (after[1] == '$' && !parser->value->verbatim)
                scanner->next++;
            copy_byte(parser);
        } else if (read_byte_or_construct(parser, false) < 0) {
            return -1;
        }
    }
    return 0;
}

/* Version 1 of our own writers left backticks unescaped, and used double quotes only for a value
 * with a single quote or an unprintable character in it. */
static bool is_from_version_1_writer(const char *text)
{
    bool needs_double_quotes = false;
    if (*text != '"')
        return false;
    for (text++; !strchr("\"\n", *text); text++) {
        needs_double_quotes |= *text == '\'' || (*text == '\\' && strchr("ntx", text[1]));
        if (*text == '\\' && text[1])
            text++;
    }
    return needs_double_quotes && *text == '"' &&
           strchr("\n#", text[1 + textfile_blanks(text + 1)]);
}

/* Undoes the escapes of append_literal, in a text that has no reference. */
static void unescape_dollars(struct buffer *text)
{
    size_t size = 0;
    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] == '$')
            i++;
        text->data[size++] = text->data[i];
    }
    buffer_truncate(text, size);
}

/* Empties the value, fills it by `read`, and leaves it in its final form. */
static int read_with(int (*read)(struct value_parser *), struct value_scanner *scanner,
                     struct value *value, struct value_parser *parser)
{
    parser->scanner = scanner;
    parser->value = value;
    parser->keeps_backticks =
        value->style == VALUE_DOTENV && is_from_version_1_writer(scanner->next);
    buffer_truncate(&value->text, 0);
    value->expands = false;
    value->warning = NULL;
    if (read(parser) < 0)
        return -1;
    if (value->text.failed)
        return error_no_memory(parser->error);
    if (!value->verbatim && !value->expands)
        unescape_dollars(&value->text);
    return 0;
}

/* PATH=$HOME/bin:"$PATH" was written for a shell, though it doesn't start with a quote. This
 * tries to read the value so, and moves the scanner and returns true only if that makes sense of
 * it. */
static bool read_as_shell_word(struct value_scanner *scanner, struct value *value)
{
    struct error unused;
    struct value_scanner trial = *scanner;
    struct value_parser parser = {.error = &unused};
    const char *start = scanner->next;
    size_t plain = strcspn(start, "\"'\n \t");
    bool quotes = start[plain] == '"' || start[plain] == '\'';
    bool continues = plain > 0 && text_after(start + plain - 1, "\\\n");
    if (value->verbatim || strchr("{[", *start) || (!quotes && !continues))
        return false;
    if (read_with(read_word, &trial, value, &parser) < 0)
        return false;
    const char *after = trial.next + textfile_blanks(trial.next);
    bool has_dollar = value->expands || memchr(start, '$', (size_t)(trial.next - start));
    if (!has_dollar || parser.quotes_span_lines)
        return false;
    bool ends_statement =
        strchr("\n#", *after) || (*after == ';' && starts_statement(after, false));
    if (!ends_statement)
        return false;
    *scanner = trial;
    return true;
}

/* Passes blanks. Returns false where only a comment follows them. */
static bool skip_to_value(struct value_scanner *scanner)
{
    const char *start = scanner->next;
    scanner->next += textfile_blanks(start);
    return scanner->next == start || *scanner->next != '#';
}

static int read_nothing(struct value_parser *parser)
{
    return 0;
}

int value_read_bare(struct value_scanner *scanner, struct value *value, struct error *error)
{
    struct value_parser parser = {.error = error};
    if (!skip_to_value(scanner))
        return read_with(read_nothing, scanner, value, &parser);
    return read_with(read_bare, scanner, value, &parser);
}

/* Word processors put these in: U+2018, U+2019 and U+201C to U+201E, in UTF-8. */
static bool starts_with_curly_quote(const char *text)
{
    const char *last = text_after(text, "\xe2\x80");
    return last && *last && strchr("\x98\x99\x9c\x9d\x9e", *last);
}

int value_read(struct value_scanner *scanner, struct value *value, struct error *error)
{
    struct value_parser parser = {.error = error};
    const char *start = scanner->next + textfile_blanks(scanner->next);
    bool shell = value->style == VALUE_SHELL;
    if (starts_with_curly_quote(start))
        return error_set(error, "the value starts with a curly quote; use \" or '");
    bool next_assignment = shell && start > scanner->next && value_starts_assignment(start);
    if (next_assignment || !skip_to_value(scanner))
        return read_with(read_nothing, scanner, value, &parser);
    if (shell || value_starts_quoted(start))
        return read_with(read_word, scanner, value, &parser);
    if (read_as_shell_word(scanner, value))
        return 0;
    return read_with(read_bare, scanner, value, &parser);
}

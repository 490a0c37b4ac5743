/* The text is built as a template, and made plain again at the end if nothing in it expands. */
#include "proto/map/value.h"

#include <string.h>

#include "proto/map/template.h"
#include "proto/util/capture.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

enum {
    DEEPEST_BRACES = 64,
    MAX_USER_LENGTH = 64,
};

/* Pairs: what follows a backslash, and what the two mean. */
static const char double_quote_escapes[] = "n\nt\tr\r\"\"\\\\$$``";
static const char bash_escapes[] = "n\nt\tr\r\"\"\\\\''a\ab\be\033E\033f\fv\v";

struct reading {
    struct scanner *scanner;
    struct value *value;
    struct error *error;
    int depth;            /* of ${ } */
    bool keeps_backticks; /* see looks_written */
    bool quotes_span_lines;
    enum {
        UNDECIDED,
        BACKSLASH_IS_PLAIN,
        BACKSLASH_ESCAPES
    } before_single_quote;
};

bool value_starts_quoted(const char *text)
{
    return *text == '"' || *text == '\'' || (*text == '$' && text[1] == '\'');
}

bool value_starts_assignment(const char *text)
{
    size_t length = strspn(text, TEXT_NAME_BYTES);
    return length > 0 && (text[length] == '=' || text_after(text + length, "+="));
}

static void put(struct reading *reading, char byte)
{
    if (!reading->value->verbatim && (byte == '$' || (byte == '}' && reading->depth)))
        buffer_add_char(&reading->value->text, '$');
    buffer_add_char(&reading->value->text, byte);
}

static void copy_byte(struct reading *reading)
{
    char byte = *reading->scanner->next++;
    reading->scanner->lines += byte == '\n';
    put(reading, byte);
}

static bool pass_continuation(struct scanner *scanner)
{
    if (!text_after(scanner->next, "\\\n"))
        return false;
    scanner->next += 2;
    scanner->lines++;
    return true;
}

static int refuse_code(struct reading *reading, const char *what)
{
    return error_set(reading->error,
                     "%s is shell code; put the value in single quotes if it is only text, or "
                     "else, " SOURCE_REMEDY,
                     what);
}

static int digit_value(char digit, int base)
{
    static const char digits[] = "0123456789abcdefABCDEF";
    const char *found = digit ? strchr(digits, digit) : NULL;
    int value = found ? (int)(found - digits) : -1;
    value -= value >= 16 ? 6 : 0;
    return value < base ? value : -1;
}

/* The byte that exactly `count` digits spell, or -1. */
static int read_code(const char *digits, int count, int base)
{
    int code = 0;
    for (int i = 0; i < count; i++) {
        int digit = digit_value(digits[i], base);
        if (digit < 0)
            return -1;
        code = code * base + digit;
    }
    return code <= 0xff ? code : -1;
}

/* At a backslash. An unknown escape stays as it is. */
static int read_escape(struct reading *reading, const char *escapes)
{
    const char *after = ++reading->scanner->next;
    for (const char *pair = escapes; *pair; pair += 2) {
        if (*pair == *after) {
            reading->scanner->next++;
            put(reading, pair[1]);
            return 0;
        }
    }
    int code = -1;
    if (*after == 'x')
        code = read_code(after + 1, 2, 16);
    else if (escapes == bash_escapes)
        code = read_code(after, 3, 8);
    if (code == 0)
        return error_set(reading->error, "no variable can hold a NUL byte");
    reading->scanner->next += code < 0 ? 0 : 3;
    put(reading, (char)(code < 0 ? '\\' : code));
    return 0;
}

/* At the \' of 'it\'s', or of 'C:\dir\'. Only the first has one more quote to come. */
static bool escapes_quote(struct reading *reading)
{
    const char *after = reading->scanner->next + 2;
    const char *word = after + textfile_blanks(after);
    if (strchr("\n#", *word) || reading->value->style == VALUE_NAME)
        return false;
    if (reading->before_single_quote == UNDECIDED) {
        size_t quotes = 0;
        for (const char *at = after; !strchr("\n", *at); at++) {
            if (quotes > 0 && textfile_blank(at))
                break;
            quotes += *at == '\'' && at[-1] != '\\';
        }
        bool goes_on =
            *after == '\\' || *after == ';' || (word > after && value_starts_assignment(word));
        reading->before_single_quote =
            quotes % 2 && !goes_on ? BACKSLASH_ESCAPES : BACKSLASH_IS_PLAIN;
    }
    return reading->before_single_quote == BACKSLASH_ESCAPES;
}

static int read_special(struct reading *reading, bool quoted);

/* '...', "..." or $'...' */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST_BRACES
static int read_quoted(struct reading *reading)
{
    struct scanner *scanner = reading->scanner;
    bool bash = *scanner->next == '$';
    scanner->next += bash;
    char quote = *scanner->next++;
    while (*scanner->next != quote) {
        int result = 0;
        if (!*scanner->next)
            return error_set(reading->error, "the %c that opens here is never closed", quote);
        reading->quotes_span_lines |= *scanner->next == '\n';
        if (quote == '"') {
            result = read_special(reading, true);
        } else if (bash && *scanner->next == '\\') {
            result = read_escape(reading, bash_escapes);
        } else {
            scanner->next += text_after(scanner->next, "\\'") && escapes_quote(reading);
            copy_byte(reading);
        }
        if (result < 0)
            return -1;
    }
    scanner->next++;
    return 0;
}

static bool put_home_of(struct reading *reading, const char *name, size_t length)
{
    char user[MAX_USER_LENGTH + 1];
    struct buffer home = {0};
    *(char *)mempcpy(user, name, length) = '\0';
    capture_account(user, ACCOUNT_HOME, &home);
    for (const char *byte = buffer_text(&home); *byte; byte++)
        put(reading, *byte);
    bool found = home.size > 0;
    buffer_release(&home);
    return found;
}

/* At the start of a value, or after a colon. */
static void read_tilde(struct reading *reading)
{
    const char *name = reading->scanner->next + 1;
    if (*reading->scanner->next != '~' || reading->value->verbatim)
        return;
    size_t length = strspn(name, TEXT_LETTERS) ? strspn(name, TEXT_NAME_BYTES "-.") : 0;
    const char *end = name + length;
    if (!strchr("/:;\n", *end) && !textfile_blank(end) && !(*end == '}' && reading->depth))
        return;
    if (length == 0) {
        buffer_add_text(&reading->value->text, "${HOME}");
        reading->value->expands = true;
    } else if (length > MAX_USER_LENGTH || !put_home_of(reading, name, length)) {
        return;
    }
    reading->scanner->next = end;
}

/* After the operator of ${NAME:-TEXT}, up to and with the closing brace. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST_BRACES
static int read_operand(struct reading *reading, bool quoted)
{
    struct scanner *scanner = reading->scanner;
    if (++reading->depth > DEEPEST_BRACES)
        return error_set(reading->error, "braces are nested over the limit of 64 deep");
    if (!quoted)
        read_tilde(reading);
    while (*scanner->next != '}') {
        if (strchr("\n", *scanner->next))
            return error_set(reading->error, "a ${ has no }");
        int result = 0;
        if (text_after(scanner->next, "\\}")) {
            scanner->next++;
            copy_byte(reading);
        } else if (quoted ? *scanner->next == '"' : value_starts_quoted(scanner->next)) {
            result = read_quoted(reading);
        } else {
            result = read_special(reading, quoted);
        }
        if (result < 0)
            return -1;
    }
    scanner->next++;
    reading->depth--;
    return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST_BRACES
static int read_reference(struct reading *reading, bool quoted)
{
    struct scanner *scanner = reading->scanner;
    struct buffer *text = &reading->value->text;
    bool braced = scanner->next[1] == '{';
    const char *name = scanner->next + 1 + braced;
    const char *end = name + template_name_length(name, braced);
    reading->value->expands = true;
    buffer_add_text(text, "${");
    buffer_append(text, name, (size_t)(end - name));
    scanner->next = end;
    if (braced && (*end != '}' || end == name)) {
        const char *sign = end + (*end == ':');
        if (strchr("\n", *sign))
            return error_set(reading->error, "a ${ has no }");
        if (end == name || !strchr("-+?", *sign))
            return refuse_code(reading, "a ${ with anything but a name and one of :- - :+ + :? ?");
        scanner->next = sign + 1;
        buffer_append(text, end, (size_t)(scanner->next - end));
        if (read_operand(reading, quoted) < 0)
            return -1;
    } else {
        scanner->next += braced;
    }
    buffer_add_char(text, '}');
    return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST_BRACES
static int read_dollar(struct reading *reading, bool quoted)
{
    const char *after = reading->scanner->next + 1;
    if (*after == '(')
        return refuse_code(reading, "$(");
    if (*after == '{' || template_name_length(after, false))
        return read_reference(reading, quoted);
    /* $1, $$ and their like mean something only in a running shell. */
    bool special = *after && strchr(TEXT_DIGITS "$@*#?!", *after);
    if ((special || *after == '[' || (*after == '"' && !quoted)) &&
        reading->value->style == VALUE_SHELL)
        return refuse_code(reading, "a $ that no name follows");
    if (special && !quoted)
        reading->value->warning = "keeps a $ that a shell would expand; put it in single quotes";
    copy_byte(reading);
    if (*after == '$')
        copy_byte(reading);
    return 0;
}

/* Reads one byte, or all that it starts, within double quotes or in a shell's word. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST_BRACES
static int read_special(struct reading *reading, bool quoted)
{
    struct scanner *scanner = reading->scanner;
    const char *here = scanner->next;
    bool expands = !reading->value->verbatim;
    if (pass_continuation(scanner))
        return 0;
    if (*here == '\\' && quoted)
        return read_escape(reading, double_quote_escapes);
    if (*here == '$' && expands)
        return read_dollar(reading, quoted);
    if (*here == '`' && expands && here[1 + strcspn(here + 1, "`\n")] == '`') {
        if (!reading->keeps_backticks)
            return refuse_code(reading, "text in backticks");
        reading->value->warning = "keeps its backticks; write \\` for them, or " SOURCE_REMEDY;
    }
    scanner->next += *here == '\\' && here[1];
    copy_byte(reading);
    if (*here == ':' && !quoted)
        read_tilde(reading);
    return 0;
}

static bool ends_word(const struct reading *reading, bool after_quote)
{
    static const char *const stops[] = {
        [VALUE_NAME] = "\n=", [VALUE_DOTENV] = "\n;", [VALUE_SHELL] = "\n;&|<>()"};
    const char *here = reading->scanner->next;
    enum value_style style = reading->value->style;
    return strchr(stops[style], *here) || textfile_blank(here) ||
           (*here == '#' && after_quote && style == VALUE_DOTENV);
}

/* Parts with and without quotes that touch. */
static int read_word(struct reading *reading)
{
    struct scanner *scanner = reading->scanner;
    const char *start = scanner->next;
    bool after_quote = false;
    bool bare_between = false; /* two quoted parts */
    read_tilde(reading);
    for (bool any_quote = false; !ends_word(reading, after_quote);) {
        const char *here = scanner->next;
        bool quoted = value_starts_quoted(here);
        bare_between |= quoted && any_quote && !after_quote;
        /* A shell would drop the inner quotes of "{"a":1}", which nobody means. */
        if (bare_between && (reading->quotes_span_lines || text_after(start, "\"{\"")))
            break;
        if ((quoted ? read_quoted(reading) : read_special(reading, false)) < 0)
            return -1;
        any_quote |= quoted;
        after_quote = quoted || text_after(here, "\\'"); /* how shells write 'it'\''s' */
    }
    bool is_shell = reading->value->style == VALUE_SHELL || reading->value->expands;
    if (bare_between && (!is_shell || value_starts_quoted(scanner->next)))
        return error_set(reading->error,
                         "a quote is unmatched, or stands inside quotes of its own kind; "
                         "close it, or write \\\" within double quotes");
    return 0;
}

/* At a semicolon or "&&". Connection strings and media types have them too, before other names. */
static bool starts_statement(const char *semicolon, bool after_equals)
{
    static const char *const words[] = {"export", "unset", "declare", "typeset"};
    semicolon += *semicolon == '&';
    const char *next = semicolon + 1 + textfile_blanks(semicolon + 1);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (text_after(next, words[i]) && textfile_blank(next + strlen(words[i])))
            return true;
    size_t capitals = strspn(next, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_" TEXT_DIGITS);
    return next > semicolon + 1 && capitals && next[capitals] == '=' && !after_equals;
}

/* Up to the line's end, a comment or the next statement, without the blanks before them. Quotes and
 * backslashes are plain, but for \$. */
static int read_bare(struct reading *reading)
{
    struct scanner *scanner = reading->scanner;
    bool shell = reading->value->style == VALUE_SHELL;
    bool after_equals = false;
    read_tilde(reading);
    while (!strchr("\n", *scanner->next)) {
        const char *after = scanner->next + textfile_blanks(scanner->next);
        if (after > scanner->next &&
            (strchr("\n#", *after) || (shell && value_starts_assignment(after))))
            break;
        if (after > scanner->next && text_after(after, "\\\n") && !reading->value->verbatim &&
            value_starts_assignment(after + 2 + textfile_blanks(after + 2)))
            break;
        if ((*after == ';' || text_after(after, "&&")) && !reading->value->verbatim &&
            starts_statement(after, after_equals))
            break;
        while (scanner->next < after)
            copy_byte(reading);
        after_equals |= *after == '=';
        if (*after == '\\') {
            scanner->next += after[1] == '$' && !reading->value->verbatim;
            copy_byte(reading);
        } else if (read_special(reading, false) < 0) {
            return -1;
        }
    }
    return 0;
}

/* Version 1 of our own writers left backticks unescaped, and used double quotes only for a value
 * with a single quote or an unprintable character in it. */
static bool looks_written(const char *text)
{
    bool needs_double_quotes = false;
    if (*text++ != '"')
        return false;
    for (; !strchr("\"\n", *text); text += 1 + (*text == '\\' && text[1]))
        needs_double_quotes |= *text == '\'' || (*text == '\\' && strchr("ntx", text[1]));
    return needs_double_quotes && *text == '"' &&
           strchr("\n#", text[1 + textfile_blanks(text + 1)]);
}

static int read_with(int (*read)(struct reading *), struct scanner *scanner, struct value *value,
                     struct reading *reading)
{
    reading->scanner = scanner;
    reading->value = value;
    reading->keeps_backticks = value->style == VALUE_DOTENV && looks_written(scanner->next);
    buffer_truncate(&value->text, 0);
    value->expands = false;
    value->warning = NULL;
    if (read(reading) < 0)
        return -1;
    if (value->text.failed)
        return error_no_memory(reading->error);
    if (value->verbatim || value->expands)
        return 0;
    size_t size = 0;
    for (size_t i = 0; i < value->text.size; i++) {
        i += value->text.data[i] == '$';
        value->text.data[size++] = value->text.data[i];
    }
    buffer_truncate(&value->text, size);
    return 0;
}

/* PATH=$HOME/bin:"$PATH" was written for a shell, though it doesn't start with a quote. */
static bool read_as_shell_word(struct scanner *scanner, struct value *value)
{
    struct error not_so;
    struct scanner trial = *scanner;
    struct reading reading = {.error = &not_so};
    const char *start = scanner->next;
    size_t plain = strcspn(start, "\"'\n \t");
    bool quotes = start[plain] == '"' || start[plain] == '\'';
    bool continues = plain > 0 && text_after(start + plain - 1, "\\\n");
    if (value->verbatim || strchr("{[", *start) || (!quotes && !continues) ||
        read_with(read_word, &trial, value, &reading) < 0)
        return false;
    const char *after = trial.next + textfile_blanks(trial.next);
    bool has_dollar = value->expands || memchr(start, '$', (size_t)(trial.next - start));
    if (!has_dollar || reading.quotes_span_lines ||
        !(strchr("\n#", *after) || (*after == ';' && starts_statement(after, false))))
        return false;
    *scanner = trial;
    return true;
}

/* Returns false where only a comment follows. */
static bool pass_blanks(struct scanner *scanner)
{
    const char *start = scanner->next;
    scanner->next += textfile_blanks(start);
    return scanner->next == start || *scanner->next != '#';
}

static int read_nothing(struct reading *reading)
{
    return 0;
}

int value_read_bare(struct scanner *scanner, struct value *value, struct error *error)
{
    return read_with(pass_blanks(scanner) ? read_bare : read_nothing, scanner, value,
                     &(struct reading){.error = error});
}

int value_read(struct scanner *scanner, struct value *value, struct error *error)
{
    struct reading reading = {.error = error};
    const char *start = scanner->next + textfile_blanks(scanner->next);
    bool shell = value->style == VALUE_SHELL;
    if (text_after(start, "\xe2\x80") && start[2] && strchr("\x98\x99\x9c\x9d\x9e", start[2]))
        return error_set(error, "the value starts with a curly quote; use \" or '");
    bool next_assignment = shell && start > scanner->next && value_starts_assignment(start);
    if (next_assignment || !pass_blanks(scanner))
        return read_with(read_nothing, scanner, value, &reading);
    if (shell || value_starts_quoted(start))
        return read_with(read_word, scanner, value, &reading);
    return read_as_shell_word(scanner, value) ? 0 : read_with(read_bare, scanner, value, &reading);
}

#include "proto/map/template.h"

#include <string.h>

#include "proto/map/facts.h"
#include "proto/util/text.h"

#define LIST_SEPARATORS ":;,"

struct token {
    enum {
        TOKEN_END,
        TOKEN_TEXT,
        TOKEN_NAME,
        TOKEN_OPEN,  /* "${NAME" and an operator */
        TOKEN_CLOSE, /* its "}" */
        TOKEN_FAULT
    } type;
    const char *text; /* for a fault, what is wrong */
    size_t length;
    char sign;      /* of the operator: one of "-+?" */
    bool has_colon; /* before the sign: an empty value counts as unset */
};

struct lexer {
    const char *next;
    size_t depth; /* of braces */
    char name[TEMPLATE_MAX_NAME_LENGTH + 1];
};

static struct token fault(const char *what)
{
    return (struct token){.type = TOKEN_FAULT, .text = what};
}

size_t template_name_length(const char *text, bool braced)
{
    bool role = braced && text_after(text, FACT_ROLE_SIZE_PREFIX);
    if (strspn(text, TEXT_DIGITS) > 0)
        return 0;
    return strspn(text, role ? TEXT_NAME_BYTES "-" : TEXT_NAME_BYTES);
}

static struct token read_reference(struct lexer *lexer)
{
    bool braced = lexer->next[1] == '{';
    const char *name = lexer->next + 1 + braced;
    size_t length = template_name_length(name, braced);
    if (*name == '(')
        return fault("nothing is run or computed, so $( means nothing; write $$ for a dollar sign");
    if (!length)
        return fault("a $ has no name after it; write $$ for a dollar sign");
    if (length > TEMPLATE_MAX_NAME_LENGTH)
        return fault("a name in it is over the limit of 255 bytes");
    *(char *)mempcpy(lexer->name, name, length) = '\0';
    lexer->next = name + length;
    if (!braced || *lexer->next == '}') {
        lexer->next += braced;
        return (struct token){.type = TOKEN_NAME};
    }
    bool has_colon = *lexer->next == ':';
    char sign = lexer->next[has_colon];
    if (!sign)
        return fault("a ${ has no }");
    if (!strchr("-+?", sign))
        return fault("braces take only a name, and then one of :- - :+ + :? ?");
    lexer->next += has_colon + 1;
    lexer->depth++;
    return (struct token){.type = TOKEN_OPEN, .sign = sign, .has_colon = has_colon};
}

static struct token read_token(struct lexer *lexer)
{
    const char *text = lexer->next;
    size_t length = strcspn(text, lexer->depth ? "$}" : "$");
    if (length > 0) {
        lexer->next += length;
        return (struct token){.type = TOKEN_TEXT, .text = text, .length = length};
    }
    if (!*text)
        return lexer->depth ? fault("a ${ has no }") : (struct token){.type = TOKEN_END};
    if (*text == '}') {
        lexer->next++;
        lexer->depth--;
        return (struct token){.type = TOKEN_CLOSE};
    }
    if (text[1] != '$' && text[1] != '}')
        return read_reference(lexer);
    lexer->next += 2;
    return (struct token){.type = TOKEN_TEXT, .text = text + 1, .length = 1};
}

int template_scan(const char *text, template_visitor *visit, void *arg, struct error *error)
{
    struct lexer lexer = {.next = text};
    for (struct token token; (token = read_token(&lexer)).type != TOKEN_END;) {
        if (token.type == TOKEN_FAULT)
            return error_set(error, "%s", token.text);
        bool named = token.type == TOKEN_NAME || token.type == TOKEN_OPEN;
        if (named && visit && visit(arg, lexer.name, error) < 0)
            return -1;
    }
    return 0;
}

/* Passes the text after an operator and its "}". Returns the length of that text. */
static size_t skip_operand(struct lexer *lexer)
{
    const char *start = lexer->next;
    for (size_t depth = lexer->depth; lexer->depth >= depth;)
        if (read_token(lexer).type == TOKEN_FAULT)
            return 0;
    return (size_t)(lexer->next - start) - 1;
}

struct expander {
    struct lexer lexer;
    struct expansion *result;
    bool in_own;      /* a reference to the own name is being expanded, */
    size_t own_depth; /* outside so many braces, */
    size_t own_from;  /* to the text from here on */
    bool own_is_first;
    bool after_gap; /* the last thing expanded was the own name, to nothing */
    char left_out;  /* a separator that was dropped or skipped for that reason */
};

static char last_byte(const struct buffer *text)
{
    return text->size ? text->data[text->size - 1] : '\0';
}

static void add_text(struct expander *expander, const char *text, size_t length)
{
    struct buffer *out = &expander->result->text;
    if (length == 0)
        return;
    bool doubles = expander->after_gap && strchr(LIST_SEPARATORS, *text) &&
                   (out->size == 0 || last_byte(out) == *text);
    if (doubles)
        expander->left_out = *text;
    buffer_append(out, text + doubles, length - doubles);
    expander->after_gap = false;
}

static void begin_own(struct expander *expander, size_t depth)
{
    expander->in_own = true;
    expander->own_depth = depth;
    expander->own_from = expander->result->text.size;
    expander->own_is_first = !expander->result->reads_own;
}

static void end_own(struct expander *expander)
{
    struct expansion *result = expander->result;
    expander->in_own = false;
    expander->after_gap = result->own_is_optional && result->text.size == expander->own_from;
    if (expander->own_is_first) {
        result->reads_own = true;
        result->own_start = expander->own_from;
        result->own_end = result->text.size;
    }
}

static int refuse(struct expander *expander, bool has_remark)
{
    struct expansion *result = expander->result;
    memcpy(result->unset, expander->lexer.name, sizeof result->unset);
    if (has_remark) {
        result->remark = expander->lexer.next;
        result->remark_length = (int)skip_operand(&expander->lexer);
    }
    return -1;
}

/* As in /x${PATH:+:$PATH}, the skipped text tells how the list is parted. */
static void skip_alternative(struct expander *expander, bool is_own)
{
    const char *start = expander->lexer.next;
    size_t length = skip_operand(&expander->lexer);
    size_t plain = is_own ? strcspn(start, LIST_SEPARATORS " }") : length;
    if (plain < length && start[plain] == '}')
        plain += 1 + strcspn(start + plain + 1, LIST_SEPARATORS " }");
    if (plain < length && start[plain] != '}')
        expander->left_out = start[plain];
}

static int expand_reference(struct expander *expander, struct token token)
{
    struct lexer *lexer = &expander->lexer;
    struct expansion *result = expander->result;
    bool is_own = strcmp(lexer->name, result->own_name) == 0;
    const char *value = result->look_up(result->arg, lexer->name);
    bool counts = value && (*value || !token.has_colon);
    if (token.sign == '+') {
        if (!counts)
            skip_alternative(expander, is_own);
        return 0;
    }
    if (!counts && token.sign == '?')
        return refuse(expander, true);
    if (!counts && token.type == TOKEN_NAME && !(is_own && result->own_is_optional))
        return refuse(expander, false);
    if (is_own && !expander->in_own)
        begin_own(expander, lexer->depth - (token.type == TOKEN_OPEN));
    if (counts)
        add_text(expander, value, strlen(value));
    if (counts && token.type == TOKEN_OPEN)
        skip_operand(lexer);
    return 0;
}

static const char *find_separator(const struct expander *expander)
{
    static const char *const separators[] = {":", ";", ",", " "};
    const struct expansion *result = expander->result;
    const char *text = buffer_text(&result->text);
    for (size_t i = 0; i < COUNT_OF(separators); i++)
        if (expander->left_out == *separators[i])
            return separators[i];
    if (!result->reads_own || (result->own_start == 0 && !text[result->own_end]))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(separators); i++)
        if ((result->own_start == 0 || text[result->own_start - 1] == *separators[i]) &&
            (!text[result->own_end] || text[result->own_end] == *separators[i]))
            return separators[i];
    return "";
}

int template_expand(const char *text, struct expansion *expansion)
{
    struct expander expander = {.lexer.next = text, .result = expansion};
    struct buffer *out = &expansion->text;
    while (!out->failed) {
        struct token token = read_token(&expander.lexer);
        if (token.type == TOKEN_END || token.type == TOKEN_FAULT)
            break;
        if (token.type == TOKEN_TEXT)
            add_text(&expander, token.text, token.length);
        else if (token.type != TOKEN_CLOSE && expand_reference(&expander, token) < 0)
            return -1;
        if (expander.in_own && expander.lexer.depth == expander.own_depth)
            end_own(&expander);
    }
    if (expander.after_gap && out->size && strchr(LIST_SEPARATORS, last_byte(out))) {
        expander.left_out = last_byte(out);
        buffer_truncate(out, out->size - 1);
    }
    if (expansion->own_end > out->size)
        expansion->own_start = expansion->own_end = out->size;
    expansion->separator = find_separator(&expander);
    return 0;
}

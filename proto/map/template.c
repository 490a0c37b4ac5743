/* One lexer serves both checking and expanding. Nested operands need no recursion: the lexer
 * counts open braces, and an operand is either expanded in place or skipped. */
#include "proto/map/template.h"

#include <string.h>

#include "proto/map/formula.h"
#include "proto/util/text.h"

#define LIST_SEPARATORS ":;,"

struct template_token {
    enum {
        TOKEN_END,
        TOKEN_TEXT,
        TOKEN_NAME,
        TOKEN_FORMULA,
        TOKEN_OPEN,  /* "${NAME" and an operator */
        TOKEN_CLOSE, /* its "}" */
        TOKEN_ERROR
    } type;
    const char *text; /* for TOKEN_ERROR, what is wrong */
    size_t length;
    char sign;      /* of the operator: one of "-+?" */
    bool has_colon; /* before the sign: an empty value counts as unset */
};

struct template_lexer {
    const char *next;
    size_t depth; /* of braces */
    char name[TEMPLATE_MAX_NAME_LENGTH + 1];
    struct error formula_error; /* holds the text of a TOKEN_ERROR */
};

static struct template_token error_token(const char *what)
{
    return (struct template_token){.type = TOKEN_ERROR, .text = what};
}

static struct template_token read_formula(struct template_lexer *lexer)
{
    const char *start = lexer->next;
    const char *end = formula_scan(start, NULL, NULL, &lexer->formula_error);
    if (!end)
        return error_token(lexer->formula_error.text);
    lexer->next = end;
    return (struct template_token){.type = TOKEN_FORMULA, .text = start};
}

/* Reads from a "$" through the name and its operator, and leaves the name in lexer->name. */
static struct template_token read_reference(struct template_lexer *lexer)
{
    bool braced = lexer->next[1] == '{';
    const char *name = lexer->next + 1 + braced;
    size_t length = template_name_length(name, braced);
    if (*name == '(')
        return error_token("nothing is run, so $( means nothing; write $$ for a dollar sign");
    if (!length)
        return error_token("a $ has no name after it; write $$ for a dollar sign");
    if (length > TEMPLATE_MAX_NAME_LENGTH)
        return error_token(TEMPLATE_NAME_TOO_LONG);
    *(char *)mempcpy(lexer->name, name, length) = '\0';
    lexer->next = name + length;
    if (!braced || *lexer->next == '}') {
        lexer->next += braced;
        return (struct template_token){.type = TOKEN_NAME};
    }
    bool has_colon = *lexer->next == ':';
    char sign = lexer->next[has_colon];
    if (!sign)
        return error_token("a ${ has no }");
    if (!strchr("-+?", sign))
        return error_token("braces take only a name, and then one of :- - :+ + :? ?");
    lexer->next += has_colon + 1;
    lexer->depth++;
    return (struct template_token){.type = TOKEN_OPEN, .sign = sign, .has_colon = has_colon};
}

static struct template_token read_token(struct template_lexer *lexer)
{
    const char *text = lexer->next;
    size_t length = strcspn(text, lexer->depth ? "$}" : "$");
    if (length > 0) {
        lexer->next += length;
        return (struct template_token){.type = TOKEN_TEXT, .text = text, .length = length};
    }
    if (!*text)
        return lexer->depth ? error_token("a ${ has no }")
                            : (struct template_token){.type = TOKEN_END};
    if (*text == '}') {
        lexer->next++;
        lexer->depth--;
        return (struct template_token){.type = TOKEN_CLOSE};
    }
    if (formula_starts(text))
        return read_formula(lexer);
    if (text[1] != '$' && text[1] != '}')
        return read_reference(lexer);
    lexer->next += 2;
    return (struct template_token){.type = TOKEN_TEXT, .text = text + 1, .length = 1};
}

int template_scan(const char *text, template_visitor *visit, void *arg, struct error *error)
{
    struct template_lexer lexer = {.next = text};
    for (;;) {
        struct template_token token = read_token(&lexer);
        if (token.type == TOKEN_END)
            return 0;
        if (token.type == TOKEN_ERROR)
            return error_set(error, "%s", token.text);
        bool named = token.type == TOKEN_NAME || token.type == TOKEN_OPEN;
        if (named && visit && visit(arg, lexer.name, error) < 0)
            return -1;
        if (token.type == TOKEN_FORMULA && visit && !formula_scan(token.text, visit, arg, error))
            return -1;
    }
}

/* Passes the text after an operator and its "}". Returns the length of that text. */
static size_t skip_operand(struct template_lexer *lexer)
{
    const char *start = lexer->next;
    for (size_t depth = lexer->depth; lexer->depth >= depth;)
        if (read_token(lexer).type == TOKEN_ERROR)
            return 0;
    return (size_t)(lexer->next - start) - 1;
}

/* An "own" reference is one to the variable that gets the result. */
struct expander {
    struct template_lexer lexer;
    struct expansion *result;
    /* While an own reference is being expanded: the depth of braces at which it ends, the offset at
     * which its text began, and whether it is the template's first. */
    bool in_own;
    size_t own_depth;
    size_t own_from;
    bool own_is_first;
    bool after_empty_own;   /* the last thing expanded was an own reference, to nothing */
    char omitted_separator; /* that was dropped or skipped because the own variable is empty */
};

static char last_byte(const struct buffer *text)
{
    return text->size ? text->data[text->size - 1] : '\0';
}

/* An empty own variable must leave no empty element in a list, since in a search path that means
 * the working directory. */
static void add_text(struct expander *expander, const char *text, size_t length)
{
    struct buffer *out = &expander->result->text;
    if (length == 0)
        return;
    if (expander->after_empty_own && strchr(LIST_SEPARATORS, *text) &&
        (out->size == 0 || last_byte(out) == *text)) {
        expander->omitted_separator = *text;
        text++;
        length--;
    }
    buffer_append(out, text, length);
    expander->after_empty_own = false;
}

static void begin_own_reference(struct expander *expander, size_t depth)
{
    expander->in_own = true;
    expander->own_depth = depth;
    expander->own_from = expander->result->text.size;
    expander->own_is_first = !expander->result->reads_own;
}

static void end_own_reference(struct expander *expander)
{
    struct expansion *result = expander->result;
    expander->in_own = false;
    expander->after_empty_own = result->own_is_optional && result->text.size == expander->own_from;
    if (expander->own_is_first) {
        result->reads_own = true;
        result->own_start = expander->own_from;
        result->own_end = result->text.size;
    }
}

static int refuse_unset(struct expander *expander, bool has_remark)
{
    struct expansion *result = expander->result;
    memcpy(result->unset, expander->lexer.name, sizeof result->unset);
    if (has_remark) {
        result->remark = expander->lexer.next;
        result->remark_length = (int)skip_operand(&expander->lexer);
    }
    return -1;
}

/* Skips the operand of a "+" whose variable has no value. As in /x${PATH:+:$PATH}, the operand of
 * an own reference still tells which separator the list uses. */
static void skip_alternative(struct expander *expander, bool is_own)
{
    const char *start = expander->lexer.next;
    size_t length = skip_operand(&expander->lexer);
    if (!is_own)
        return;
    size_t at = strcspn(start, LIST_SEPARATORS " }");
    if (at < length && start[at] == '}') /* as in ${PATH:+${PATH}:} */
        at += 1 + strcspn(start + at + 1, LIST_SEPARATORS " }");
    if (at < length && start[at] != '}')
        expander->omitted_separator = start[at];
}

/* An operand that applies is left for the caller's loop to expand, and any other is skipped. */
static int expand_reference(struct expander *expander, struct template_token token)
{
    struct template_lexer *lexer = &expander->lexer;
    struct expansion *result = expander->result;
    bool is_own = strcmp(lexer->name, result->own_name) == 0;
    const char *value = result->look_up(result->arg, lexer->name);
    bool has_value = value && (*value || !token.has_colon);
    if (token.sign == '+') {
        if (!has_value)
            skip_alternative(expander, is_own);
        return 0;
    }
    if (!has_value && token.sign == '?')
        return refuse_unset(expander, true);
    if (!has_value && token.type == TOKEN_NAME && !(is_own && result->own_is_optional))
        return refuse_unset(expander, false);
    if (is_own && !expander->in_own)
        begin_own_reference(expander, lexer->depth - (token.type == TOKEN_OPEN));
    if (has_value)
        add_text(expander, value, strlen(value));
    if (has_value && token.type == TOKEN_OPEN)
        skip_operand(lexer);
    return 0;
}

static int expand_formula(struct expander *expander, const char *text)
{
    struct expansion *result = expander->result;
    struct formula_input input = {.look_up = result->look_up, .arg = result->arg};
    expander->after_empty_own = false;
    if (formula_evaluate(text, &input, &result->text, &result->fault) == 0)
        return 0;
    memcpy(result->unset, input.unset, sizeof result->unset);
    return -1;
}

/* Returns the `separator` of struct expansion, by what stands beside the own variable's value. */
static const char *find_separator(const struct expander *expander)
{
    static const char *const separators[] = {":", ";", ",", " "};
    const struct expansion *result = expander->result;
    const char *text = buffer_text(&result->text);
    for (size_t i = 0; i < COUNT_OF(separators); i++)
        if (expander->omitted_separator == *separators[i])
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
        struct template_token token = read_token(&expander.lexer);
        if (token.type == TOKEN_END || token.type == TOKEN_ERROR)
            break;
        int result = 0;
        if (token.type == TOKEN_TEXT)
            add_text(&expander, token.text, token.length);
        else if (token.type == TOKEN_FORMULA)
            result = expand_formula(&expander, token.text);
        else if (token.type != TOKEN_CLOSE)
            result = expand_reference(&expander, token);
        if (result < 0)
            return -1;
        if (expander.in_own && expander.lexer.depth == expander.own_depth)
            end_own_reference(&expander);
    }
    /* As in add_text, for an empty own variable at the end of the list. */
    if (expander.after_empty_own && out->size && strchr(LIST_SEPARATORS, last_byte(out))) {
        expander.omitted_separator = last_byte(out);
        buffer_truncate(out, out->size - 1);
    }
    if (expansion->own_end > out->size)
        expansion->own_start = expansion->own_end = out->size;
    expansion->separator = find_separator(&expander);
    return 0;
}

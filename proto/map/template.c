#include "proto/map/template.h"

#include <string.h>

#include "proto/base/text.h"
#include "proto/map/fact_names.h"

struct token {
    enum {
        TOKEN_END,
        TOKEN_TEXT,
        TOKEN_NAME,
        TOKEN_OPEN,  /* "${NAME:-" */
        TOKEN_CLOSE, /* the "}" of a fallback */
        TOKEN_FAULT
    } type;
    const char *text; /* for a fault, what is wrong */
    size_t length;
};

struct lexer {
    const char *next;
    size_t depth; /* of fallbacks */
    char name[TEMPLATE_LONGEST_NAME + 1];
};

static struct token fault(const char *what)
{
    return (struct token){.type = TOKEN_FAULT, .text = what};
}

static struct token read_reference(struct lexer *lexer)
{
    bool braced = lexer->next[1] == '{';
    const char *name = lexer->next + 1 + braced;
    bool role = braced && text_after(name, FACT_ROLE_SIZE_PREFIX);
    size_t length = strspn(name, role ? TEXT_NAME_BYTES "-" : TEXT_NAME_BYTES);
    if (*name == '(')
        return fault("nothing is run or computed, so $( means nothing; write $$ for a dollar sign");
    if (!length || strchr(TEXT_DIGITS, *name))
        return fault("a $ has no name after it; write $$ for a dollar sign");
    if (length > TEMPLATE_LONGEST_NAME)
        return fault("a name in it is over the limit of 255 bytes");
    *(char *)mempcpy(lexer->name, name, length) = '\0';
    lexer->next = name + length;
    if (!braced || *lexer->next == '}') {
        lexer->next += braced;
        return (struct token){.type = TOKEN_NAME};
    }
    if (!text_after(lexer->next, ":-"))
        return fault(*lexer->next ? "braces take only ${NAME} or ${NAME:-FALLBACK}"
                                  : "a ${ has no }");
    lexer->next += 2;
    lexer->depth++;
    return (struct token){.type = TOKEN_OPEN};
}

static struct token read_token(struct lexer *lexer)
{
    const char *text = lexer->next;
    size_t length = strcspn(text, lexer->depth ? "$}" : "$");
    if (length > 0) {
        lexer->next += length;
        return (struct token){TOKEN_TEXT, text, length};
    }
    if (!*text)
        return lexer->depth ? fault("a ${ has no }") : (struct token){.type = TOKEN_END};
    if (*text == '}') {
        lexer->next++;
        lexer->depth--;
        return (struct token){.type = TOKEN_CLOSE};
    }
    if (text[1] != '$')
        return read_reference(lexer);
    lexer->next += 2;
    return (struct token){TOKEN_TEXT, text, 1};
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

static void skip_fallback(struct lexer *lexer)
{
    for (size_t depth = lexer->depth; lexer->depth >= depth;)
        if (read_token(lexer).type == TOKEN_FAULT)
            return;
}

int template_expand(const char *text, const struct env *env, struct buffer *out,
                    struct template_span *span, char unset[TEMPLATE_LONGEST_NAME + 1])
{
    struct lexer lexer = {.next = text};
    size_t span_depth = 0;
    bool in_span = false;
    while (!out->failed) {
        if (in_span && lexer.depth == span_depth) {
            span->end = out->size;
            in_span = false;
        }
        size_t depth = lexer.depth;
        struct token token = read_token(&lexer);
        if (token.type == TOKEN_END || token.type == TOKEN_FAULT)
            break;
        if (token.type == TOKEN_TEXT)
            buffer_append(out, token.text, token.length);
        if (token.type != TOKEN_NAME && token.type != TOKEN_OPEN)
            continue;
        if (!span->found && strcmp(lexer.name, span->name) == 0) {
            span->found = in_span = true;
            span->start = span->end = out->size;
            span_depth = depth;
        }
        const char *value = env_get(env, lexer.name);
        if (!value && token.type == TOKEN_NAME) {
            memcpy(unset, lexer.name, sizeof lexer.name);
            return -1;
        }
        if (value && *value) {
            buffer_add_text(out, value);
            if (token.type == TOKEN_OPEN)
                skip_fallback(&lexer);
        }
    }
    return 0;
}

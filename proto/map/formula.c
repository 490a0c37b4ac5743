/* One recursive-descent parser serves both checking and evaluating. With no input it only checks,
 * and the numbers that it returns mean nothing. */
#include "proto/map/formula.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"

#define BLANKS " \t\n"
#define BAD_SYNTAX "arithmetic takes whole numbers, names, + - * / %% and brackets that match"
#define OVERFLOWS "computes a number that doesn't fit in 64 bits"

enum {
    MAX_DEPTH = 64 /* which bounds the recursion */
};

struct parser {
    const char *next;
    int depth;
    template_visitor *visit;
    void *visit_arg;
    struct formula_input *input; /* NULL while only checking */
    struct error *error;
};

/* A variable's value, or one item of it. `text` is NULL if the variable is unset. */
struct operand {
    char name[TEMPLATE_MAX_NAME_LENGTH + 1];
    const char *text;
    size_t length;
};

bool formula_starts(const char *text)
{
    if (text_after(text, "$(("))
        return true;
    const char *name = text_after(text, "${");
    size_t length = name ? template_name_length(name, true) : 0;
    return length > 0 && name[length] == '[';
}

/* Passes spaces, and then `token` if it is there. */
static bool take(struct parser *parser, const char *token)
{
    parser->next += strspn(parser->next, " ");
    const char *after = text_after(parser->next, token);
    if (after)
        parser->next = after;
    return after;
}

static int expect(struct parser *parser, const char *token)
{
    return take(parser, token) ? 0 : error_set(parser->error, BAD_SYNTAX);
}

static int read_sum(struct parser *parser, int64_t *number);

static int read_enclosed_sum(struct parser *parser, const char *closing, int64_t *number)
{
    return read_sum(parser, number) < 0 ? -1 : expect(parser, closing);
}

/* sh reads 010 as eight, which someone who pads a number doesn't mean. */
static bool looks_octal(const char *digits, size_t count)
{
    return count > 1 && *digits == '0';
}

static int read_literal(struct parser *parser, int64_t *number)
{
    size_t digits = strspn(parser->next, TEXT_DIGITS);
    if (looks_octal(parser->next, digits))
        return error_set(parser->error, "a number starts with 0, which a shell reads as octal; "
                                        "leave the 0 out");
    errno = 0;
    *number = strtoll(parser->next, NULL, 10);
    parser->next += digits;
    return errno ? error_set(parser->error, "a number doesn't fit in 64 bits") : 0;
}

static int refuse_unset(struct parser *parser, const struct operand *operand)
{
    text_copy(parser->input->unset, sizeof parser->input->unset, operand->name);
    return error_set(parser->error, "reads a variable that is not set");
}

/* Narrows the operand to one of its items. Blanks separate them, or commas if there are none. The
 * brackets of a bash array come off, so that a wrapper script's table can be used as it is. */
static int pick_item(struct parser *parser, struct operand *list, int64_t index)
{
    const char *item = list->text + strspn(list->text, BLANKS);
    const char *end = list->text + list->length;
    while (end > item && strchr(BLANKS, end[-1]))
        end--;
    bool is_array = end - item >= 2 && *item == '(' && end[-1] == ')';
    bool by_blanks = is_array || item + strcspn(item, BLANKS) < end;
    if (is_array) {
        item += 1 + strspn(item + 1, BLANKS);
        end--;
    }
    int64_t count = 0;
    for (; item < end; count++) {
        const char *stop = item + strcspn(item, by_blanks ? BLANKS : ",");
        if (stop > end)
            stop = end;
        if (count == index) {
            list->text = item;
            list->length = (size_t)(stop - item);
            return 0;
        }
        item = stop == end ? end : stop + (by_blanks ? strspn(stop, BLANKS) : 1);
    }
    return error_set(parser->error,
                     "reads an item that %s lacks: it has %" PRId64 ", which count from 0",
                     list->name, count);
}

/* Reads NAME or NAME[SUM]. */
static int read_operand(struct parser *parser, bool braced, struct operand *operand)
{
    size_t length = template_name_length(parser->next, braced);
    operand->text = NULL;
    if (length == 0)
        return error_set(parser->error, BAD_SYNTAX);
    if (length > TEMPLATE_MAX_NAME_LENGTH)
        return error_set(parser->error, TEMPLATE_NAME_TOO_LONG);
    *(char *)mempcpy(operand->name, parser->next, length) = '\0';
    parser->next += length;
    if (parser->visit && parser->visit(parser->visit_arg, operand->name, parser->error) < 0)
        return -1;

    int64_t index = 0;
    bool has_index = *parser->next == '[';
    parser->next += has_index;
    if (has_index && read_enclosed_sum(parser, "]", &index) < 0)
        return -1;
    if (parser->input)
        operand->text = parser->input->look_up(parser->input->arg, operand->name);
    if (!operand->text)
        return 0;
    operand->length = strlen(operand->text);
    return has_index ? pick_item(parser, operand, index) : 0;
}

static int operand_to_number(struct parser *parser, const struct operand *operand, int64_t *number)
{
    if (!parser->input)
        return 0;
    if (!operand->text)
        return refuse_unset(parser, operand);
    size_t sign = *operand->text == '-' || *operand->text == '+';
    size_t digits = strspn(operand->text + sign, TEXT_DIGITS);
    if (digits == 0 || sign + digits != operand->length)
        return error_set(parser->error, "computes with %s, which is not a whole number",
                         operand->name);
    if (looks_octal(operand->text + sign, digits))
        return error_set(parser->error,
                         "computes with %s, which starts with 0, so a shell would read it as octal",
                         operand->name);
    errno = 0;
    *number = strtoll(operand->text, NULL, 10);
    return errno ? error_set(parser->error, OVERFLOWS) : 0;
}

/* Reads what follows "${" in a sum: an operand, perhaps ":-SUM" or "-SUM", and the brace. */
static int read_braced(struct parser *parser, int64_t *number)
{
    struct operand operand;
    if (read_operand(parser, true, &operand) < 0)
        return -1;
    bool has_colon = take(parser, ":-");
    if (!has_colon && !take(parser, "-"))
        return expect(parser, "}") < 0 ? -1 : operand_to_number(parser, &operand, number);
    if (!operand.text || (has_colon && operand.length == 0))
        return read_enclosed_sum(parser, "}", number);

    /* The fallback isn't used, so it must not fail either. */
    struct formula_input *input = parser->input;
    parser->input = NULL;
    int result = read_enclosed_sum(parser, "}", number);
    parser->input = input;
    return result < 0 ? -1 : operand_to_number(parser, &operand, number);
}

static int apply_operator(struct parser *parser, char sign, int64_t *left, int64_t right)
{
    bool overflows;
    if (!parser->input)
        return 0;
    if (sign == '+') {
        overflows = __builtin_add_overflow(*left, right, left);
    } else if (sign == '-') {
        overflows = __builtin_sub_overflow(*left, right, left);
    } else if (sign == '*') {
        overflows = __builtin_mul_overflow(*left, right, left);
    } else if (right == 0) {
        return error_set(parser->error, "divides by zero");
    } else if (right == -1) {
        /* The processor traps on the lowest number divided by -1, even for the remainder. */
        overflows = __builtin_mul_overflow(*left, sign == '/' ? -1 : 0, left);
    } else {
        *left = sign == '/' ? *left / right : *left % right;
        overflows = false;
    }
    return overflows ? error_set(parser->error, OVERFLOWS) : 0;
}

static int read_factor(struct parser *parser, int64_t *number);

static int read_factor_within_depth(struct parser *parser, int64_t *number)
{
    struct operand operand;
    /* bash would change the variable. */
    if (take(parser, "++") || take(parser, "--"))
        return error_set(parser->error, BAD_SYNTAX);
    if (take(parser, "+"))
        return read_factor(parser, number);
    if (take(parser, "-"))
        return read_factor(parser, number) < 0 ? -1 : apply_operator(parser, '*', number, -1);
    if (take(parser, "("))
        return read_enclosed_sum(parser, ")", number);
    if (take(parser, "$(("))
        return read_enclosed_sum(parser, "))", number);
    if (take(parser, "${"))
        return read_braced(parser, number);
    if (strspn(parser->next, TEXT_DIGITS) > 0)
        return read_literal(parser, number);
    take(parser, "$");
    if (read_operand(parser, false, &operand) < 0)
        return -1;
    return operand_to_number(parser, &operand, number);
}

static int read_factor(struct parser *parser, int64_t *number)
{
    *number = 0;
    if (++parser->depth > MAX_DEPTH)
        return error_set(parser->error, "arithmetic is nested over the limit of 64 deep");
    int result = read_factor_within_depth(parser, number);
    parser->depth--;
    return result;
}

/* Reads parts with one of `signs` between each two, and works them out from the left. */
static int read_chain(struct parser *parser, const char *signs,
                      int (*read_part)(struct parser *, int64_t *), int64_t *number)
{
    if (read_part(parser, number) < 0)
        return -1;
    for (;;) {
        int64_t right;
        parser->next += strspn(parser->next, " ");
        char sign = *parser->next;
        if (!sign || !strchr(signs, sign))
            return 0;
        parser->next++;
        if (read_part(parser, &right) < 0 || apply_operator(parser, sign, number, right) < 0)
            return -1;
    }
}

static int read_product(struct parser *parser, int64_t *number)
{
    return read_chain(parser, "*/%", read_factor, number);
}

static int read_sum(struct parser *parser, int64_t *number)
{
    return read_chain(parser, "+-", read_product, number);
}

/* `out` is NULL while only checking. */
static int read_formula(struct parser *parser, struct buffer *out)
{
    int64_t number;
    struct operand item;
    if (take(parser, "$((")) {
        if (read_enclosed_sum(parser, "))", &number) < 0)
            return -1;
        if (out)
            buffer_format(out, "%" PRId64, number);
        return 0;
    }
    take(parser, "${");
    if (read_operand(parser, true, &item) < 0)
        return -1;
    if (!take(parser, "}"))
        return error_set(parser->error, "an item of a list is written ${NAME[NUMBER]}");
    if (!out)
        return 0;
    if (!item.text)
        return refuse_unset(parser, &item);
    buffer_append(out, item.text, item.length);
    return 0;
}

const char *formula_scan(const char *text, template_visitor *visit, void *arg, struct error *error)
{
    struct parser parser = {.next = text, .visit = visit, .visit_arg = arg, .error = error};
    return read_formula(&parser, NULL) < 0 ? NULL : parser.next;
}

int formula_evaluate(const char *text, struct formula_input *input, struct buffer *out,
                     struct error *error)
{
    struct parser parser = {.next = text, .input = input, .error = error};
    *input->unset = '\0';
    return read_formula(&parser, out);
}

/* The globs share a trie whose edges are bytes and wildcards. A name walks all the paths that
 * fit it together, a byte at a time, so nothing is ever tried twice.
 *
 * fnmatch won't do, for two reasons. It must try each glob on each name, so a map of many
 * variables and many unset globs takes quadratic time, in every rank. And its ? and [...] depend
 * on the locale, which a program that uses our library may have set. */
#include "proto/map/globs.h"

#include <string.h>

/* A token is a byte, one of these, or FIRST_CLASS plus the offset of a class's text. */
enum {
    ANY_BYTE = 256,
    STAR,
    FIRST_CLASS
};

/* Nodes are named by index, since their buffer moves. The root is 0, which as a link means none. */
struct glob_node {
    uint32_t token;
    uint32_t child;
    uint32_t sibling;
    uint32_t mark;    /* of the glob that ends here, or 0 */
    uint32_t entered; /* for a STAR, the last generation that reached it */
};

int glob_check(const char *glob, struct error *error)
{
    if (!*glob)
        return error_set(error, "the name is missing");
    if (strchr(glob, '='))
        return error_set(error, "it takes a name or a glob, with no = or value");
    if (strlen(glob) > GLOB_MAX_LENGTH)
        return error_set(error, "over the limit of 1,024 bytes for a glob");
    return 0;
}

bool glob_is_plain(const char *glob)
{
    return !strpbrk(glob, "*?[\\");
}

static struct glob_node *node_at(const struct globs *globs, uint32_t index)
{
    return (struct glob_node *)globs->nodes.data + index;
}

static const char *class_of(const struct globs *globs, uint32_t token)
{
    return buffer_text(&globs->classes) + (token - FIRST_CLASS);
}

static bool is_negated(const char *class)
{
    return class[1] == '!' || class[1] == '^';
}

/* The length of the "[...]" at `text`, or 0 if there is none. */
static size_t class_length(const char *text)
{
    if (*text != '[')
        return 0;
    const char *first = text + 1 + is_negated(text);
    if (!*first)
        return 0;
    /* A "]" that comes first is a member. */
    const char *end = strchr(first + 1, ']');
    return end ? (size_t)(end - text) + 1 : 0;
}

static bool class_has(const char *class, unsigned char byte)
{
    bool negated = is_negated(class);
    const unsigned char *next = (const unsigned char *)class + 1 + negated;
    do {
        unsigned char low = *next;
        if (next[1] == '-' && next[2] != ']')
            next += 2;
        if (byte >= low && byte <= *next)
            return !negated;
        next++;
    } while (*next != ']');
    return negated;
}

/* This and the next two return the child's index, or 0 if memory runs out. */
static uint32_t add_child(struct globs *globs, uint32_t parent, uint32_t token)
{
    uint32_t index = (uint32_t)(globs->nodes.size / sizeof(struct glob_node));
    struct glob_node node = {.token = token, .sibling = node_at(globs, parent)->child};
    if (globs->classes.failed || buffer_append(&globs->nodes, &node, sizeof node) < 0)
        return 0;
    node_at(globs, parent)->child = index;
    return index;
}

static uint32_t find_or_add_child(struct globs *globs, uint32_t parent, uint32_t token)
{
    for (uint32_t i = node_at(globs, parent)->child; i; i = node_at(globs, i)->sibling)
        if (node_at(globs, i)->token == token)
            return i;
    return add_child(globs, parent, token);
}

static uint32_t find_or_add_class(struct globs *globs, uint32_t parent, const char *class,
                                  size_t length)
{
    for (uint32_t i = node_at(globs, parent)->child; i; i = node_at(globs, i)->sibling) {
        uint32_t token = node_at(globs, i)->token;
        if (token >= FIRST_CLASS && strncmp(class_of(globs, token), class, length) == 0)
            return i;
    }
    uint32_t token = FIRST_CLASS + (uint32_t)globs->classes.size;
    buffer_append(&globs->classes, class, length);
    return add_child(globs, parent, token);
}

void globs_add(struct globs *globs, const char *glob, uint32_t mark)
{
    struct glob_node root = {0};
    if (globs_are_empty(globs) && buffer_append(&globs->nodes, &root, sizeof root) < 0)
        return;
    uint32_t at = 0;
    while (*glob) {
        size_t length = class_length(glob);
        if (length > 0) {
            at = find_or_add_class(globs, at, glob, length);
            glob += length;
        } else if (*glob == '*') {
            at = find_or_add_child(globs, at, STAR);
            glob += strspn(glob, "*");
        } else if (*glob == '?') {
            at = find_or_add_child(globs, at, ANY_BYTE);
            glob++;
        } else {
            if (*glob == '\\' && glob[1])
                glob++;
            at = find_or_add_child(globs, at, (unsigned char)*glob);
            glob++;
        }
        if (!at)
            return;
    }
    if (mark > node_at(globs, at)->mark)
        node_at(globs, at)->mark = mark;
}

void globs_add_all(struct globs *globs, const char *const *list)
{
    for (; *list; list++)
        globs_add(globs, *list, 1);
}

static void add_active(struct globs *globs, uint32_t index)
{
    buffer_append(&globs->active, &index, sizeof index);
}

/* A "*" may match nothing, so reaching a node reaches the STAR after it too. A STAR that was
 * reached stays active to the end of the name, and isn't listed again. */
static void enter_node(struct globs *globs, uint32_t index)
{
    add_active(globs, index);
    for (uint32_t i = node_at(globs, index)->child; i; i = node_at(globs, i)->sibling) {
        struct glob_node *child = node_at(globs, i);
        if (child->token == STAR && child->entered != globs->generation) {
            child->entered = globs->generation;
            add_active(globs, i);
        }
    }
}

static size_t active_count(const struct globs *globs)
{
    return globs->active.size / sizeof(uint32_t);
}

static uint32_t active_at(const struct globs *globs, size_t position)
{
    return ((const uint32_t *)globs->active.data)[position];
}

/* Replaces the active nodes with those that `byte` leads to from them. */
static void advance_by_byte(struct globs *globs, unsigned char byte)
{
    size_t count = active_count(globs);
    for (size_t position = 0; position < count; position++) {
        uint32_t index = active_at(globs, position);
        if (node_at(globs, index)->token == STAR)
            add_active(globs, index);
        for (uint32_t i = node_at(globs, index)->child; i; i = node_at(globs, i)->sibling) {
            uint32_t token = node_at(globs, i)->token;
            if (token == byte || token == ANY_BYTE ||
                (token >= FIRST_CLASS && class_has(class_of(globs, token), byte)))
                enter_node(globs, i);
        }
    }
    buffer_consume(&globs->active, count * sizeof(uint32_t));
}

uint32_t globs_match(struct globs *globs, const char *name)
{
    if (globs_are_empty(globs))
        return 0;
    globs->generation++;
    buffer_truncate(&globs->active, 0);
    enter_node(globs, 0);
    for (; *name && active_count(globs) > 0; name++)
        advance_by_byte(globs, (unsigned char)*name);

    uint32_t mark = 0;
    for (size_t position = 0; position < active_count(globs); position++) {
        const struct glob_node *node = node_at(globs, active_at(globs, position));
        if (node->mark > mark)
            mark = node->mark;
    }
    return mark;
}

bool globs_are_empty(const struct globs *globs)
{
    return !globs->nodes.size;
}

bool globs_failed(const struct globs *globs)
{
    return globs->nodes.failed || globs->classes.failed || globs->active.failed;
}

int globs_release(struct globs *globs)
{
    bool failed = globs_failed(globs);
    buffer_release(&globs->nodes);
    buffer_release(&globs->classes);
    buffer_release(&globs->active);
    return failed ? -1 : 0;
}

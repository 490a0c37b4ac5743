/* The globs share a trie whose edges are bytes and wildcards. A name walks all the paths that fit
 * it together, a byte at a time, so nothing is ever tried twice. */
#include "proto/map/globs.h"

#include <string.h>

/* A token is a byte, one of these, or FIRST_CLASS plus the offset of a class's text. */
enum {
    ANY_BYTE = 256,
    ANY_RUN,
    FIRST_CLASS
};

/* Nodes are named by index. The root is 0, which as a link means none. */
struct node {
    uint32_t token;
    uint32_t child;
    uint32_t sibling;
    uint32_t mark;
    uint32_t entered; /* the last generation in which a run was reached */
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

static struct node *node_at(const struct globs *globs, uint32_t index)
{
    return (struct node *)globs->nodes.data + index;
}

static const char *class_of(const struct globs *globs, uint32_t token)
{
    return buffer_text(&globs->classes) + (token - FIRST_CLASS);
}

/* The length of the "[...]" at `text`, or 0 if there is none. */
static size_t class_length(const char *text)
{
    if (*text != '[')
        return 0;
    const char *first = text + 1 + (text[1] == '!' || text[1] == '^');
    const char *end = *first ? strchr(first + 1, ']') : NULL;
    return end ? (size_t)(end - text) + 1 : 0;
}

static bool class_has(const char *class, unsigned char byte)
{
    bool negated = class[1] == '!' || class[1] == '^';
    const unsigned char *next = (const unsigned char *)class + 1 + negated;
    do {
        unsigned char low = *next;
        next += next[1] == '-' && next[2] != ']' ? 2 : 0;
        if (byte >= low && byte <= *next)
            return !negated;
    } while (*++next != ']');
    return negated;
}

static uint32_t add_child(struct globs *globs, uint32_t parent, uint32_t token)
{
    uint32_t index = (uint32_t)(globs->nodes.size / sizeof(struct node));
    struct node node = {.token = token, .sibling = node_at(globs, parent)->child};
    if (globs->classes.failed || buffer_append(&globs->nodes, &node, sizeof node) < 0)
        return 0;
    node_at(globs, parent)->child = index;
    return index;
}

static uint32_t descend(struct globs *globs, uint32_t parent, uint32_t token)
{
    for (uint32_t i = node_at(globs, parent)->child; i; i = node_at(globs, i)->sibling)
        if (node_at(globs, i)->token == token)
            return i;
    return add_child(globs, parent, token);
}

static uint32_t descend_class(struct globs *globs, uint32_t parent, const char *class,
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
    if (!globs->nodes.size && buffer_append(&globs->nodes, &(struct node){0}, sizeof(struct node)))
        return;
    uint32_t at = 0;
    for (size_t length; *glob; glob += length) {
        if ((length = class_length(glob))) {
            at = descend_class(globs, at, glob, length);
        } else if (*glob == '*') {
            length = strspn(glob, "*");
            at = descend(globs, at, ANY_RUN);
        } else {
            length = *glob == '\\' && glob[1] ? 2 : 1;
            at = descend(globs, at, *glob == '?' ? ANY_BYTE : (unsigned char)glob[length - 1]);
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

static void activate(struct globs *globs, uint32_t index)
{
    buffer_append(&globs->active, &index, sizeof index);
}

/* A run may be empty, so reaching a node reaches the run after it too. A run that was reached
 * stays active to the end of the name, and isn't listed again. */
static void enter(struct globs *globs, uint32_t index)
{
    activate(globs, index);
    for (uint32_t i = node_at(globs, index)->child; i; i = node_at(globs, i)->sibling) {
        struct node *child = node_at(globs, i);
        if (child->token == ANY_RUN && child->entered != globs->generation) {
            child->entered = globs->generation;
            activate(globs, i);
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

static void step(struct globs *globs, unsigned char byte)
{
    size_t count = active_count(globs);
    for (size_t position = 0; position < count; position++) {
        uint32_t index = active_at(globs, position);
        if (node_at(globs, index)->token == ANY_RUN)
            activate(globs, index);
        for (uint32_t i = node_at(globs, index)->child; i; i = node_at(globs, i)->sibling) {
            uint32_t token = node_at(globs, i)->token;
            if (token == byte || token == ANY_BYTE ||
                (token >= FIRST_CLASS && class_has(class_of(globs, token), byte)))
                enter(globs, i);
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
    enter(globs, 0);
    for (; *name && active_count(globs) > 0; name++)
        step(globs, (unsigned char)*name);

    uint32_t mark = 0;
    for (size_t position = 0; position < active_count(globs); position++) {
        const struct node *node = node_at(globs, active_at(globs, position));
        mark = node->mark > mark ? node->mark : mark;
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

/* Adds rules to a map for reader.c and the parsers of each format.
 *
 * It gives each rule the scope, origin and separator that are in force, and captures at once what
 * the rule takes from the publishing shell, which is called the head. Functions that return an int
 * give 0, or -1 with an error that doesn't yet say where the rule stands. */
#pragma once

#include "proto/map/globs.h"
#include "proto/map/map.h"
#include "proto/util/env.h"
#include "proto/util/table.h"

/* What the next rule is added under. A parser keeps origin.line up to date. */
struct rule_context {
    struct map_origin origin;
    struct map_scope *scope;
    char separator[MAP_MAX_SEPARATOR_LENGTH + 1];
    bool reads_original; /* for templates */
};

/* Set the map and the context. The next four are borrowed, and as in struct map_reader_options.
 * Zero the rest. */
struct builder {
    struct map *map;
    struct rule_context context;
    const struct env *head;
    const struct env *unmapped;
    void (*warn)(void *arg, const char *text);
    void *arg;

    struct env *own_head; /* `head`, if it was made from environ */
    struct globs never_forwarded;
    struct table decided;   /* names that later rules won't look for in the head */
    struct table written;   /* names that a rule has given a value; each value is the map's copy */
    bool has_seen_topology; /* the head's TOPOLOGY_VARIABLE has been looked for */
};

/* Leaves the map alone. */
void builder_release(struct builder *builder);

/* Returns the head's environment, or NULL if memory runs out. */
const struct env *builder_head(struct builder *builder);
/* Whether the variable belongs to one node, shell or launcher. */
bool builder_is_local_name(struct builder *builder, const char *name);
/* Gives a warning, with the present file and line before it. */
void builder_warn(struct builder *builder, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Adds a rule as map_reader_add does. A forward with no value copies from the head. */
int builder_add(struct builder *builder, enum map_kind kind, const char *name, const char *value,
                struct error *error);
/* Adds a rule with a value, which with `expands` is a template. */
int builder_add_value(struct builder *builder, enum map_kind kind, const char *name,
                      const char *value, bool expands, struct error *error);
/* Forwards one variable, whose name is no glob. `required` makes it an error that it is unset. */
int builder_forward_name(struct builder *builder, const char *name, bool required,
                         struct error *error);

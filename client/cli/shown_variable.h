/* One variable and where it came from, as explain and diff show it. */
#pragma once

#include <jansson.h>

#include "proto/map/map.h"

/* All of it is borrowed, and any text but `name` and `reason` may be NULL. */
struct shown_variable {
    const char *name;
    const char *value; /* NULL if it is removed or secret */
    bool secret;
    const char *reason; /* a kind of rule, "fact", "assumed fact" or "inherited" */
    /* The variable of this shell that stands in for the node's, if the value depends on one. */
    const char *assumes;

    bool is_from_rule;
    struct map_origin origin;
    const char *scope;
    const char *map_label;
};

/* Appends words such as "train.env:3: set on rank=0", with control characters escaped. */
void shown_variable_origin(const struct shown_variable *shown, struct buffer *out);
/* Prints a line that reads back as a rule, with the origin as its comment. */
void shown_variable_print(const struct shown_variable *shown);
/* Returns a new object. */
json_t *shown_variable_json(const struct shown_variable *shown);

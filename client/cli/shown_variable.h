/* One variable as explain shows it: a line that reads back as a rule, or a JSON object. */
#pragma once

#include <jansson.h>

#include "proto/map/rule.h"

struct shown_variable {
    const char *name;
    const char *value; /* NULL if it is removed or secret */
    bool secret;
    const char *reason;          /* a kind of rule, "fact", "assumed fact" or "inherited" */
    const struct map_rule *rule; /* that decided it, or NULL */
    const char *map;             /* the label of that rule's map, or NULL */
};

void shown_variable_print(const struct shown_variable *shown);
json_t *shown_variable_json(const struct shown_variable *shown);

/* What some maps, applied in turn, do to one rank, and which rule decides each variable. */
#pragma once

#include "proto/map/eval.h"

struct explanation;

/* `start` is borrowed. */
struct explanation *explanation_create(const struct facts *facts, const struct env *start);
void explanation_destroy(struct explanation *explanation);

/* Outermost first. The map is borrowed. `label` says which it is, and may be NULL. */
int explanation_apply(struct explanation *explanation, const struct map *map, const char *label,
                      struct error *error);
/* Fails if no program could be started with the result. */
int explanation_check_size(struct explanation *explanation, struct error *error);

struct explanation_style {
    bool json;
    bool all;                 /* also the variables that no rule names */
    bool show_secrets;        /* those that no secret rule names */
    const char *const *given; /* the facts that were not assumed; ends with NULL */
};

void explanation_print(struct explanation *explanation, const struct explanation_style *style);

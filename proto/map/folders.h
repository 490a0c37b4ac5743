/* Carries out mkdir rules, which the evaluator leaves alone since it does no I/O. */
#pragma once

#include "proto/map/trace.h"

/* Makes the folders that `env` names, for the rules that held in a trace of all the rank's maps.
 * Returns -1 if a variable has no value, or the rank could not write to its folder. */
int folders_make_for_rank(struct trace *trace, const struct env *env, struct error *error);
/* The same for a program that is no rank, and the map's rules that have no scope. Returns false if
 * it has left one to the ranks, whose nodes may have the place that this one lacks. */
bool folders_make_common(const struct map *map, const struct env *env);

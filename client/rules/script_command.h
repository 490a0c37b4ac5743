/* Reads one command of a sourced script, as it was written and before bash expands it. The values
 * that result don't show which variables they were made from. */
#pragma once

#include <stdbool.h>

#include "proto/map/template.h"
#include "proto/util/env.h"

/* Whether the command reads a launcher's rank number, a fact or a name in `per_rank`. If so, `name`
 * gets the first. An echo doesn't count, since no value comes of it. */
bool script_command_reads_rank(const char *command, const struct env *per_rank,
                               char name[TEMPLATE_MAX_NAME_LENGTH + 1]);

/* Takes the names that the command assigns out of `per_rank`. In `appended` such a name gets "yes"
 * while every value that it was given starts with its old one, and "" from then on. */
void script_command_note_values(const char *command, struct env *per_rank, struct env *appended);

/* What people type out of habit from shells, env(1) and launchers. Nothing here shows a value. */
#pragma once

#include <stdbool.h>

#include "proto/map/reader.h"
#include "proto/util/error.h"

/* Our long option, without its dashes, for another tool's ("-u", "--env-file"), or NULL. */
const char *hints_our_word(const char *option);

/* These return -1, and say why, if a valid word can hardly be what was meant. */
int hints_check_bare_assignment(const char *word, bool follows_scope, struct error *warning);
int hints_check_rule(const struct map_word *rule, const char *argument, struct error *warning);

/* To end a message about a stray word, which may be NULL: a hint if it names a file, or "". */
const char *hints_file_hint(const char *word);

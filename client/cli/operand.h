/* The optional MAP that several verbs take among their options. */
#pragma once

#include "client/cli/options.h"

/* Reads the whole command line. Returns MAP or NULL, and exits if anything more is there. */
const char *operand_map(const struct command_spec *command, char **args);
/* The same, for a verb that takes RULES too. They are not linted. */
const char *operand_map_and_rules(const struct command_spec *command, char **args,
                                  struct map *rules);

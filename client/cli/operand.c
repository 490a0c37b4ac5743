#include "client/cli/operand.h"

#include <stdlib.h>

#include "proto/util/program.h"

const char *operand_map_and_rules(const struct command_spec *command, char **args,
                                  struct map *rules)
{
    args = options_read_part(command, args, rules);
    const char *name = *args;
    if (name)
        args = options_read_part(command, args + 1, rules);
    if (*args)
        exit(log_error("%s takes one map, and '%s' follows '%s'; see rankenv %s --help",
                       command->verb, *args, name, command->verb));
    return name;
}

const char *operand_map(const struct command_spec *command, char **args)
{
    return operand_map_and_rules(command, args, NULL);
}

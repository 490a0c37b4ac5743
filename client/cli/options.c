#include "client/cli/options.h"

void options_print_rules_help(void)
{
}

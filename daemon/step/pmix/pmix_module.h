/* All that libpmix may ask of the step on behalf of the ranks. What isn't served gets an error, and
 * the user gets a line that says what it was. */
#pragma once

#include <pmix_server.h>

pmix_server_module_t pmix_module_for_ranks(void);

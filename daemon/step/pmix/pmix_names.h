/* The upcalls that publish, look up and unpublish names. The exchange keeps them. */
#pragma once

#include <pmix_server.h>

void pmix_names_fill(pmix_server_module_t *module);

/* The upcalls by which ranks meet and learn each other's data: fences, connects, groups and the
 * direct modex. They may span several jobs. */
#pragma once

#include <pmix_server.h>

void pmix_collectives_fill(pmix_server_module_t *module);

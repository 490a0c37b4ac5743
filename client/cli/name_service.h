/* Looks up accounts and host names by running getent, because a static program can't load the name
 * service's modules. Each function returns text that the caller frees, or NULL if there is none. */
#pragma once

#include <sys/types.h>

/* The user's login name. */
char *name_service_user(uid_t uid);
/* The user's home directory. */
char *name_service_home(uid_t uid);
/* The first address of the host, in numeric form. */
char *name_service_address(const char *host);

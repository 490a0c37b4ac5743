/* Accounts and host names, by way of getent: a static program can't load the name service's
 * modules. Each answer is to be freed, and is NULL if there is none. */
#pragma once

#include <sys/types.h>

char *name_service_user(uid_t uid);
char *name_service_home(uid_t uid);
/* The first address of the host, in figures. */
char *name_service_address(const char *host);

/* Stands in for accept(2), which only libpmix calls in this program; pmix_library.c says why.
 *
 * None of our code refers to this file, so it must be linked as an object, and not by way of a
 * static library. */
#include <sys/socket.h>

#include "daemon/step/pmix/pmix_library.h"

/* libpmix makes no use of the client's address. */
__attribute__((visibility("default"))) int accept(int fd, __SOCKADDR_ARG addr,
                                                  socklen_t *restrict addr_len)
{
    return pmix_library_accept(fd);
}

/* Loads libpmix, and starts it as a server.
 *
 * A server is started only for a client that has connected, and with that client's own copy of the
 * library. Groups and tools don't work between versions, and a node often has several: the
 * system's, and one with each MPI. libpmix allows one server in a process, so the state is static.
 */
#pragma once

#include <pmix_server.h>

#include "proto/step/inspection.h"
#include "proto/util/error.h"

struct pmix_library_start {
    unsigned long client_inode; /* of the first client's socket */
    pid_t likely_client;        /* which is looked at first; may be 0 */
    const char *folder;
    uint32_t number; /* that follows INSPECTION_SERVER_NAME */
    const pmix_server_module_t *module;
    bool serves_tools;
};

/* Call it once, before the process has a second thread. It changes the PMIX_* variables of this
 * process. Returns 0 or -1. */
int pmix_library_start(const struct pmix_library_start *start, struct error *error);
/* Takes a connection whose client has begun to write, and has libpmix serve it. */
void pmix_library_adopt(int connection);
/* What stands in for accept(2) calls this. It closes the connection that has come to libpmix's own
 * port, and returns an adopted one in its place, or -1 with errno EAGAIN. */
int pmix_library_accept(int listener);

/* Returns the version whose headers we were built with, as "4.2.2". */
const char *pmix_library_built_version(void);

/* Finds the PMIx servers that this user's PRRTE runs on this node, by the rendezvous files that
 * they leave for tools. No other server is ever found, because a tool that attaches can crash Open
 * MPI 4's mpirun or kill a Slurm step. */
#pragma once

#include "proto/util/process.h"

enum {
    PRRTE_SERVER_NAME_SIZE = 256,
    PRRTE_SERVER_URI_SIZE = 384,
    PRRTE_SERVER_MAJOR = 1000000, /* what one major version adds to a version number */
};

struct prrte_server {
    char uri[PRRTE_SERVER_URI_SIZE];  /* DVM.RANK;ADDRESS */
    char dvm[PRRTE_SERVER_NAME_SIZE]; /* the namespace of its daemons, the same on every node */
    uint32_t rank;
    uint32_t version; /* of its PMIx */
    struct process process;
};

/* Returns the first version in the text as one number, such as 5000008 for 5.0.8, or 0. */
uint32_t prrte_server_version(const char *text);

/* These fill in what a server's URI or rendezvous file says. They return false unless it is
 * PRRTE's. */
bool prrte_server_parse_uri(const char *uri, struct prrte_server *server);
bool prrte_server_parse_file(const char *text, struct prrte_server *server);

/* Calls `found` for each running server of this user whose file is in `folder`, or in one of
 * PRRTE's session folders there. `server` is valid only during the call. */
void prrte_server_search(const char *folder,
                         void (*found)(void *arg, const struct prrte_server *server), void *arg);

/* Whether it belongs to a DVM that prte started, and not to one run of mpirun or prterun. */
bool prrte_server_is_persistent(const struct prrte_server *server);
/* Whether the process that a search found is still there. */
bool prrte_server_is_running(const struct prrte_server *server);

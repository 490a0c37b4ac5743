/* Serves PMI-1 to this node's ranks. What they put is sent to every node at the next barrier, so a
 * get is always answered here. A request that we don't serve fails the job. */
#pragma once

#include "daemon/step/job/job.h"

struct pmi1_server *pmi1_server_create(struct job *job);
void pmi1_server_destroy(struct pmi1_server *server);

/* Takes `fd`, which is our end of the rank's socket. */
void pmi1_server_add_client(struct pmi1_server *server, struct rank *rank, int fd);
/* Serves now what the rank has already written. */
void pmi1_server_read_client(struct pmi1_server *server, const struct rank *rank);

/* Serves PMI-1 to this node's ranks. What they put is spread to every node at the next barrier, so
 * a get is always answered here. */
#pragma once

#include "daemon/step/job/job.h"

struct pmi1_server *pmi1_server_create(struct job *job);
void pmi1_server_destroy(struct pmi1_server *server);

/* Takes the descriptor. */
void pmi1_server_add(struct pmi1_server *server, struct rank *rank, int fd);
/* Handles what the rank has already written. */
void pmi1_server_catch_up(struct pmi1_server *server, const struct rank *rank);

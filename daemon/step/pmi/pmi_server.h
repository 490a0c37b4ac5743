/* Serves PMI-1 and PMI-2 to this node's ranks, each on its own socket. A rank's first line says
 * which of the two it speaks. */
#pragma once

#include "daemon/step/job/job.h"

struct pmi_server *pmi_server_create(struct job *job);
void pmi_server_destroy(struct pmi_server *server);

/* Takes `fd`, which is our end of the rank's socket. */
void pmi_server_add_client(struct pmi_server *server, struct rank *rank, int fd);
/* Serves now what the rank has already written. */
void pmi_server_read_client(struct pmi_server *server, const struct rank *rank);
/* Lets barriers go on without the ranks that have failed, in a job that keeps going. */
void pmi_server_excuse_failed(struct pmi_server *server);

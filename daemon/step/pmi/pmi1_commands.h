/* The commands of PMI-1, which MPICH and Intel MPI speak. One that we don't serve fails the job. */
#pragma once

#include "daemon/step/pmi/pmi_service.h"

/* Serves the line at the start of `data`, which it changes. Returns its size, or 0 if it isn't
 * whole. */
size_t pmi1_serve_next(struct pmi_client *client, char *data, size_t size);

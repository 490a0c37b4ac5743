/* The commands of PMI-2, as Slurm's libpmi2 and MPICH send them. One that we don't serve gets an
 * error. */
#pragma once

#include "daemon/step/pmi/pmi_service.h"

/* Serves the request at the start of `data`, which it changes. Returns its size, or 0 if it isn't
 * whole. */
size_t pmi2_serve_next(struct pmi_client *client, char *data, size_t size);

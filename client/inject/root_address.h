/* The address of rank 0's node, where a launcher has named that node itself, as torchrun does in
 * MASTER_ADDR. Its nodes have then met already, and need not share a map. */
#pragma once

#include "proto/hosts/addresses.h"
#include "proto/map/facts.h"
#include "proto/util/error.h"

/* From facts->root_host, which may be a name or an address. */
int root_address_from_host(const struct facts *facts, char address[ADDRESS_SIZE],
                           struct error *error);

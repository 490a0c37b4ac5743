/* Reads what a launcher says of one rank. */
#pragma once

#include "client/lib/rankenv.h"
#include "proto/map/facts.h"
#include "proto/util/buffer.h"
#include "proto/util/error.h"

/* The app sizes are kept in `storage`, which the caller releases. */
int facts_from_list(const struct rankenv_fact *list, struct facts *facts, struct buffer *storage,
                    struct error *error);

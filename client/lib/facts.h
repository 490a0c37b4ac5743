/* Reads what a launcher says of one rank. */
#pragma once

#include "client/lib/rankenv.h"
#include "proto/base/buffer.h"
#include "proto/base/error.h"
#include "proto/map/facts.h"

/* The app sizes are kept in `storage`, which the caller releases. */
int facts_from_list(const struct rankenv_fact *list, struct facts *facts, struct buffer *storage,
                    struct error *error);

/* RANKENV_PORTS, which both clients and caches read. */
#pragma once

#include "proto/util/error.h"
#include "proto/wire/message.h"

/* Sets the reach's ports, unless `text` is NULL or empty. Returns 0 or -1. */
int ports_parse(const char *text, Wire__Reach *reach, struct error *error);

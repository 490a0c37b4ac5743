/* The names that a template can read. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "proto/util/error.h"

enum {
    TEMPLATE_MAX_NAME_LENGTH = 255
};

#define TEMPLATE_NAME_TOO_LONG "a name in it is over the limit of 255 bytes"

/* `name` lasts only for the call. Returning -1 ends the scan. */
typedef int template_visitor(void *arg, const char *name, struct error *error);

/* The length of the name that a reference has at `text`, after its "$" or "${"; 0 if none. */
size_t template_name_length(const char *text, bool braced);

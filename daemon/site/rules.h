/* The site's maps: every *.env file beside rankenvd.conf, in the order of their names. */
#pragma once

#include "proto/util/buffer.h"
#include "proto/util/error.h"

enum {
    SITE_RULES_MAX_BYTES = 1024 * 1024
};

/* Appends them encoded as one map, or nothing if there are no rules. */
int site_rules_read(const char *config_path, struct buffer *encoded, struct error *error);

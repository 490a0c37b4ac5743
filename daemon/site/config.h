#pragma once

#include <limits.h>

#include "daemon/core/quota.h"
#include "proto/hosts/hosts.h"
#include "proto/util/buffer.h"
#include "proto/util/error.h"

/* rankenvd.conf. */

struct config {
    struct hosts peers;
    char state_dir[PATH_MAX];
    char key_file[PATH_MAX]; /* empty for MUNGE alone */
    uint64_t port;
    uint64_t fanout;
    uint64_t quotas[RESOURCE_COUNT];
};

/* Errors read "FILE:LINE: CAUSE". Release the config whatever the result. */
int config_read(struct config *config, const char *path, struct error *error);
int config_parse(struct config *config, const char *path, const struct buffer *text,
                 struct error *error);
void config_release(struct config *config);

/* The site's maps: every *.env file beside rankenvd.conf, in the order of their names. */

enum {
    SITE_RULES_MAX_BYTES = 1024 * 1024
};

/* Appends them encoded as one map, or nothing if there are no rules. */
int config_read_site_rules(const char *config_path, struct buffer *encoded, struct error *error);

/* What the admin gives the site daemon: rankenvd.conf, and the site's maps in the same folder. */
#pragma once

#include <limits.h>

#include "daemon/core/quota.h"
#include "proto/hosts/hosts.h"
#include "proto/util/buffer.h"

struct config {
    struct hosts peers;
    char state_dir[PATH_MAX];
    char key_file[PATH_MAX]; /* empty for MUNGE alone */
    uint64_t port;
    uint64_t fanout;
    uint64_t quotas[RESOURCE_COUNT];
};

/* These return 0, or -1 with an error such as "FILE:LINE: CAUSE". The caller releases the config
 * whatever the result. config_parse uses `path` only in errors. */
int config_read(struct config *config, const char *path, struct error *error);
int config_parse(struct config *config, const char *path, const struct buffer *text,
                 struct error *error);
void config_release(struct config *config);

/* Reads every *.env file beside rankenvd.conf, in the order of their names, and appends them as one
 * encoded map, or nothing if they have no rules. Returns 0 or -1. */
int config_read_site_rules(const char *config_path, struct buffer *encoded, struct error *error);

/* rankenvd.conf. */
#pragma once

#include <limits.h>

#include "daemon/core/quota.h"
#include "proto/hosts/hosts.h"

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

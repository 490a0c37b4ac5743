/* What doctor's checks share, and the checks that need only this node. Each check adds its findings
 * to `doctor`, and none waits without a limit. */
#pragma once

#include "client/cli/doctor/findings.h"
#include "client/cli/launch/node_options.h"
#include "client/rpc/maps.h"

/* How a map gets from one node to another. Each is tried with a map that can use no other. */
enum trial_transport {
    TRIAL_MUNGE, /* between private daemons, over TCP, authenticated by MUNGE */
    TRIAL_KEY,   /* the same, authenticated by the key file */
    TRIAL_SITE,  /* between site daemons */
    TRIAL_TRANSPORT_COUNT,
};

struct doctor {
    struct findings findings;
    struct env *env;  /* ours, without hooks; checks set in it what later ones must avoid */
    int64_t limit_ms; /* for one node or launcher */

    struct map_handle trial_maps[TRIAL_TRANSPORT_COUNT]; /* the ticket is empty if unpublished */
    char new_key[KEY_FINGERPRINT_LENGTH + 1]; /* of a key file that we had made, or empty */
    struct node_options node_options;
    struct hosts nodes;         /* those named or allocated; may be empty */
    struct hosts healthy_nodes; /* those of them that can be given a map */
    bool used_pmix;             /* a rank's receipt has said that its map came through PMIx */
};

/* Returns whether this node has all of rankenv's files, in one version. */
bool checks_install(struct doctor *doctor);
/* Returns whether the daemon answers, and leaves it connected if so. */
bool checks_private_daemon(struct doctor *doctor, struct daemon *daemon);
/* Whether this node is meant to have a site daemon. It adds no finding. */
bool checks_has_site_service(void);
/* Returns whether the site daemon answers and reports no problem. */
bool checks_site_daemon(struct doctor *doctor);
/* Checks that the map of the caller's shell, if it has one, can still be fetched. */
void checks_shell_map(struct doctor *doctor);

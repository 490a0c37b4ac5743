/* Doctor's checks. Each adds its findings, and none waits without a limit. */
#pragma once

#include "client/cli/doctor/findings.h"
#include "client/cli/launch/node_options.h"
#include "client/rpc/maps.h"

/* The ways between nodes. Each is tried with a map that can travel by no other. */
enum way {
    WAY_MUNGE,
    WAY_KEY,
    WAY_SITE,
    WAY_COUNT,
};

struct doctor {
    struct findings findings;
    struct env *env;  /* ours, without hooks */
    int64_t limit_ms; /* for one node or launcher */

    struct map_handle trials[WAY_COUNT];      /* a ticket is empty where that way isn't tried */
    char new_key[KEY_FINGERPRINT_LENGTH + 1]; /* if the key file exists only because of us */
    struct node_options node_options;
    struct hosts nodes; /* those named or allocated; may be empty */
    struct hosts sound; /* those of them that can be given a map */
};

extern const char *const way_names[WAY_COUNT];

/* parts.c: all our files are on this node, and of one version. */
bool check_parts(struct doctor *doctor);

/* daemons.c. The first leaves `daemon` connected if it answers. */
bool check_daemon(struct doctor *doctor, struct daemon *daemon);
bool has_site_service(void);
bool check_site_daemon(struct doctor *doctor);
void check_carried_map(struct doctor *doctor);

/* ways.c: publishes the trial maps. Returns whether a map can be published at all. */
bool check_ways(struct doctor *doctor, bool site_answers);
void release_ways(struct doctor *doctor);

/* nodes.c: has each other node run check_from_node, and folds what they say. */
void check_nodes(struct doctor *doctor);
/* visit.c: `tickets` has one word for each way, "-" where there is none. */
void check_from_node(struct doctor *doctor, char **tickets);
/* addresses.c: which of the head's addresses take a connection from here. */
bool check_addresses(struct doctor *doctor, const struct contact *head);

/* launchers.c */
void check_launchers(struct doctor *doctor);

/* What PMI-1 and PMI-2 both do, in different words: a store of keys and values, barriers, published
 * names and spawns. What ranks put goes to the other nodes at the next barrier, so a get is always
 * answered here. */
#pragma once

#include "daemon/step/job/job.h"
#include "proto/step/spawn.h"
#include "proto/util/table.h"

struct pmi_client {
    struct pmi_server *server;
    struct rank *rank;
    int fd;
    struct loop_watch *watch; /* NULL while it isn't connected */
    struct buffer unread;
    bool speaks_pmi2;
    struct buffer spawn_text; /* PMI-1: the lines so far of a spawn, which has many */
    char *thread;             /* PMI-2: the latest request's thrid, or NULL */
    char *awaited_key;        /* PMI-2: the node's attribute that it waits for, or NULL */
};

struct pmi_server {
    struct job *job;
    struct pmi_client *clients; /* by local rank */
    struct table values;
    struct table node_values; /* PMI-2's attributes of the node */
    struct arena texts;       /* the keys and values of both */
    struct buffer new_puts;   /* key, NUL, value, NUL and so on, since the last barrier of all */
    struct pmi_barrier *barriers;
};

void pmi_service_init(struct pmi_server *server);
void pmi_service_release(struct pmi_server *server);

/* Releases `text`. */
void pmi_send(struct pmi_client *client, struct buffer *text);
void pmi_disconnect(struct pmi_client *client);
/* Fails the job, for a client that can't be given an error. */
void pmi_give_up(struct pmi_client *client, const char *what);

/* These two return 0, or -1 if there is no room. */
int pmi_put(struct pmi_server *server, const char *key, const char *value);
int pmi_put_for_node(struct pmi_server *server, const char *key, const char *value);
/* Returns NULL if the key is unknown, or if `job` is neither empty nor this job. */
const char *pmi_get(struct pmi_server *server, const char *job, const char *key);

typedef void pmi_released_fn(struct pmi_client *client, const char *group);
/* `group` is "" for the whole job, or as pmi1_parse_group takes it. Returns -1 if it is malformed.
 */
int pmi_enter_barrier(struct pmi_client *client, const char *group, pmi_released_fn *released);
void pmi_check_barriers(struct pmi_server *server);

/* It gets the client, and may be called at once. */
typedef void pmi_answered_fn(void *client, const Step__Answer *answer);
/* `kind` is that of a publish, a lookup or an unpublish. */
void pmi_request_name(struct pmi_client *client, Step__Routed__BodyCase kind, const char *service,
                      const char *port, pmi_answered_fn *answered);
/* `refused_key` is NULL, or an info key whose value the builder has refused. */
void pmi_request_spawn(struct pmi_client *client, struct spawn_builder *builder,
                       const char *refused_key, pmi_answered_fn *answered);

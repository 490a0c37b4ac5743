/* Passes on what the root steps of a launch's jobs send that is meant for other jobs: events go to
 * the launch's own, and names, fences and requests for data go through the exchange
 * (daemon/exchange/exchange.h). It connects to that when it is first needed. */
#pragma once

#include "client/cli/launch/launch_job.h"
#include "client/cli/launch/link.h"
#include "client/cli/launch/session.h"
#include "proto/util/argv.h"

/* Set the first four fields, which are borrowed, and zero the rest. */
struct router {
    uv_loop_t *uv;
    struct session *session;
    struct printer *printer;
    struct launch_job *jobs; /* the first, and then those that it has spawned, oldest first */
    struct link *exchange;
    bool exchange_has_failed;
    struct argv notices; /* that the user has been shown */
};

void router_release(struct router *router);

/* A job takes slots from now on, but is told of to nobody until router_announce. */
void router_add_job(struct router *router, struct launch_job *job);
/* Call it before the job's ranks start. */
void router_announce(struct router *router, const struct launch_job *job);
void router_remove_job(struct router *router, struct launch_job *job);
/* Returns NULL if it doesn't run. */
struct launch_job *router_find_job(const struct router *router, const char *name);

/* Acts on any message from a job's root step that concerns it, but for a spawn. */
void router_handle(struct router *router, struct launch_job *job, Step__Message *message);
void router_send_to_all(struct router *router, const Step__Message *message);
/* Answers a request of that job. */
void router_answer(struct launch_job *job, const Step__Routed *request, Step__Answer *answer);
/* Returns the answer to list_jobs. It is in the arena, and points into the jobs. */
Step__Answer router_list_jobs(const struct router *router, bool with_processes,
                              struct arena *arena);
/* Shows the user a line, unless it has been shown before or the launch is over. */
void router_notify(struct router *router, const char *text);

/* The names that ranks publish, as by MPI_Publish_name or PMIx_Publish.
 *
 * Each launch has names of its own, which its spawned jobs share, so two runs of one program can
 * both publish "server". A lookup tries its own launch's first, and then the others', newest first.
 * A name belongs to the rank that published it: nobody can replace it, and only that rank can
 * unpublish it. */
#pragma once

#include "proto/step/message.h"

struct names;

/* The answer lives only for the call. */
typedef void names_reply_fn(void *arg, const Step__Routed *request, Step__Answer *answer);

struct names *names_create(names_reply_fn *reply, void *arg);
void names_destroy(struct names *names);

/* Replies to a publish, an unpublish or a lookup, which has a `from_job`. A lookup that is to wait
 * for names is copied, and gets its reply when enough of them have been published. */
void names_serve(struct names *names, const Step__Routed *request);
/* Drops the job's waiting lookups, and those of its names that were not to outlive it. */
void names_forget_job(struct names *names, const char *job);
/* Drops all the names of the launch that this job is in. */
void names_forget_launch(struct names *names, const char *job);

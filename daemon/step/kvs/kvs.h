/* The names that the ranks of a job publish for each other, as by MPI_Publish_name or PMIx_Publish.
 * The root step keeps them until the job ends. A name belongs to the rank that published it: nobody
 * can replace it, and only that rank can unpublish it. */
#pragma once

#include "proto/step/message.h"

struct kvs;

/* The answer lives only for the call, which may free the request. */
typedef void kvs_reply_fn(void *arg, const Step__Routed *request, Step__Answer *answer);

struct kvs *kvs_create(kvs_reply_fn *reply, void *arg);
/* Lookups that still wait get no reply. */
void kvs_destroy(struct kvs *kvs);

/* Replies to a publish, an unpublish or a lookup, and ignores any other request. A lookup that is
 * to wait for names is copied, and gets its reply when enough of them have been published. */
void kvs_serve(struct kvs *kvs, const Step__Routed *request);

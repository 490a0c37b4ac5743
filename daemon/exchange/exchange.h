/* Where one user's jobs meet: a job and those that it has spawned, or two launches that connect.
 * Each job has PMIx servers of its own, and all that passes between jobs passes here: published
 * names, fences of several jobs, requests for a rank's data, and events.
 *
 * A launch's CLI connects when one of its ranks first needs any of this. It tells of each of its
 * jobs with a Job and a job_over, and passes on their Routed, Fence and Event messages. Whatever
 * waits for a job that has ended gets an error. This file only decides; service.h has the streams.
 */
#pragma once

#include "proto/step/message.h"

struct exchange;

/* `launch` is any pointer by which the caller knows a CLI. The message lives only for the call. */
typedef void exchange_send_fn(void *launch, const Step__Message *message);

struct exchange *exchange_create(exchange_send_fn *send);
/* Every launch must have left. */
void exchange_destroy(struct exchange *exchange);

/* A message that names a job which isn't the launch's own as its sender is ignored. */
void exchange_handle(struct exchange *exchange, void *launch, const Step__Message *message);
/* Ends the launch's jobs. Nothing more is sent to it. */
void exchange_leave(struct exchange *exchange, void *launch);

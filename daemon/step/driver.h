/* Leads a job from start to done on this step. It makes the modules that serve the job, and hands
 * each message from the parent or a child to the one that it concerns.
 *
 * Started goes up once every rank of the subtree runs, unless something has failed. Done goes up
 * once no process of the subtree is left and all its output has been sent. */
#pragma once

#include "daemon/step/job/job.h"

/* Returns the job of the Job message in `arrival`, with all its modules, or NULL if it is invalid.
 */
struct job *driver_create_job(struct overlay *overlay, const struct channel_message *received,
                              const char *step_folder, struct error *error);
/* Accepts NULL. No rank may be running. */
void driver_destroy_job(struct job *job);

/* Starts the ranks, or only prepares them if the job is to be held. */
void driver_start_job(struct job *job);
/* `from` is a child's index or ROUTE_UP. A message that has no meaning from there is ignored. */
void driver_handle_message(struct job *job, int from, const struct channel_message *received);
void driver_handle_lost_child(struct job *job, uint32_t child);
/* Call it when a child process has ended. It is also job->advance. */
void driver_advance(struct job *job);
void driver_tick(struct job *job);

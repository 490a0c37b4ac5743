/* Starts daemons on other hosts: all with srun, or each with ssh or with a scheduler's task
 * command. In the second case they form a tree, in which each new daemon starts those below it.
 *
 * An order comes down a control socket, and the new daemons' reports go back up it. When it closes,
 * so do the control sockets of the daemons below. remote_daemon.h has their side. */
#pragma once

#include <event2/bufferevent.h>

#include "proto/step/bootstrap_report.h"
#include "proto/wire/message.h"
#include "proto/wire/ticket.h"

struct bootstrap;

/* Starts the daemons of the order, which is not kept. Reports, also of any failure to start, go to
 * `parent`, which the caller keeps open until it calls bootstrap_end. Never returns NULL. */
struct bootstrap *bootstrap_start(const Wire__Bootstrap *order, struct bufferevent *parent);
/* The same for a client's order. This daemon adds its scope and chooses how all will authenticate.
 * It alone may create the key file. */
struct bootstrap *bootstrap_start_as_head(const Wire__Bootstrap *order, struct bufferevent *parent);
/* Closes the control sockets. Once every such command has ended, perhaps before this returns, it
 * calls `on_end`, which may be NULL, and frees the bootstrap. */
void bootstrap_end(struct bootstrap *bootstrap, void (*on_end)(void *arg), void *arg);

/* After `rankenv up`, an srun or a task command is the job step that holds daemons, and killing it
 * kills them. While a callback is set here, bootstrap_end leaves those running, and the callback is
 * called when the last has ended. NULL undoes that. */
void bootstrap_keep_job_steps(void (*on_last_end)(void));
/* Returns whether any such step still runs. */
bool bootstrap_has_job_steps(void);

/* Opens this daemon's port in the way that `access` says, and gives its contact. Returns 0 or -1.
 * If the key file that `access` names isn't there yet, the error's code is ERROR_NOT_YET. */
int bootstrap_listen(const Wire__Access *access, char contact[TICKET_TEXT_SIZE],
                     struct error *error);
void bootstrap_send_report(struct bufferevent *parent, const struct bootstrap_report *report);

/* The decisions of a running native launch: when the ranks may start, when the job must end, and
 * with which status and message.
 *
 * A session reads no descriptor and has no loop. Its owner reports each event to a session_on_*
 * function, and the session acts through `struct session_ops`. session_loop.h is that owner in
 * rankenv, and a unit test can be another. */
#pragma once

#include <stdio.h>

#include "client/backend/plan.h"
#include "client/cli/launch/resource_report.h"
#include "proto/step/message.h"

enum {
    /* The most bytes that may be on their way to rank 0, and from the root step to the reader. */
    SESSION_INPUT_WINDOW = 512 * 1024,
    SESSION_OUTPUT_WINDOW = 1024 * 1024,
    /* Credit is returned in batches, to save messages. */
    SESSION_CREDIT_BATCH = SESSION_OUTPUT_WINDOW / 4,
    /* Once the ranks were killed for a user's signal, how long we wait for a node or a reader. */
    SESSION_GIVE_UP_MS = 2000,
};

/* Each is given the session's `arg`. What the pointers lead to is borrowed for the call. */
struct session_ops {
    void (*send)(void *arg,
                 const Step__Message *message); /* to the root step; a Signal, to every job's */
    /* `credit` is to be given to session_on_output_written once the output has been dealt with. */
    void (*print_output)(void *arg, const Step__Output *output, size_t credit);
    /* Tells the user of a node that has fallen silent, or of a failure that the job outlives. */
    void (*report)(void *arg, const char *text);
    /* Called once, when the job is over. `message` says why it failed, or is NULL. */
    void (*finish)(void *arg, const char *message);
    int64_t (*now_ms)(void); /* monotonic, and above 0 */
};

/* Set the first five fields, which are borrowed, zero the rest, and call session_start. The owner
 * may read the others. A time is 0 until it is set. */
struct session {
    const struct session_ops *ops;
    void *arg;
    const struct plan *plan;
    Step__Job *job;
    FILE *resource_report; /* gets each rank's CPUs and GPUs in a dry or verbose run */

    size_t ready_nodes;               /* that have reported on their held ranks */
    struct resource_report resources; /* empty unless the job asks for them */
    bool ranks_held;
    bool awaits_debugger;
    bool first_job_is_done;
    size_t spawns;         /* that have been asked for, and are not yet over */
    uint32_t failed_ranks; /* that the others have outlived */
    int first_failure;     /* the status of the first of those */

    bool input_open;
    size_t input_in_flight;
    size_t unsent_credit;
    bool watches_reader; /* the job is to end if nobody reads our standard output any more */
    uint32_t silent_nodes;

    bool has_status; /* `status` and `message` are final */
    int status;
    struct error message; /* empty if there is nothing to say */
    int user_signal;      /* the first that asked us to end the job */
    int64_t ending_since;
    int64_t time_limit_at;
    int64_t give_up_at;
    bool lost_a_node; /* which may be this one */
    bool is_over;     /* no rank is left, or none can be heard */
};

/* Sends the job, and starts its time limit. */
void session_start(struct session *session);
void session_release(struct session *session);

/* A message from the root step. Those that need no decision are ignored. */
void session_on_message(struct session *session, const Step__Message *message, size_t frame_size);
/* Ends the job for a failure of our own. */
void session_fail(struct session *session, const char *cause);
/* The launch lasts until every spawn has ended. */
void session_on_spawn_begun(struct session *session);
void session_on_spawn_ended(struct session *session);
/* Lets the ranks run, if they wait for a debugger. */
void session_resume(struct session *session);
void session_on_root_lost(struct session *session, const char *cause);

/* SIGUSR1, SIGUSR2, SIGSTOP and SIGCONT are only passed on. Any other signal ends the job too. */
void session_on_signal(struct session *session, int number);
void session_on_resize(struct session *session, Step__Size *size);

/* Whether rank 0 can be sent more input now. */
bool session_wants_input(const struct session *session);
/* A size of 0 is the end of the input. */
void session_on_input(struct session *session, const void *data, size_t size);

void session_on_output_written(struct session *session, size_t credit);
/* `cause` is an errno. EPIPE, which means that the reader has gone, ends the job in silence. */
void session_on_output_error(struct session *session, int cause);

/* When session_check_deadlines is next due, or 0 if it never is. */
int64_t session_next_deadline(const struct session *session);
/* Ends the job at its time limit. Returns true if the user has waited long enough after a signal,
 * and the process should exit with `status` at once. */
bool session_check_deadlines(struct session *session);

/* A job ends in two stages. The first cause fixes the status and has the ranks signalled, and the
 * job is over only when the root step says that no rank is left. A user's signal fixes no status:
 * the ranks may handle it and exit with 0. */
#include "client/cli/launch/session.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    SIGNAL_STATUS_BASE = 128, /* a process that signal N killed has this status plus N */
    MAX_FAILURES_SHOWN = 10,
    /* Finding that a node is lost may have taken the whole idle timeout. The other ranks' grace is
     * then cut to this part of it, so that the launch still ends within --node-timeout. */
    LOST_NODE_GRACE_DIVISOR = 4,
};

static void send_message(struct session *session, const Step__Message *message)
{
    if (!session->is_over)
        session->ops->send(session->arg, message);
}

static void send_to_rank_0(struct session *session, Step__Routed *routed)
{
    struct layout layout = {.nodes = (uint32_t)session->plan->hosts.count,
                            .head_node = session->job->head_node};
    routed->to = layout_tree_node_of_node(&layout, 0);
    send_message(session, STEP_MESSAGE(ROUTED, routed, routed));
}

static void forward_signal(struct session *session, int number)
{
    Step__Signal signal = STEP__SIGNAL__INIT;
    signal.number = (uint32_t)number;
    send_message(session, STEP_MESSAGE(SIGNAL, signal, &signal));
}

/* Signals the ranks, and has the steps kill those that are left after the grace. */
static void terminate_ranks(struct session *session, int number, uint32_t grace_ms)
{
    Step__Signal signal = STEP__SIGNAL__INIT;
    signal.number = (uint32_t)number;
    signal.ends_job = true;
    signal.grace_ms = grace_ms;
    if (!session->ending_since)
        session->ending_since = session->ops->now_ms();
    send_message(session, STEP_MESSAGE(SIGNAL, signal, &signal));
}

static uint32_t usual_grace_ms(const struct session *session)
{
    return session->plan->grace_s * 1000;
}

/* Only the first cause counts, since what follows is most likely its effect. */
static void end_job(struct session *session, int status, const char *message, uint32_t grace_ms)
{
    if (session->has_status)
        return;
    session->has_status = true;
    session->status = session->failed_ranks ? session->first_failure : status;
    error_set(&session->message, "%s", message);
    if (!session->ending_since)
        terminate_ranks(session, SIGTERM, grace_ms);
}

static void mark_over(struct session *session)
{
    if (session->is_over)
        return;
    session->is_over = true;
    if (session->failed_ranks) {
        struct error total = {0};
        if (session->failed_ranks > MAX_FAILURES_SHOWN)
            error_set(&total, "%u ranks failed in all", session->failed_ranks);
        end_job(session, session->first_failure, total.text, 0);
    }
    session->input_open = false;
    session->watches_reader = false;
    session->time_limit_at = 0;
    session->ops->finish(session->arg, *session->message.text ? session->message.text : NULL);
}

void session_start(struct session *session)
{
    const struct plan *plan = session->plan;
    session->ranks_held = session->job->starts_held;
    session->awaits_debugger = session->job->stops_at_exec;
    session->input_open = session->job->has_input;
    if (plan->time_limit_s)
        session->time_limit_at = session->ops->now_ms() + (int64_t)plan->time_limit_s * 1000;
    send_message(session, STEP_MESSAGE(JOB, job, session->job));
}

void session_release(struct session *session)
{
    resource_report_release(&session->resources);
}

static void outlive_failure(struct session *session, const Step__Failure *failure)
{
    if (session->failed_ranks++ == 0)
        session->first_failure = (int)failure->status;
    if (session->failed_ranks <= MAX_FAILURES_SHOWN)
        session->ops->report(session->arg, failure->text);
}

static void handle_failure(struct session *session, const Step__Failure *failure)
{
    if (failure->death && !session->ending_since) {
        outlive_failure(session, failure);
        return;
    }
    uint32_t grace_ms = usual_grace_ms(session);
    if (failure->lost) {
        uint32_t max_grace_ms = session->job->idle_timeout_ms / LOST_NODE_GRACE_DIVISOR;
        if (grace_ms > max_grace_ms)
            grace_ms = max_grace_ms;
        session->lost_a_node = true;
    }

    int status = (int)failure->status;
    int fatal_signal = status - SIGNAL_STATUS_BASE;
    int user_signal = session->user_signal;
    const char *message = failure->text;
    /* A death that the user asked for is no news. In an interactive job Ctrl-C is typed at rank 0's
     * terminal, so we never see that signal ourselves. */
    if (session->job->is_interactive && fatal_signal == SIGINT)
        message = "";
    if (user_signal && fatal_signal == user_signal)
        message = "";
    /* The rank outlasted its grace, so the real cause is the user's signal. */
    if (user_signal && fatal_signal == SIGKILL)
        status = SIGNAL_STATUS_BASE + user_signal;
    end_job(session, status, message, grace_ms);
}

/* Held ranks start only when every node has found that it can bind its own. */
static void handle_node_ready(struct session *session, const Step__Placed *placed)
{
    if (session->job->lists_resources)
        resource_report_add(&session->resources, session->plan, placed);
    session->ready_nodes++;
    if (session->ready_nodes != session->plan->hosts.count || session->ending_since)
        return;

    if (session->job->lists_resources)
        resource_report_print(&session->resources, session->plan, session->resource_report);
    if (session->plan->dry_run) {
        end_job(session, 0, "", 0);
        return;
    }
    send_message(session, STEP_MESSAGE(GO, go, true));
    session->ranks_held = false;
}

static void handle_silence(struct session *session, const Step__Silence *silence)
{
    struct error notice;
    if (silence->is_over) {
        session->silent_nodes--;
        error_set(&notice, "%s answers again", silence->host);
    } else {
        session->silent_nodes++;
        error_set(&notice, "%s has been silent for %d s; the job ends if that lasts %.3g s",
                  silence->host, STEP_OVERDUE_MS / 1000, session->job->idle_timeout_ms / 1000.0);
    }
    session->ops->report(session->arg, notice.text);
}

static void handle_output(struct session *session, const Step__Output *output, size_t frame_size)
{
    session->ops->print_output(session->arg, output, frame_size);
    /* From now on "| head -1" must end the job, even if the ranks have nothing more to say. */
    if (!output->is_error && !session->has_status)
        session->watches_reader = true;
}

void session_on_message(struct session *session, const Step__Message *message, size_t frame_size)
{
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_OUTPUT:
        handle_output(session, message->output, frame_size);
        break;
    case STEP__MESSAGE__BODY_INPUT_TAKEN:
        session->input_in_flight -= message->input_taken;
        break;
    case STEP__MESSAGE__BODY_PLACED:
        handle_node_ready(session, message->placed);
        break;
    case STEP__MESSAGE__BODY_SILENCE:
        handle_silence(session, message->silence);
        break;
    case STEP__MESSAGE__BODY_FAILURE:
        handle_failure(session, message->failure);
        break;
    case STEP__MESSAGE__BODY_DONE:
        session->first_job_is_done = true;
        session->input_open = false;
        if (!session->spawns)
            mark_over(session);
        break;
    default:
        break;
    }
}

void session_fail(struct session *session, const char *cause)
{
    if (!session->is_over)
        end_job(session, EXIT_OWN_FAILURE, cause, usual_grace_ms(session));
}

void session_on_spawn_begun(struct session *session)
{
    session->spawns++;
}

void session_on_spawn_ended(struct session *session)
{
    session->spawns--;
    if (!session->spawns && session->first_job_is_done)
        mark_over(session);
}

void session_resume(struct session *session)
{
    if (session->awaits_debugger)
        forward_signal(session, SIGCONT);
    session->awaits_debugger = false;
}

void session_on_root_lost(struct session *session, const char *cause)
{
    session->lost_a_node = true;
    end_job(session, EXIT_OWN_FAILURE, cause, 0);
    mark_over(session);
}

void session_on_signal(struct session *session, int number)
{
    if (number == SIGUSR1 || number == SIGUSR2 || number == SIGSTOP || number == SIGCONT) {
        /* After Ctrl-Z and fg, ranks that wait for a debugger go on waiting. */
        if (number != SIGCONT || !session->awaits_debugger)
            forward_signal(session, number);
        return;
    }

    /* A supervisor may well send SIGTERM twice, but only a person presses Ctrl-C again. */
    bool kills_now = session->ending_since && (number == SIGINT || number == SIGQUIT);
    uint32_t grace_ms = kills_now || session->is_over ? 0 : usual_grace_ms(session);
    int64_t give_up_at = session->ops->now_ms() + grace_ms + SESSION_GIVE_UP_MS;
    if (!session->give_up_at || give_up_at < session->give_up_at)
        session->give_up_at = give_up_at;
    if (!session->user_signal)
        session->user_signal = number;
    terminate_ranks(session, kills_now ? SIGKILL : number, grace_ms);
}

void session_on_resize(struct session *session, Step__Size *size)
{
    if (!session->job->is_interactive)
        return;
    Step__Routed routed = STEP__ROUTED__INIT;
    routed.body_case = STEP__ROUTED__BODY_RESIZE;
    routed.resize = size;
    send_to_rank_0(session, &routed);
}

bool session_wants_input(const struct session *session)
{
    return session->input_open && !session->ranks_held &&
           session->input_in_flight < SESSION_INPUT_WINDOW;
}

void session_on_input(struct session *session, const void *data, size_t size)
{
    Step__Routed routed = STEP__ROUTED__INIT;
    routed.body_case = STEP__ROUTED__BODY_INPUT;
    routed.input = BYTES(data, size);
    send_to_rank_0(session, &routed);
    session->input_in_flight += size;
    if (size == 0)
        session->input_open = false;
}

void session_on_output_written(struct session *session, size_t credit)
{
    session->unsent_credit += credit;
    if (session->unsent_credit < SESSION_CREDIT_BATCH)
        return;
    send_message(session, STEP_MESSAGE(CREDIT, credit, (uint32_t)session->unsent_credit));
    session->unsent_credit = 0;
}

void session_on_output_error(struct session *session, int cause)
{
    session->watches_reader = false;
    if (cause == EPIPE) {
        end_job(session, SIGNAL_STATUS_BASE + SIGPIPE, "", usual_grace_ms(session));
        return;
    }
    struct error error;
    error_set(&error, "can't write the ranks' output: %s", strerror(cause));
    /* The last output can fail after ops->finish has been told that there is no message. */
    if (session->is_over && !session->has_status)
        log_error("%s", error.text);
    end_job(session, EXIT_OWN_FAILURE, error.text, usual_grace_ms(session));
}

int64_t session_next_deadline(const struct session *session)
{
    if (!session->time_limit_at)
        return session->give_up_at;
    if (session->give_up_at && session->give_up_at < session->time_limit_at)
        return session->give_up_at;
    return session->time_limit_at;
}

bool session_check_deadlines(struct session *session)
{
    int64_t now = session->ops->now_ms();
    if (session->time_limit_at && now >= session->time_limit_at) {
        struct error error;
        error_set(&error, "the job was ended at its time limit of %u s",
                  session->plan->time_limit_s);
        end_job(session, EXIT_TIME_LIMIT, error.text, usual_grace_ms(session));
        session->time_limit_at = 0;
    }
    if (!session->give_up_at || now < session->give_up_at)
        return false;
    end_job(session, SIGNAL_STATUS_BASE + session->user_signal, "", 0);
    return true;
}

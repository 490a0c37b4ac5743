#include "client/cli/launch/session.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/launch/console.h"
#include "client/cli/launch/survey.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    INPUT_WINDOW = 512 * 1024,
    /* After the ranks were killed at the user's wish, how long we wait for a node or a reader. */
    LAST_WAIT_MS = 2000,
    FOREGROUND_CHECK_MS = 250,
};

enum {
    POLL_ROOT,
    POLL_SIGNALS,
    POLL_PRINTER,
    POLL_INPUT,
    POLL_READER,
    POLL_COUNT,
};

struct session {
    const struct session_setup *setup;
    struct root *root;
    struct printer *printer;
    int signals;

    struct survey *survey;
    uint32_t silent_nodes;

    bool has_begun; /* the ranks are no longer held, so rank 0 can be sent its input */
    bool reads_input;
    size_t input_in_flight;
    size_t credit;
    bool watches_reader;

    bool decided; /* status and verdict are final */
    int status;
    struct error verdict; /* empty if there is nothing to say */
    int user_signal;
    int64_t ending_since;
    int64_t time_limit_at;
    int64_t give_up_at;
    bool lost_a_node;
    bool done;     /* no rank is left, or none can be heard */
    bool finished; /* and the output is written */
};

static void send_signal(struct session *session, int number, bool ends_job, uint32_t grace_ms)
{
    Step__Signal signal = STEP__SIGNAL__INIT;
    signal.number = (uint32_t)number;
    signal.ends_job = ends_job;
    signal.grace_ms = grace_ms;
    if (ends_job && !session->ending_since)
        session->ending_since = io_now_ms();
    if (!session->done)
        root_send(session->root, STEP_MESSAGE(SIGNAL, signal, &signal));
}

static uint32_t grace_ms(const struct session *session)
{
    return session->setup->plan->grace_s * 1000;
}

/* The first cause counts: what follows is most likely its effect. */
static void decide(struct session *session, int status, const char *verdict, uint32_t grace)
{
    if (session->decided)
        return;
    session->decided = true;
    session->status = status;
    error_set(&session->verdict, "%s", verdict);
    if (!session->ending_since)
        send_signal(session, SIGTERM, true, grace);
}

static void finish(struct session *session)
{
    if (session->done)
        return;
    session->done = true;
    session->reads_input = session->watches_reader = false;
    session->time_limit_at = 0;
    progress_hide();
    terminal_restore();
    printer_finish(session->printer, *session->verdict.text ? session->verdict.text : NULL);
}

static void take_failure(struct session *session, const Step__Failure *failure)
{
    int status = (int)failure->status;
    uint32_t grace = grace_ms(session);
    uint32_t left_of_timeout = session->setup->job->idle_timeout_ms / 4;
    session->lost_a_node |= failure->lost;
    if (failure->lost && grace > left_of_timeout)
        grace = left_of_timeout;
    bool is_ctrl_c = session->setup->job->is_interactive && status == 128 + SIGINT;
    if (is_ctrl_c || (session->user_signal && status == 128 + session->user_signal))
        decide(session, status, "", grace);
    else if (session->user_signal && status == 128 + SIGKILL)
        decide(session, 128 + session->user_signal, failure->text, grace);
    else
        decide(session, status, failure->text, grace);
}

static void take_placed(struct session *session, const Step__Placed *placed)
{
    const struct plan *plan = session->setup->plan;
    if (!survey_add(session->survey, placed) || session->ending_since)
        return;
    if (plan->dry_run) {
        survey_print(session->survey, stdout, "# ");
        decide(session, 0, "", 0);
        return;
    }
    if (plan->verbose)
        survey_print(session->survey, stderr, "rankenv: ");
    root_send(session->root, STEP_MESSAGE(GO, go, true));
    session->has_begun = true;
}

static void take_silence(struct session *session, const Step__Silence *silence)
{
    struct error text;
    session->silent_nodes += silence->is_over ? -1 : 1;
    /* So that Ctrl-C is ours while it may not reach the rank. */
    terminal_restore();
    if (silence->is_over)
        error_set(&text, "%s answers again", silence->host);
    else
        error_set(&text, "%s has been silent for %d s; the job ends if that lasts %.3g s",
                  silence->host, STEP_OVERDUE_MS / 1000,
                  session->setup->job->idle_timeout_ms / 1000.0);
    printer_say(session->printer, text.text);
}

/* The ranks are in sessions of their own, where the kernel ignores a SIGTSTP. */
static void suspend(struct session *session)
{
    send_signal(session, SIGSTOP, false, 0);
    terminal_restore();
    raise(SIGSTOP);
    send_signal(session, SIGCONT, false, 0);
}

static void take(struct session *session, const struct arrival *arrival)
{
    const Step__Message *message = arrival->message;
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_OUTPUT:
        printer_add(session->printer, message->output, arrival->frame_size);
        session->watches_reader |= !message->output->is_error && !session->decided;
        break;
    case STEP__MESSAGE__BODY_INPUT_TAKEN:
        session->input_in_flight -= message->input_taken;
        break;
    case STEP__MESSAGE__BODY_PLACED:
        take_placed(session, message->placed);
        break;
    case STEP__MESSAGE__BODY_SILENCE:
        take_silence(session, message->silence);
        break;
    case STEP__MESSAGE__BODY_SUSPEND:
        if (terminal_is_ours())
            suspend(session);
        break;
    case STEP__MESSAGE__BODY_STARTED:
        session->setup->started(session->setup->arg, message->started, session->printer);
        break;
    case STEP__MESSAGE__BODY_FAILURE:
        take_failure(session, message->failure);
        break;
    case STEP__MESSAGE__BODY_HEARTBEAT:
        if (session->ending_since && io_now_ms() - session->ending_since >= PROGRESS_AFTER_MS)
            root_show_awaited(session->root, message->heartbeat, "end");
        break;
    case STEP__MESSAGE__BODY_DONE:
        session->root->is_whole = !session->lost_a_node;
        finish(session);
        break;
    default:
        break;
    }
}

static void read_root(struct session *session)
{
    struct error error;
    int found = channel_read(&session->root->channel) < 0 ? root_explain_loss(&error) : 1;
    while (found > 0 && !session->done) {
        struct arena arena = {0};
        struct arrival arrival;
        found = channel_next(&session->root->channel, &arena, &arrival, &error);
        if (found > 0)
            take(session, &arrival);
        arena_release(&arena);
    }
    if (found < 0) {
        decide(session, EXIT_OWN_FAILURE, error.text, 0);
        finish(session);
    }
}

static void lose_reader(struct session *session, int cause)
{
    struct error error = {.text = ""};
    if (cause != EPIPE)
        error_set(&error, "can't write the ranks' output: %s", strerror(cause));
    bool is_news = !session->decided;
    session->watches_reader = false;
    decide(session, cause == EPIPE ? 128 + SIGPIPE : EXIT_OWN_FAILURE, error.text,
           grace_ms(session));
    if (is_news && session->done && *error.text)
        log_error("%s", error.text);
}

static void hear_printer(struct session *session)
{
    struct printer_news news = printer_poll(session->printer);
    if (news.failure)
        lose_reader(session, news.failure);
    session->finished = news.finished;
    session->credit += news.credit;
    if (session->credit >= ROOT_WINDOW / 4 && !session->done) {
        root_send(session->root, STEP_MESSAGE(CREDIT, credit, (uint32_t)session->credit));
        session->credit = 0;
    }
}

static void send_to_rank_0(struct session *session, Step__Routed *routed)
{
    routed->to = layout_tree_node_of_node(&session->root->layout, 0);
    root_send(session->root, STEP_MESSAGE(ROUTED, routed, routed));
}

static void pass_size_on(struct session *session)
{
    Step__Size size;
    Step__Routed routed = STEP__ROUTED__INIT;
    routed.body_case = STEP__ROUTED__BODY_RESIZE;
    routed.resize = &size;
    if (session->setup->job->is_interactive && !session->done && terminal_size(&size))
        send_to_rank_0(session, &routed);
}

static void end_at_users_wish(struct session *session, int number)
{
    /* A supervisor may well send SIGTERM twice; only a person presses Ctrl-C again. */
    bool is_impatient = session->ending_since && (number == SIGINT || number == SIGQUIT);
    uint32_t grace = is_impatient || session->done ? 0 : grace_ms(session);
    int64_t give_up_at = io_now_ms() + grace + LAST_WAIT_MS;
    if (!session->give_up_at || give_up_at < session->give_up_at)
        session->give_up_at = give_up_at;
    if (!session->user_signal)
        session->user_signal = number;
    send_signal(session, is_impatient ? SIGKILL : number, true, grace);
}

static void read_signal(struct session *session)
{
    struct signalfd_siginfo signal;
    if (read(session->signals, &signal, sizeof signal) != sizeof signal)
        return;
    int number = (int)signal.ssi_signo;
    if (number == SIGTSTP)
        suspend(session);
    else if (number == SIGWINCH)
        pass_size_on(session);
    else if (number == SIGUSR1 || number == SIGUSR2)
        send_signal(session, number, false, 0);
    else
        end_at_users_wish(session, number);
}

/* A signal that we were started ignoring, as under nohup, stays ignored. */
static int open_signals(void)
{
    static const int passed_on[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,
                                    SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH};
    sigset_t taken;
    sigemptyset(&taken);
    for (size_t i = 0; i < COUNT_OF(passed_on); i++) {
        struct sigaction action;
        if (sigaction(passed_on[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&taken, passed_on[i]);
    }
    sigprocmask(SIG_BLOCK, &taken, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTTIN, SIG_IGN);
    return signalfd(-1, &taken, SFD_CLOEXEC);
}

static bool is_in_background(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

static void read_input(struct session *session)
{
    uint8_t chunk[STEP_CHUNK];
    ssize_t got = read(STDIN_FILENO, chunk, sizeof chunk);
    if (got < 0 && (errno == EAGAIN || errno == EINTR || is_in_background()))
        return;
    Step__Routed routed = STEP__ROUTED__INIT;
    routed.body_case = STEP__ROUTED__BODY_INPUT;
    routed.input = BYTES(chunk, got > 0 ? (size_t)got : 0);
    send_to_rank_0(session, &routed);
    session->input_in_flight += routed.input.len;
    session->reads_input = got > 0;
}

static void check_time(struct session *session)
{
    int64_t now = io_now_ms();
    if (session->time_limit_at && now >= session->time_limit_at) {
        struct error verdict;
        error_set(&verdict, "the job was ended at its time limit of %u s",
                  session->setup->plan->time_limit_s);
        decide(session, EXIT_TIME_LIMIT, verdict.text, grace_ms(session));
        session->time_limit_at = 0;
    }
    /* The printer is stuck in a write, and can't be waited for. The steps see us go. */
    if (session->give_up_at && now >= session->give_up_at) {
        terminal_restore();
        _exit(session->decided ? session->status : 128 + session->user_signal);
    }
}

static int timeout_ms(const struct session *session, bool checks_foreground)
{
    int64_t now = io_now_ms();
    int64_t wake = now + (checks_foreground ? FOREGROUND_CHECK_MS : INT32_MAX);
    if (session->time_limit_at && session->time_limit_at < wake)
        wake = session->time_limit_at;
    if (session->give_up_at && session->give_up_at < wake)
        wake = session->give_up_at;
    return wake > now ? (int)(wake - now) : 0;
}

static void turn(struct session *session)
{
    struct channel *channel = &session->root->channel;
    bool wants_input =
        session->has_begun && session->reads_input && session->input_in_flight < INPUT_WINDOW;
    bool in_background = wants_input && is_in_background();
    if (wants_input && !in_background && session->setup->job->is_interactive &&
        !session->silent_nodes)
        terminal_make_raw(session->setup->plan->size > 1);
    struct pollfd fds[POLL_COUNT] = {
        [POLL_ROOT] = {session->done ? -1 : channel->fd,
                       POLLIN | (channel_flush(channel) ? POLLOUT : 0), 0},
        [POLL_SIGNALS] = {session->signals, POLLIN, 0},
        [POLL_PRINTER] = {printer_fd(session->printer), POLLIN, 0},
        [POLL_INPUT] = {wants_input && !in_background ? STDIN_FILENO : -1, POLLIN, 0},
        /* So that "| head -1" also ends a job that has nothing more to say. */
        [POLL_READER] = {session->watches_reader ? session->setup->targets[0].fds[0] : -1, 0, 0},
    };
    poll(fds, POLL_COUNT, timeout_ms(session, in_background));
    if (fds[POLL_SIGNALS].revents)
        read_signal(session);
    if (fds[POLL_ROOT].revents & ~POLLOUT)
        read_root(session);
    if (fds[POLL_PRINTER].revents || session->done)
        hear_printer(session);
    if (fds[POLL_INPUT].revents && session->reads_input)
        read_input(session);
    if (fds[POLL_READER].revents && session->watches_reader)
        lose_reader(session, EPIPE);
    check_time(session);
}

int session_run(const struct session_setup *setup)
{
    const struct plan *plan = setup->plan;
    struct session session = {
        .setup = setup,
        .root = setup->root,
        .signals = open_signals(),
        .has_begun = !setup->job->holds,
        .reads_input = setup->job->has_input,
        .time_limit_at = plan->time_limit_s ? io_now_ms() + (int64_t)plan->time_limit_s * 1000 : 0,
    };
    if (session.signals < 0)
        return log_error("can't listen for signals: %s", strerror(errno));
    root_send(setup->root, STEP_MESSAGE(JOB, job, setup->job));
    packet_tune_malloc();
    bool passes_rank_0 = setup->job->is_interactive || (plan->size == 1 && !plan->label);
    session.printer = printer_create(&(struct lines_options){
        setup->targets, plan->app_count, plan->size, plan->label, passes_rank_0});
    session.survey = survey_create(plan, setup->job->describes);
    while (!session.finished)
        turn(&session);
    printer_destroy(session.printer);
    survey_destroy(session.survey);
    close(session.signals);
    return session.status;
}

/* The daemon has a control socket to each step, and ends a step by closing that. The process that
 * it starts and reaps is the step's supervisor. */
#include "daemon/launch/steps.h"

#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/core/child.h"
#include "daemon/core/node.h"
#include "daemon/core/worker.h"
#include "daemon/launch/proxy.h"
#include "proto/step/control_socket.h"
#include "proto/step/session_folder.h"
#include "proto/util/program.h"

enum {
    MAX_FREE_STEPS = 64,
    /* Those beyond a few are kept only while launches keep coming. */
    MAX_IDLE_STEPS = 3,
    IDLE_AFTER_MS = 3000,
    /* The next spare step waits, so that it doesn't slow the launch that took the last. */
    REFILL_DELAY_MS = 300,
    END_GRACE_MS = 1500,
    /* For a step that is killed together with its supervisor, and may die last. */
    CLEANUP_DELAY_SECONDS = 1,
};

enum step_state {
    STEP_IS_FREE,
    STEP_IS_SERVING,
    STEP_IS_ENDING, /* steps_end_all waits for it to close its control socket */
    STEP_STATE_COUNT,
};

struct pooled_step {
    TAILQ_ENTRY(pooled_step) queue;
    int control_socket;
    struct event *readable;
    enum step_state state;
};

static struct {
    TAILQ_HEAD(step_list, pooled_step) steps; /* those that served lately come first */
    size_t counts[STEP_STATE_COUNT];
    unsigned warm_reasons; /* enum steps_reason */
    struct event *idle_timer;
    struct event *refill_timer;
    void (*on_idle)(void);
    struct event *end_timer;
    void (*on_all_ended)(void);
} pool = {.steps = TAILQ_HEAD_INITIALIZER(pool.steps)};

/* Session folders may be large, or on a slow file system. */
static struct worker folder_worker = WORKER_INIT;

static void set_state(struct pooled_step *step, enum step_state state)
{
    if (state == STEP_IS_SERVING)
        node_hold();
    if (step->state == STEP_IS_SERVING)
        node_release();
    pool.counts[step->state]--;
    pool.counts[state]++;
    step->state = state;
}

/* This ends the step, if it still runs. */
static void remove_step(struct pooled_step *step)
{
    set_state(step, STEP_IS_FREE);
    pool.counts[STEP_IS_FREE]--;
    TAILQ_REMOVE(&pool.steps, step, queue);
    event_free(step->readable);
    close(step->control_socket);
    free(step);
}

/* Removes steps of this state, those that served longest ago first, until only `keep` are left. */
static void trim_pool(enum step_state state, size_t keep)
{
    struct pooled_step *step = TAILQ_LAST(&pool.steps, step_list);
    while (step && pool.counts[state] > keep) {
        struct pooled_step *previous = TAILQ_PREV(step, step_list, queue);
        if (step->state == state)
            remove_step(step);
        step = previous;
    }
}

static void on_idle_timer(evutil_socket_t unused, short what, void *arg)
{
    trim_pool(STEP_IS_FREE, MAX_IDLE_STEPS);
}

static void trim_free_steps(void)
{
    trim_pool(STEP_IS_FREE, pool.warm_reasons ? MAX_FREE_STEPS : 0);
    if (pool.counts[STEP_IS_FREE] <= MAX_IDLE_STEPS)
        return;
    if (!pool.idle_timer)
        pool.idle_timer = timer_new(on_idle_timer, NULL);
    timer_start(pool.idle_timer, IDLE_AFTER_MS);
}

static void on_refill_timer(evutil_socket_t unused, short what, void *arg)
{
    if (pool.warm_reasons)
        steps_prepare();
}

static void schedule_refill(void)
{
    if (!pool.warm_reasons || pool.counts[STEP_IS_FREE] > 0)
        return;
    if (!pool.refill_timer)
        pool.refill_timer = timer_new(on_refill_timer, NULL);
    if (!evtimer_pending(pool.refill_timer, NULL))
        timer_start(pool.refill_timer, REFILL_DELAY_MS);
}

/* `previous_state` is that of a step that has just ended or become free. */
static void after_step_stopped(enum step_state previous_state)
{
    if (previous_state == STEP_IS_ENDING && pool.counts[STEP_IS_ENDING] == 0)
        timer_start(pool.end_timer, 0);
    /* A spare step that dies unused isn't replaced, since the next would only do the same. */
    if (previous_state != STEP_IS_SERVING)
        return;
    schedule_refill();
    if (!steps_are_serving() && pool.on_idle)
        pool.on_idle();
}

static void on_control_socket_readable(evutil_socket_t control_socket, short what, void *arg)
{
    struct pooled_step *step = arg;
    enum step_state state = step->state;
    struct control_socket_note note;
    int got = control_socket_receive(control_socket, &note);
    if (got == 0)
        return;
    if (got < 0) {
        remove_step(step);
        after_step_stopped(state);
    } else if (state == STEP_IS_ENDING) {
        if (note.stream >= 0)
            close(note.stream);
    } else if (note.kind == CONTROL_SOCKET_DIAL && note.stream >= 0) {
        proxy_dial(note.stream, note.contact);
    } else if (note.kind == CONTROL_SOCKET_FREE) {
        set_state(step, STEP_IS_FREE);
        TAILQ_REMOVE(&pool.steps, step, queue);
        TAILQ_INSERT_HEAD(&pool.steps, step, queue);
        trim_free_steps();
        after_step_stopped(state);
    }
}

static void remove_folders_on_worker(void *unused)
{
    session_folder_remove_abandoned();
}

static void release_daemon(void *unused)
{
    node_release();
}

static void on_cleanup_timer(evutil_socket_t unused, short what, void *arg)
{
    node_hold();
    worker_submit(&folder_worker, remove_folders_on_worker, release_daemon, NULL);
}

/* A step removes its session folder, or else its supervisor does. Both may have been killed. */
static void on_supervisor_end(void *unused, int status)
{
    if (WIFSIGNALED(status))
        event_base_once(node.base, -1, EV_TIMEOUT, on_cleanup_timer, NULL,
                        &(struct timeval){.tv_sec = CLEANUP_DELAY_SECONDS});
}

static struct pooled_step *start_step(struct error *error)
{
    pid_t pid;
    int control_socket = control_socket_start_step(environ, &pid, error);
    if (control_socket < 0)
        return NULL;
    child_adopt(pid, on_supervisor_end, NULL);

    struct pooled_step *step = xcalloc(1, sizeof *step);
    step->control_socket = control_socket;
    step->readable = check_oom(event_new(node.base, control_socket, EV_READ | EV_PERSIST,
                                         on_control_socket_readable, step));
    event_add(step->readable, NULL);
    step->state = STEP_IS_FREE;
    pool.counts[STEP_IS_FREE]++;
    TAILQ_INSERT_TAIL(&pool.steps, step, queue);
    return step;
}

void steps_prepare(void)
{
    struct error ignored; /* a launch will meet it again, and report it */
    if (pool.counts[STEP_IS_FREE] == 0)
        start_step(&ignored);
}

/* Returns false if the step isn't free, or has died. */
static bool try_to_serve(struct pooled_step *step, int stream)
{
    if (step->state != STEP_IS_FREE)
        return false;
    if (control_socket_send(step->control_socket, CONTROL_SOCKET_SERVE, stream, NULL) < 0)
        return false;
    set_state(step, STEP_IS_SERVING);
    schedule_refill();
    return true;
}

int steps_serve(int stream, struct error *error)
{
    struct pooled_step *step;
    TAILQ_FOREACH(step, &pool.steps, queue)
    {
        if (try_to_serve(step, stream))
            return 0;
    }
    step = start_step(error);
    if (!step)
        return -1;
    if (!try_to_serve(step, stream))
        return error_set(error, "rankenv-step ended as it started");
    return 0;
}

void steps_keep_warm(enum steps_reason reason, bool warm)
{
    pool.warm_reasons = warm ? pool.warm_reasons | reason : pool.warm_reasons & ~reason;
    trim_free_steps();
    schedule_refill();
}

bool steps_are_serving(void)
{
    return pool.counts[STEP_IS_SERVING] > 0;
}

void steps_when_idle(void (*on_idle)(void))
{
    pool.on_idle = on_idle;
}

static void finish_ending(void *unused)
{
    node_release();
    pool.on_all_ended();
}

/* The steps have ended, or their time is up. */
static void on_end_timer(evutil_socket_t unused, short what, void *arg)
{
    trim_pool(STEP_IS_ENDING, 0);
    worker_submit(&folder_worker, remove_folders_on_worker, finish_ending, NULL);
}

void steps_end_all(void (*on_done)(void))
{
    node_hold();
    pool.on_all_ended = on_done;
    struct pooled_step *step;
    TAILQ_FOREACH(step, &pool.steps, queue)
    {
        shutdown(step->control_socket, SHUT_WR);
        set_state(step, STEP_IS_ENDING);
    }
    if (!pool.end_timer)
        pool.end_timer = timer_new(on_end_timer, NULL);
    timer_start(pool.end_timer, pool.counts[STEP_IS_ENDING] > 0 ? END_GRACE_MS : 0);
}

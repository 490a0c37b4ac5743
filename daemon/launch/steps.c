#include "daemon/launch/steps.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/core/child.h"
#include "daemon/core/node.h"
#include "daemon/launch/proxy.h"
#include "proto/step/control_socket.h"
#include "proto/step/session_folder.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    MAX_FREE = 3,
    /* The next spare waits, so that it doesn't slow the launch that took the last. */
    REFILL_AFTER_MS = 300,
    PARTING_MS = 1500,
};

struct step {
    TAILQ_ENTRY(step) order;
    int control_socket;
    struct event *readable;
    bool serving;
};

static struct {
    TAILQ_HEAD(step_list, step) all; /* those that served lately come first */
    size_t serving;
    size_t free;
    bool warm;
    struct event *refill;
    void (*idle)(void);
} pool = {.all = TAILQ_HEAD_INITIALIZER(pool.all)};

static void set_serving(struct step *step, bool serving)
{
    if (step->serving == serving)
        return;
    step->serving = serving;
    if (serving) {
        pool.serving++;
        pool.free--;
        node_hold();
    } else {
        pool.serving--;
        pool.free++;
        node_release();
    }
}

static void retire(struct step *step)
{
    set_serving(step, false);
    pool.free--;
    TAILQ_REMOVE(&pool.all, step, order);
    event_free(step->readable);
    close(step->control_socket);
    free(step);
}

static void trim(void)
{
    struct step *step = TAILQ_LAST(&pool.all, step_list);
    while (step && pool.free > (pool.warm ? MAX_FREE : 0)) {
        struct step *earlier = TAILQ_PREV(step, step_list, order);
        if (!step->serving)
            retire(step);
        step = earlier;
    }
}

static void on_refill(evutil_socket_t unused, short what, void *arg)
{
    if (pool.warm)
        steps_prepare();
}

static void refill_soon(void)
{
    if (!pool.refill)
        pool.refill = timer_new(on_refill, NULL);
    if (pool.warm && !pool.free && !evtimer_pending(pool.refill, NULL))
        timer_start(pool.refill, REFILL_AFTER_MS);
}

static void on_control_socket(evutil_socket_t control_socket, short what, void *arg)
{
    struct step *step = arg;
    struct control_socket_note note;
    int got = control_socket_receive(control_socket, &note);
    if (got > 0 && note.kind == CONTROL_SOCKET_DIAL && note.stream >= 0)
        proxy_dial(note.stream, note.contact);
    if (got == 0 || (got > 0 && note.kind != CONTROL_SOCKET_FREE))
        return;

    bool has_served = step->serving;
    if (got < 0) {
        retire(step);
    } else {
        set_serving(step, false);
        TAILQ_REMOVE(&pool.all, step, order);
        TAILQ_INSERT_HEAD(&pool.all, step, order);
        trim();
    }
    /* A spare that dies unused would only do so again. */
    if (has_served)
        refill_soon();
    if (has_served && !pool.serving && pool.idle)
        pool.idle();
}

static void remove_folders(evutil_socket_t unused, short what, void *arg)
{
    session_folder_remove_abandoned();
}

/* A step removes its folder, or else its keeper does. If both were killed, the step may die last.
 */
static void on_keeper_ended(void *unused, int status)
{
    if (WIFSIGNALED(status))
        event_base_once(node.base, -1, EV_TIMEOUT, remove_folders, NULL,
                        &(struct timeval){.tv_sec = 1});
}

static struct step *start(struct error *error)
{
    pid_t pid;
    int control_socket = control_socket_start_step(environ, &pid, error);
    if (control_socket < 0)
        return NULL;
    child_adopt(pid, on_keeper_ended, NULL);
    struct step *step = xcalloc(1, sizeof *step);
    step->control_socket = control_socket;
    step->readable = check_oom(
        event_new(node.base, control_socket, EV_READ | EV_PERSIST, on_control_socket, step));
    event_add(step->readable, NULL);
    TAILQ_INSERT_TAIL(&pool.all, step, order);
    pool.free++;
    return step;
}

void steps_prepare(void)
{
    struct error met_again_at_launch;
    if (!pool.free)
        start(&met_again_at_launch);
}

static bool hand_over(struct step *step, int stream)
{
    if (step->serving ||
        control_socket_send(step->control_socket, CONTROL_SOCKET_SERVE, stream, NULL) < 0)
        return false;
    set_serving(step, true);
    refill_soon();
    return true;
}

int steps_serve(int stream, struct error *error)
{
    struct step *step;
    TAILQ_FOREACH(step, &pool.all, order)
    {
        if (hand_over(step, stream))
            return 0;
    }
    if (!(step = start(error)))
        return -1;
    return hand_over(step, stream) ? 0 : error_set(error, "rankenv-step ended as it started");
}

void steps_keep_warm(bool warm)
{
    pool.warm = warm;
    trim();
    refill_soon();
}

bool steps_are_serving(void)
{
    return pool.serving > 0;
}

void steps_when_idle(void (*idle)(void))
{
    pool.idle = idle;
}

void steps_end_all(void)
{
    struct step *step;
    TAILQ_FOREACH(step, &pool.all, order)
    {
        shutdown(step->control_socket, SHUT_WR);
    }
    int64_t deadline = io_now_ms() + PARTING_MS;
    step = TAILQ_FIRST(&pool.all);
    for (struct step *next; step; step = next) {
        next = TAILQ_NEXT(step, order);
        int64_t left = deadline - io_now_ms();
        struct pollfd closed = {.fd = step->control_socket};
        TEMP_FAILURE_RETRY(poll(&closed, 1, left > 0 ? (int)left : 0));
        retire(step);
    }
    session_folder_remove_abandoned();
}

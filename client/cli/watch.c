#include "client/cli/watch.h"

#include "client/cli/head.h"
#include "client/launchers/launcher.h"
#include "proto/util/program.h"

enum {
    NOTICE_MS = 5000,
    RETRY_MS = 200,
};

static void noticed(void *arg, const Wire__Message *notice)
{
    struct watch *watch = arg;
    if (!MESSAGE_IS(notice, ALARM) || !notice->alarm->launch || !notice->alarm->receipt)
        return;
    const Wire__Receipt *receipt = notice->alarm->receipt;
    char who[2 * WIRE_MAX_NAME_LENGTH];
    inject_describe_rank(receipt->host, receipt->n_ranks ? (int64_t)receipt->ranks[0] : -1, who,
                         sizeof who);
    log_error("%s: %s", who, receipt->reason);
    watch->failures++;
    const Wire__Launch *launch = notice->alarm->launch;
    struct error error;
    if (launcher_cancel(launcher_named(launch->launcher), launch->id, head_plain_env(), 0, &error) <
        0)
        log_error("can't end launch %s (%s); its other ranks may wait", launch->id, error.text);
}

static void listen_again(uv_timer_t *timer);

static void closed(uv_handle_t *handle)
{
    struct watch *watch = handle->data;
    if (watch->map->daemon.kind == DAEMON_SITE && !uv_is_closing((uv_handle_t *)&watch->retry))
        uv_timer_start(&watch->retry, listen_again, 0, RETRY_MS);
}

static void readable(uv_poll_t *poll, int status, int events)
{
    struct watch *watch = poll->data;
    struct arena arena = {0};
    struct error lost;
    /* Stopped first, because a failure closes the descriptor. */
    uv_poll_stop(poll);
    const Wire__Message *notice = daemon_receive(&watch->map->daemon, NOTICE_MS, &arena, &lost);
    if (notice) {
        noticed(watch, notice);
        uv_poll_start(poll, UV_READABLE, readable);
    } else {
        watch->polling = false;
        uv_close((uv_handle_t *)poll, closed);
    }
    arena_release(&arena);
}

static void start_polling(struct watch *watch)
{
    watch->poll.data = watch;
    watch->polling = true;
    uv_poll_init(watch->retry.loop, &watch->poll, watch->map->daemon.fd);
    uv_poll_start(&watch->poll, UV_READABLE, readable);
}

/* A site daemon that restarts keeps the map for a while, for us to take up again. */
static void listen_again(uv_timer_t *timer)
{
    struct watch *watch = timer->data;
    struct daemon *daemon = &watch->map->daemon;
    struct arena arena = {0};
    struct error error;
    Wire__Watch request = WIRE__WATCH__INIT;
    request.map = watch->map->ticket;
    request.hold = true;
    daemon->choice.await_site = false;
    bool held = daemon_ask(daemon, MESSAGE(WATCH, watch, &request), WIRE__MESSAGE__BODY_DONE, 0,
                           &arena, &error) != NULL;
    if (held || daemon->cause == WIRE__CAUSE__NO_SUCH_MAP)
        uv_timer_stop(timer);
    if (held)
        start_polling(watch);
    arena_release(&arena);
}

void watch_start(struct watch *watch, uv_loop_t *loop, struct map_handle *map)
{
    *watch = (struct watch){.map = map};
    map->daemon.choice.start = false;
    map->daemon.choice.site = map->daemon.kind == DAEMON_SITE;
    map->daemon.noticed = noticed;
    map->daemon.arg = watch;
    watch->retry.data = watch;
    uv_timer_init(loop, &watch->retry);
    start_polling(watch);
}

void watch_stop(struct watch *watch)
{
    uv_close((uv_handle_t *)&watch->retry, NULL);
    if (watch->polling)
        uv_close((uv_handle_t *)&watch->poll, NULL);
    watch->map->daemon.choice.await_site = true;
}

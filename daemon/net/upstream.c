/* A call is in one of three states. With no link, it waits for its timer to start the next attempt.
 * On a link that is being dialled, it has no timer, since the dial has its own. On an open link it
 * has been sent, and its timer watches for silence. Whatever goes wrong with an attempt leads to
 * retry_or_fail. */
#include "daemon/net/upstream.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/net/cache_tree.h"
#include "daemon/net/tree.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    /* An ancestor that takes longer is passed over. No dial gets less time than this. */
    SLOW_HOP_MS = 2000,
    DIRECT_DIAL_TIMEOUT_MS = 5000,
    /* The delay before a retry doubles until it has passed the second of these. */
    FIRST_RETRY_MS = 50,
    LONG_RETRY_MS = 1000,
    IDLE_TIMEOUT_MS = 8000,
    /* Thousands of caches may dial one head, so their links close sooner. A parent keeps its own
     * for the children that start late. */
    LEAF_IDLE_TIMEOUT_MS = 1000,
    /* A site daemon may be restarting. */
    MIN_SITE_TIMEOUT_MS = 15000,
};

struct call {
    struct upstream_call options; /* its origin points to the copy below */
    struct contact origin;
    bool is_direct;
    bool is_sendable; /* if not, `error` says why */
    struct buffer frame;
    uint32_t id;
    struct upstream_link *link; /* NULL between attempts */
    bool via_ancestor;          /* the link doesn't lead to the origin */
    int64_t deadline_ms;
    int64_t retry_ms;
    struct error error;
    struct event *timer;
    TAILQ_ENTRY(call) queue;
};

struct upstream_link {
    char *key; /* in shared_links; NULL for the link of a direct call */
    char host[HOST_SIZE];
    struct bufferevent *stream; /* NULL while it is dialled */
    const char *transport;
    int64_t last_read_ms;
    TAILQ_HEAD(, call) calls;
    struct event *idle_timer;
};

static struct table shared_links; /* by the text of their contact */

/* The end of an attempt */

static int64_t idle_timeout_ms(const struct upstream_link *link)
{
    if (!link->key)
        return 0;
    bool is_leaf = node.kind == DAEMON_CACHE && !cache_tree_has_children();
    return is_leaf ? LEAF_IDLE_TIMEOUT_MS : IDLE_TIMEOUT_MS;
}

static void leave_link(struct call *call)
{
    struct upstream_link *link = call->link;
    if (!link)
        return;
    TAILQ_REMOVE(&link->calls, call, queue);
    call->link = NULL;
    if (link->stream && TAILQ_EMPTY(&link->calls))
        timer_start(link->idle_timer, idle_timeout_ms(link));
}

/* Frees the call. */
static void answer_call(struct call *call, const Wire__Message *reply, const char *transport)
{
    leave_link(call);
    call->options.answered(call->options.arg, reply, transport);
    event_free(call->timer);
    buffer_release(&call->frame);
    free(call);
}

static void fail_call(struct call *call, Wire__Cause cause)
{
    Wire__Message *reply = FAILURE_MESSAGE(cause, call->error.text);
    reply->failure->hint_length = (uint32_t)call->error.hint_length;
    answer_call(call, reply, "");
}

/* The next attempt goes further up the tree, unless the ancestor may yet start. It has the whole
 * timeout again. */
static void pass_over_ancestor(struct call *call, enum link_failure failure)
{
    int64_t delay_ms = 0;
    if (node.kind == DAEMON_CACHE)
        delay_ms = cache_tree_note_failure(call->link->host, failure == LINK_CLOSED);
    else
        tree_mark_down(call->link->host);
    if (!delay_ms)
        log_limited(LOG_NOTICE, "passing over %s: %s", call->link->host, call->error.text);
    call->deadline_ms = io_now_ms() + call->options.timeout_ms;
    leave_link(call);
    timer_start(call->timer, delay_ms);
}

/* Takes the call off its link, where its attempt has failed. It may free the call. */
static void retry_or_fail(struct call *call, enum link_failure failure, const struct error *why)
{
    call->error = *why;
    if (call->is_direct) {
        fail_call(call, WIRE__CAUSE__UNREACHABLE);
        return;
    }
    if (call->via_ancestor) {
        pass_over_ancestor(call, failure);
        return;
    }
    /* A private daemon doesn't come back, and its maps end with it. */
    if (failure == LINK_CLOSED && !call->origin.site) {
        fail_call(call, WIRE__CAUSE__NO_SUCH_MAP);
        return;
    }
    bool was_sent = call->link->stream != NULL;
    int64_t delay_ms = io_jitter_ms(call->retry_ms);
    bool is_too_late = io_now_ms() + delay_ms >= call->deadline_ms;
    if (failure == LINK_DENIED || (was_sent && call->options.once) || is_too_late) {
        fail_call(call, WIRE__CAUSE__UNREACHABLE);
        return;
    }
    if (call->retry_ms < LONG_RETRY_MS)
        call->retry_ms *= 2;
    leave_link(call);
    timer_start(call->timer, delay_ms);
}

/* Links */

/* Fails the attempts of all calls on the link, and frees it. */
static void close_link(struct upstream_link *link, enum link_failure failure,
                       const struct error *why)
{
    if (link->key)
        table_remove(&shared_links, link->key);
    struct call *call = TAILQ_FIRST(&link->calls);
    while (call) {
        struct call *next = TAILQ_NEXT(call, queue);
        retry_or_fail(call, failure, why);
        call = next;
    }
    if (link->stream)
        bufferevent_free(link->stream);
    event_free(link->idle_timer);
    free(link->key);
    free(link);
}

static void on_link_idle(evutil_socket_t unused, short what, void *link)
{
    close_link(link, LINK_SILENT, &(struct error){0});
}

static void on_link_broken(struct bufferevent *stream, short what, void *arg)
{
    struct upstream_link *link = arg;
    struct error error;
    error_set(&error, "lost the connection to the daemon on %s", link->host);
    error_set_hint(&error, "check that node");
    close_link(link, LINK_SILENT, &error);
}

static void read_failure(const Wire__Failure *failure, struct error *error)
{
    error_set(error, "%s", failure->text);
    if (failure->hint_length < strlen(error->text))
        error->hint_length = failure->hint_length;
}

/* Returns NULL if no call waits for this reply, as when it was given up or has moved on. */
static struct call *find_call(const struct upstream_link *link, const Wire__Message *reply)
{
    struct call *call;
    TAILQ_FOREACH(call, &link->calls, queue)
    {
        /* A direct call is alone on its link, so a refusal of the link answers it too. */
        if (call->id == reply->id || call->is_direct)
            return call;
    }
    return NULL;
}

/* Returns whether another attempt may get a better reply than this one. */
static bool is_worth_retrying(const struct call *call, const Wire__Message *reply)
{
    if (call->is_direct || !MESSAGE_IS(reply, FAILURE))
        return false;
    if (reply->failure->cause == WIRE__CAUSE__UNREACHABLE)
        return call->via_ancestor;
    return reply->failure->cause == WIRE__CAUSE__BUSY;
}

/* Returns -1 if the link has been closed, or else 0. */
static int handle_reply(struct upstream_link *link, const Wire__Message *reply)
{
    struct error error;
    struct call *call = find_call(link, reply);
    if (call && is_worth_retrying(call, reply)) {
        read_failure(reply->failure, &error);
        retry_or_fail(call, LINK_SILENT, &error);
    } else if (call) {
        answer_call(call, reply, link->transport);
    } else if (reply->id == 0 && MESSAGE_IS(reply, FAILURE)) {
        /* The daemon refuses the link itself. */
        bool is_busy = reply->failure->cause == WIRE__CAUSE__BUSY;
        read_failure(reply->failure, &error);
        close_link(link, is_busy ? LINK_SILENT : LINK_DENIED, &error);
        return -1;
    }
    return 0;
}

static void on_link_readable(struct bufferevent *stream, void *arg)
{
    struct upstream_link *link = arg;
    link->last_read_ms = io_now_ms();
    bool may_have_more = true;
    while (may_have_more) {
        struct arena arena = {0};
        struct error error;
        Wire__Message *reply = NULL;
        int found = stream_receive(stream, FRAME_MAX_BYTES, &arena, &reply, &error);
        may_have_more = false;
        if (found < 0)
            close_link(link, LINK_DENIED, &error);
        else if (found > 0)
            may_have_more = handle_reply(link, reply) == 0;
        arena_release(&arena);
    }
}

static int64_t allowed_silence_ms(const struct call *call)
{
    int64_t timeout_ms = call->via_ancestor ? SLOW_HOP_MS : call->options.timeout_ms;
    return timeout_ms + call->options.held_ms;
}

static void write_call(struct call *call)
{
    check_oom_status(bufferevent_write(call->link->stream, call->frame.data, call->frame.size));
    timer_start(call->timer, allowed_silence_ms(call));
}

static void on_link_dialled(void *arg, const struct link_result *result)
{
    struct upstream_link *link = arg;
    if (!result->stream) {
        close_link(link, result->failure, &result->error);
        return;
    }
    link->stream = result->stream;
    link->transport = result->transport;
    cache_tree_note_linked();
    bufferevent_setcb(link->stream, on_link_readable, NULL, on_link_broken, link);
    bufferevent_enable(link->stream, EV_READ | EV_WRITE);
    struct call *call;
    TAILQ_FOREACH(call, &link->calls, queue)
    {
        write_call(call);
    }
    /* A refusal may have come in with the end of the handshake. */
    bufferevent_trigger(link->stream, EV_READ, BEV_TRIG_DEFER_CALLBACKS);
}

static struct upstream_link *open_link(const struct contact *hop, int64_t dial_timeout_ms)
{
    struct upstream_link *link = xcalloc(1, sizeof *link);
    text_copy(link->host, sizeof link->host, hop->host);
    TAILQ_INIT(&link->calls);
    link->idle_timer = timer_new(on_link_idle, link);
    link_dial(hop, dial_timeout_ms, on_link_dialled, link);
    return link;
}

static struct upstream_link *get_shared_link(const struct contact *hop, int64_t dial_timeout_ms)
{
    char key[TICKET_TEXT_SIZE];
    contact_format(hop, key);
    struct upstream_link *link = table_get(&shared_links, key);
    if (link)
        return link;
    link = open_link(hop, dial_timeout_ms);
    link->key = xstrdup(key);
    check_oom_status(table_put(&shared_links, link->key, link));
    return link;
}

/* The start of an attempt */

/* Returns NULL, with the call's error set, if the call can go nowhere. */
static struct upstream_link *choose_link(struct call *call)
{
    if (!call->is_sendable)
        return NULL;
    if (call->is_direct)
        return open_link(&call->origin, DIRECT_DIAL_TIMEOUT_MS);

    struct contact hop;
    int64_t dial_timeout_ms;
    call->via_ancestor =
        !call->options.once && cache_tree_next_hop(&call->origin, &hop, &dial_timeout_ms);
    if (call->via_ancestor)
        return get_shared_link(&hop, dial_timeout_ms);

    int found = tree_next_hop(&call->origin, call->options.once, &hop, &call->error);
    if (found < 0)
        return NULL;
    call->via_ancestor = found > 0;
    dial_timeout_ms = call->deadline_ms - io_now_ms();
    if (call->via_ancestor || dial_timeout_ms < SLOW_HOP_MS)
        dial_timeout_ms = SLOW_HOP_MS;
    return get_shared_link(&hop, dial_timeout_ms);
}

static void start_attempt(struct call *call)
{
    call->link = choose_link(call);
    if (!call->link) {
        fail_call(call, WIRE__CAUSE__UNREACHABLE);
        return;
    }
    TAILQ_INSERT_TAIL(&call->link->calls, call, queue);
    evtimer_del(call->link->idle_timer);
    if (call->link->stream)
        write_call(call);
}

static void on_call_timer(evutil_socket_t unused, short what, void *arg)
{
    struct call *call = arg;
    if (!call->link) {
        start_attempt(call);
        return;
    }
    /* While bytes arrive, the answer may be behind a large map. */
    int64_t left_ms = call->link->last_read_ms + allowed_silence_ms(call) - io_now_ms();
    if (left_ms > 0) {
        timer_start(call->timer, left_ms);
        return;
    }
    struct error error;
    error_set(&error, "the daemon on %s doesn't answer", call->link->host);
    error_set_hint(&error, "check that node");
    close_link(call->link, LINK_SILENT, &error);
}

/* The first attempt comes in the loop's next turn, so the caller can still fill in the origin. Even
 * a message that is too large fails only then. */
static struct call *create_call(const struct upstream_call *options, const Wire__Message *message)
{
    static uint32_t last_id;
    last_id = last_id % UINT32_MAX + 1; /* never 0, which marks a message that answers nothing */

    struct call *call = xcalloc(1, sizeof *call);
    call->options = *options;
    call->options.origin = &call->origin;
    call->id = last_id;

    Wire__Vouch vouch = WIRE__VOUCH__INIT;
    vouch.uid = options->user;
    Wire__Message request = *message;
    request.id = call->id;
    request.vouch = node.kind == DAEMON_SITE ? &vouch : NULL;
    call->is_sendable = frame_pack(&request.base, &call->frame, &call->error) == 0;

    call->timer = timer_new(on_call_timer, call);
    timer_start(call->timer, 0);
    return call;
}

void upstream_send(const struct upstream_call *options, const Wire__Message *message)
{
    struct call *call = create_call(options, message);
    call->origin = *options->origin;
    if (call->origin.site && options->timeout_ms < MIN_SITE_TIMEOUT_MS)
        call->options.timeout_ms = MIN_SITE_TIMEOUT_MS;
    call->deadline_ms = io_now_ms() + call->options.timeout_ms;
    call->retry_ms = FIRST_RETRY_MS;
}

void upstream_send_direct(const char *contact, const Wire__Message *message, int64_t timeout_ms,
                          upstream_answered *answered, void *arg)
{
    struct upstream_call options = {
        .user = node.uid, .timeout_ms = timeout_ms, .answered = answered, .arg = arg};
    struct call *call = create_call(&options, message);
    call->is_direct = true;
    if (contact_parse(contact, &call->origin, &call->error) < 0)
        call->is_sendable = false;
}

/* A pool is the daemons of one bootstrap. Only orders with the same environment share one, since a
 * task prolog or a plugin may make anything of it. Any failure retires the pool: it takes no more
 * launches, and ends with its last. */
#include "daemon/launch/linger.h"

#include <event2/buffer.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "daemon/core/node.h"
#include "daemon/launch/bootstrap.h"
#include "daemon/launch/steps.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/wire/frame.h"

enum {
    MAX_IDLE_POOLS = 8
};

struct user {
    LIST_ENTRY(user) siblings;
    struct pool *pool;
    struct bufferevent *control_socket;
};

struct pool {
    LIST_ENTRY(pool) siblings; /* unless it is retired */
    bool is_retired;
    struct buffer terms; /* the packed order, less its hosts */
    struct table hosts;
    struct arena arena; /* holds their names */
    struct bootstrap *bootstrap;
    struct bufferevent *report_pipe[2]; /* the bootstrap's end, and ours */
    struct buffer reports;              /* whole lines */
    LIST_HEAD(, user) users;
    struct event *idle_timer;
    uint32_t linger_ms;
};

static LIST_HEAD(, pool) pools = LIST_HEAD_INITIALIZER(pools); /* the latest used first */
static size_t ending_count;

static void free_pool(void *arg)
{
    struct pool *pool = arg;
    bufferevent_free(pool->report_pipe[0]);
    bufferevent_free(pool->report_pipe[1]);
    event_free(pool->idle_timer);
    buffer_release(&pool->terms);
    buffer_release(&pool->reports);
    table_release(&pool->hosts);
    arena_release(&pool->arena);
    free(pool);
    ending_count--;
    node_release();
}

/* Frees the pool, if it has no user, once its srun has ended. */
static void retire(struct pool *pool)
{
    if (!pool->is_retired)
        LIST_REMOVE(pool, siblings);
    pool->is_retired = true;
    steps_keep_warm(STEPS_FOR_LINGERING, !LIST_EMPTY(&pools));
    if (!LIST_EMPTY(&pool->users))
        return;
    evtimer_del(pool->idle_timer);
    bufferevent_disable(pool->report_pipe[1], EV_READ);
    bufferevent_setcb(pool->report_pipe[1], NULL, NULL, NULL, NULL);
    ending_count++;
    bootstrap_end(pool->bootstrap, free_pool, pool);
}

static void on_idle_timer(evutil_socket_t unused, short what, void *pool)
{
    retire(pool);
}

static void forward_reports(struct bufferevent *pipe, void *arg)
{
    struct pool *pool = arg;
    size_t start = pool->reports.size;
    bool has_failed = false;
    char *line;
    while ((line = evbuffer_readln(bufferevent_get_input(pipe), NULL, EVBUFFER_EOL_LF))) {
        struct bootstrap_report report;
        check_oom_status(buffer_format(&pool->reports, "%s\n", line));
        has_failed |= bootstrap_report_parse(line, &report) && report.failed;
        free(line);
    }
    struct user *user;
    LIST_FOREACH(user, &pool->users, siblings)
    {
        bufferevent_write(user->control_socket, buffer_text(&pool->reports) + start,
                          pool->reports.size - start);
    }
    if (has_failed)
        retire(pool);
}

static void remove_user(struct user *user, bool daemons_are_well)
{
    struct pool *pool = user->pool;
    LIST_REMOVE(user, siblings);
    bufferevent_free(user->control_socket);
    free(user);
    if (!daemons_are_well || pool->is_retired)
        retire(pool);
    else if (LIST_EMPTY(&pool->users))
        timer_start(pool->idle_timer, pool->linger_ms);
}

static void on_user_done(struct bufferevent *control_socket, void *user)
{
    remove_user(user, true);
}

static void on_user_gone(struct bufferevent *control_socket, short what, void *user)
{
    remove_user(user, false);
}

static void pack_terms(const Wire__Bootstrap *order, struct buffer *terms)
{
    struct error ignored;
    Wire__Bootstrap common = *order;
    common.n_hosts = common.n_steps = common.n_ssh_ports = 0;
    check_oom_status(frame_pack(&common.base, terms, &ignored));
}

static bool has_terms(const struct pool *pool, const struct buffer *terms)
{
    return pool->terms.size == terms->size &&
           memcmp(pool->terms.data, terms->data, terms->size) == 0;
}

static struct pool *find_pool(const Wire__Bootstrap *order, const struct buffer *terms)
{
    struct pool *pool;
    LIST_FOREACH(pool, &pools, siblings)
    {
        size_t covered = 0;
        while (covered < order->n_hosts && table_get(&pool->hosts, order->hosts[covered]))
            covered++;
        if (covered == order->n_hosts && has_terms(pool, terms))
            return pool;
    }
    return NULL;
}

/* A script that has changed its environment seldom changes it back. */
static void retire_unlikely_pools(const struct buffer *terms)
{
    size_t kept = 0;
    for (struct pool *pool = LIST_FIRST(&pools), *next; pool; pool = next) {
        next = LIST_NEXT(pool, siblings);
        if (LIST_EMPTY(&pool->users) && (!has_terms(pool, terms) || ++kept >= MAX_IDLE_POOLS))
            retire(pool);
    }
}

/* Takes the terms. */
static struct pool *start_pool(const Wire__Bootstrap *order, struct buffer terms)
{
    struct pool *pool = xcalloc(1, sizeof *pool);
    node_hold();
    pool->terms = terms;
    pool->linger_ms = order->linger_ms;
    pool->idle_timer = timer_new(on_idle_timer, pool);
    for (size_t i = 0; i < order->n_hosts; i++) {
        char *host = check_oom(arena_strdup(&pool->arena, order->hosts[i]));
        check_oom_status(table_put(&pool->hosts, host, host));
    }
    /* The callbacks of a pair are deferred, so none runs inside the bootstrap's own code. */
    check_oom_status(bufferevent_pair_new(node.base, 0, pool->report_pipe));
    bufferevent_setcb(pool->report_pipe[1], forward_reports, NULL, NULL, pool);
    bufferevent_enable(pool->report_pipe[1], EV_READ);
    pool->bootstrap = bootstrap_start_as_head(order, pool->report_pipe[0]);
    return pool;
}

void linger_serve(const Wire__Bootstrap *order, struct bufferevent *control_socket)
{
    struct buffer terms = {0};
    pack_terms(order, &terms);
    struct pool *pool = find_pool(order, &terms);
    if (pool) {
        buffer_release(&terms);
        LIST_REMOVE(pool, siblings);
    } else {
        retire_unlikely_pools(&terms);
        pool = start_pool(order, terms);
    }
    LIST_INSERT_HEAD(&pools, pool, siblings);
    evtimer_del(pool->idle_timer);
    steps_keep_warm(STEPS_FOR_LINGERING, true);

    struct user *user = xcalloc(1, sizeof *user);
    *user = (struct user){.pool = pool, .control_socket = control_socket};
    LIST_INSERT_HEAD(&pool->users, user, siblings);
    bufferevent_setcb(control_socket, on_user_done, NULL, on_user_gone, user);
    bufferevent_write(control_socket, buffer_text(&pool->reports), pool->reports.size);
}

void linger_end_all(void)
{
    for (struct pool *pool = LIST_FIRST(&pools), *next; pool; pool = next) {
        next = LIST_NEXT(pool, siblings);
        retire(pool);
    }
}

bool linger_is_ending(void)
{
    return ending_count > 0;
}

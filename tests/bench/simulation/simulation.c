/* One launch of a million ranks, through the daemons' own routing, merging, framing and ledger.
 * What that code takes on this machine is charged to the node that runs it. The network, the
 * handshakes and the relay's rule of one request in flight are modelled. Prints a Markdown table.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "daemon/maps/ledger.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/message.h"
#include "proto/wire/step_tree.h"
#include "tests/bench/simulation/events.h"

enum {
    NODES = 16384,
    RANKS_PER_NODE = 64,
    MAP_BYTES = 4096,
};

/* Assumptions, in seconds. */
#define START_SPREAD 1.0 /* the launcher reaches the nodes over this long */
#define RANK_SPREAD 0.05 /* and a node starts its ranks over this long */
#define CACHE_START 0.01 /* from a node's first rank until the cache that it starts is ready */
#define LATENCY 100e-6
#define HANDSHAKE 1e-3    /* of the accepting daemon's time */
#define PER_MESSAGE 30e-6 /* system calls and TLS */
#define BYTES_A_SECOND 1.25e9

struct simulated {
    double free_at;
    double ready_at; /* 0 for a daemon that was running */
    size_t links;    /* from its children */
    bool granted;
    bool pulling;
    bool reporting;
    struct buffer ranks;      /* that wait for the map */
    struct buffer pulls;      /* children that do */
    struct buffer unreported; /* children whose receipts are in the batch */
    struct buffer reported;   /* and in the report on its way */
    struct receipts batch;
};

struct world {
    bool by_ranks; /* the daemons are the caches that ranks start */
    size_t fanout;
    struct simulated *nodes;
    struct ledger ledger;
    struct launch *launch;
    size_t connections;
    size_t messages;
    size_t bytes;
    double head_busy;
    double last_answer;
};

static double now_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void spend(struct world *world, size_t node, double seconds)
{
    world->nodes[node].free_at += seconds;
    world->head_busy += node == 0 ? seconds : 0;
}

static void remember(struct buffer *list, size_t number)
{
    check_oom_status(buffer_append(list, &number, sizeof number));
}

static void transmit(struct world *world, size_t from, struct future future, size_t size)
{
    spend(world, from, PER_MESSAGE + (double)size / BYTES_A_SECOND);
    if (from == 0 || future.node == 0) {
        world->messages++;
        world->bytes += size;
    }
    future.from = from;
    future.time = world->nodes[from].free_at + LATENCY;
    events_add(future);
}

static void answer_all(struct world *world, size_t node, struct buffer *children,
                       enum happening what, size_t size)
{
    for (size_t i = 0; i < children->size / sizeof(size_t); i++)
        transmit(world, node,
                 (struct future){.what = what, .node = ((size_t *)(void *)children->data)[i]},
                 size);
    buffer_release(children);
}

static size_t parent_of(const struct world *world, size_t node)
{
    return wire_tree_parent(node, 0, NODES, world->fanout);
}

static Wire__Report report_of(const struct world *world, const struct receipts *batch)
{
    Wire__Report report = WIRE__REPORT__INIT;
    report.ticket = "rk1+0123456789abcdef+0+st+m++n0+7417+10.0.0.1";
    report.launch = &world->launch->wire;
    report.version = 1;
    report.receipts = receipts_list(batch, &report.n_receipts);
    return report;
}

static bool awaits_children(const struct world *world, size_t node)
{
    size_t first_child = node * world->fanout + 1;
    return world->by_ranks && node != 0 && first_child < NODES &&
           world->nodes[node].links < MIN(world->fanout, NODES - first_child);
}

static void flush(struct world *world, size_t node)
{
    struct error error;
    struct simulated *self = &world->nodes[node];
    struct future future = {.what = REPORT_ARRIVES, .node = parent_of(world, node)};
    if (self->reporting || self->batch.by_key.count == 0 || awaits_children(world, node))
        return;
    double start = now_seconds();
    Wire__Report report = report_of(world, &self->batch);
    if ((node == 0
             ? ledger_record(&world->ledger, world->launch, &report, &error)
             : frame_pack(&MESSAGE(REPORT, report, &report)->base, &future.frame, &error)) < 0)
        exit(log_error("%s", error.text));
    receipts_release(&self->batch);
    spend(world, node, now_seconds() - start);
    if (node == 0) {
        answer_all(world, node, &self->unreported, ANSWER_ARRIVES, FRAME_HEADER_SIZE + 8);
        return;
    }
    self->reporting = true;
    self->reported = self->unreported;
    self->unreported = (struct buffer){0};
    transmit(world, node, future, future.frame.size);
}

static void serve_waiting(struct world *world, size_t node)
{
    struct simulated *self = &world->nodes[node];
    char host[16];
    if (!self->granted) {
        if (!self->pulling)
            transmit(world, node,
                     (struct future){.what = PULL_ARRIVES, .node = parent_of(world, node)}, 100);
        self->pulling = true;
        return;
    }
    answer_all(world, node, &self->pulls, GRANT_ARRIVES, MAP_BYTES);
    snprintf(host, sizeof host, "n%zu", node);
    for (size_t i = 0; i < self->ranks.size / sizeof(size_t); i++) {
        Wire__Receipt receipt = WIRE__RECEIPT__INIT;
        receipt.host = host;
        receipt.ranks = &(uint32_t){(uint32_t)((size_t *)(void *)self->ranks.data)[i]};
        receipt.n_ranks = 1;
        check_oom_status(receipts_add(&self->batch, &receipt));
        spend(world, node, 2 * PER_MESSAGE);
    }
    buffer_release(&self->ranks);
}

static void merge(struct world *world, struct future *future)
{
    struct arena arena = {0};
    struct error error;
    double start = now_seconds();
    const Wire__Message *message =
        frame_unpack(&wire__message__descriptor, future->frame.data + FRAME_HEADER_SIZE,
                     future->frame.size - FRAME_HEADER_SIZE, &arena, &error);
    if (!message || receipts_check_report(message->report, &error) < 0)
        exit(log_error("%s", error.text));
    for (size_t i = 0; i < message->report->n_receipts; i++)
        check_oom_status(
            receipts_add(&world->nodes[future->node].batch, message->report->receipts[i]));
    arena_release(&arena);
    buffer_release(&future->frame);
    spend(world, future->node, now_seconds() - start);
    remember(&world->nodes[future->node].unreported, future->from);
}

/* The parent's port is still closed. The child's pause is taken at its longest. */
static void redial(const struct world *world, struct future future)
{
    int64_t waited_ms = (int64_t)((future.time - world->nodes[future.from].ready_at) * 1000);
    if (waited_ms >= step_tree_patience_ms(NODES))
        exit(log_error("a cache has given its parent up, which isn't modelled"));
    future.time += 2 * LATENCY + (double)step_tree_redial_ms(waited_ms) / 1000;
    events_add(future);
}

static void happen(struct world *world, struct future *future)
{
    struct simulated *self = &world->nodes[future->node];
    if (future->what == PULL_ARRIVES && future->time < self->ready_at) {
        redial(world, *future);
        return;
    }
    if (self->free_at < future->time)
        self->free_at = future->time;
    spend(world, future->node, PER_MESSAGE);
    switch (future->what) {
    case RANK_ASKS:
        remember(&self->ranks, future->from);
        break;
    case PULL_ARRIVES:
        world->connections += future->node == 0;
        self->links++;
        spend(world, future->node, HANDSHAKE);
        remember(&self->pulls, future->from);
        break;
    case GRANT_ARRIVES:
        self->granted = true;
        break;
    case REPORT_ARRIVES:
        merge(world, future);
        break;
    case ANSWER_ARRIVES:
        self->reporting = false;
        answer_all(world, future->node, &self->reported, ANSWER_ARRIVES, FRAME_HEADER_SIZE + 8);
        break;
    }
    if (future->what != REPORT_ARRIVES && future->what != ANSWER_ARRIVES)
        serve_waiting(world, future->node);
    flush(world, future->node);
    if (self->free_at > world->last_answer)
        world->last_answer = self->free_at;
}

static void schedule_ranks(struct world *world)
{
    unsigned seed = 1;
    for (size_t node = 0; node < NODES; node++) {
        double start = START_SPREAD * rand_r(&seed) / RAND_MAX;
        if (world->by_ranks && node != 0)
            world->nodes[node].free_at = world->nodes[node].ready_at = start + CACHE_START;
        for (size_t local = 0; local < RANKS_PER_NODE; local++)
            events_add((struct future){.time = start + RANK_SPREAD * (double)local / RANKS_PER_NODE,
                                       .what = RANK_ASKS,
                                       .node = node,
                                       .from = node * RANKS_PER_NODE + local});
    }
}

static bool simulate(size_t fanout, bool by_ranks)
{
    struct world world = {
        .by_ranks = by_ranks, .fanout = fanout, .nodes = xcalloc(NODES, sizeof *world.nodes)};
    Wire__Launch launch = WIRE__LAUNCH__INIT;
    launch.id = "1.0";
    launch.launcher = "srun";
    launch.size = NODES * RANKS_PER_NODE;
    world.launch = ledger_open(&world.ledger, &launch, 1);
    world.nodes[0].granted = true;
    schedule_ranks(&world);
    for (struct future future; events_next(&future);)
        happen(&world, &future);

    bool complete = ledger_launch_is_complete(world.launch);
    char name[16];
    snprintf(name, sizeof name, fanout < NODES ? "%zu" : "no tree", fanout);
    printf("| %s | %s | %.2f | %zu | %zu | %.1f | %.2f | %.1f |\n",
           by_ranks ? "Started by ranks" : "Running", name, world.last_answer, world.connections,
           world.messages, (double)world.bytes / 1e6, world.head_busy,
           (double)world.ledger.bytes / 1e6);
    ledger_release(&world.ledger);
    free(world.nodes);
    return complete;
}

int main(void)
{
    static const size_t fanouts[] = {16, 32, 64, NODES};
    puts("| Daemons | Fan-out | Last rank starts, s | Connections at the head | Messages | MB | "
         "Head busy, s "
         "| Receipts held, MB |\n"
         "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    for (size_t i = 0; i < COUNT_OF(fanouts); i++)
        if (!simulate(fanouts[i], false) || !simulate(fanouts[i], true))
            return log_error("some rank's receipt never reached the head");
    return 0;
}

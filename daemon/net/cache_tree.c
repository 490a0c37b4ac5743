/* Position 0 of the tree is the origin. The step's first node is left out, since a batch script
 * runs there and its tasks may need no cache, and so is the origin's own node. */
#include "daemon/net/cache_tree.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/net/tcp.h"
#include "proto/hosts/hosts.h"
#include "proto/util/io.h"
#include "proto/util/text.h"
#include "proto/wire/message.h"
#include "proto/wire/ports.h"
#include "proto/wire/step_tree.h"

enum {
    /* Above the ports that Linux gives to outgoing connections, and those that jobs like to pick.
     */
    FIRST_PORT = 61000,
    MIN_FANOUT = 2,
    MAX_DEPTH = 24,
    MIN_DIAL_MS = 250,
    STEP_HASH_SHIFT = 32, /* see client/rpc/daemon_scope.h */
};

static struct {
    bool has_decided;
    char ancestors[MAX_DEPTH][HOST_SIZE]; /* the nearest first, and without the origin */
    size_t ancestor_count;
    size_t failed_count; /* so many of the nearest are passed over */
    size_t child_count;
    uint16_t port;
    int64_t joined_ms;
    int64_t patient_until_ms;
    bool has_linked;
} tree;

/* A map that is to travel by PMIx, or comes from a site daemon, takes no detour. */
static bool may_relay_for(const struct contact *origin)
{
    return !origin->site && *origin->transports == TRANSPORT_LETTER_TCP;
}

/* Returns 0 if RANKENV_PORTS allows only one, which a rank that publishes a map would need. */
static uint16_t derive_port(void)
{
    struct error ignored;
    Wire__Reach reach = WIRE__REACH__INIT;
    if (ports_parse(getenv("RANKENV_PORTS"), &reach, &ignored) < 0 || !reach.first_port) {
        reach.first_port = FIRST_PORT;
        reach.last_port = UINT16_MAX;
    }
    if (reach.first_port == reach.last_port)
        return 0;
    uint64_t hash = (node.scope >> STEP_HASH_SHIFT) + node.uid;
    return (uint16_t)(reach.first_port + hash % (reach.last_port - reach.first_port + 1));
}

/* Moves the members to the front of the list, and returns this node's position, or 0. */
static size_t select_members(struct hosts *hosts, const char *own_name, const char *origin_host)
{
    size_t position = 0;
    size_t count = 1;
    size_t origin_length = strcspn(origin_host, ".");
    for (size_t i = 1; i < hosts->count; i++) {
        const char *name = hosts->items[i].name;
        if (strcspn(name, ".") == origin_length && strncmp(name, origin_host, origin_length) == 0)
            continue;
        if (strcmp(name, own_name) == 0)
            position = count;
        hosts->items[count++] = hosts->items[i];
    }
    hosts->count = count;
    return position;
}

static void take_position(const struct hosts *members, size_t position, size_t fanout)
{
    size_t first_child = position * fanout + 1;
    if (first_child < members->count)
        tree.child_count = MIN(fanout, members->count - first_child);
    while ((position = wire_tree_parent(position, 0, members->count, fanout)) != 0 &&
           tree.ancestor_count < MAX_DEPTH)
        text_copy(tree.ancestors[tree.ancestor_count++], HOST_SIZE, members->items[position].name);
    tree.joined_ms = io_now_ms();
    tree.patient_until_ms = tree.joined_ms + step_tree_patience_ms(members->count);
}

void cache_tree_join(const struct contact *origin)
{
    if (tree.has_decided || node.kind != DAEMON_CACHE || !may_relay_for(origin))
        return;
    tree.has_decided = true;
    const char *list = getenv("SLURM_STEP_NODELIST");
    const char *own_name = getenv("SLURMD_NODENAME");
    int64_t fanout = text_number(getenv("RANKENV_FANOUT"), INT32_MAX);
    fanout = fanout > 0 ? MAX(fanout, MIN_FANOUT) : STEP_TREE_DEFAULT_FANOUT;
    tree.port = derive_port();
    struct error error;
    /* Where Slurm's names aren't the hosts' own, nodes couldn't find each other by them. */
    if (!tree.port || !list || !own_name || hosts_count(list, &error) <= fanout + 1 ||
        !hosts_is_this_machine(own_name))
        return;

    struct hosts hosts = {0};
    size_t position = 0;
    if (hosts_expand(&hosts, list, &error) == 0)
        position = select_members(&hosts, own_name, origin->host);
    if (position)
        take_position(&hosts, position, (size_t)fanout);
    hosts_release(&hosts);
    if (tree.child_count && tcp_open(tree.port, tree.port, &error) < 0) {
        log_line(LOG_NOTICE, "serving no other node: %s", error.text);
        tree.child_count = 0;
    }
}

bool cache_tree_next_hop(const struct contact *origin, struct contact *hop, int64_t *dial_ms)
{
    if (tree.failed_count == tree.ancestor_count || !may_relay_for(origin))
        return false;
    *hop = (struct contact){
        .transports = {TRANSPORT_LETTER_TCP}, .munge = origin->munge, .port = tree.port};
    memcpy(hop->key, origin->key, sizeof hop->key);
    memcpy(hop->host, tree.ancestors[tree.failed_count], sizeof hop->host);
    *dial_ms = MAX(tree.patient_until_ms - io_now_ms(), MIN_DIAL_MS);
    return true;
}

void cache_tree_note_linked(void)
{
    tree.has_linked = true;
}

int64_t cache_tree_note_failure(const char *host, bool is_closed)
{
    int64_t now = io_now_ms();
    if (is_closed && !tree.has_linked && now < tree.patient_until_ms)
        return io_jitter_ms(step_tree_redial_ms(now - tree.joined_ms));
    /* Several calls may have been on the one link. */
    if (tree.failed_count < tree.ancestor_count &&
        strcmp(tree.ancestors[tree.failed_count], host) == 0)
        tree.failed_count++;
    return 0;
}

bool cache_tree_has_children(void)
{
    return tree.child_count > 0;
}

bool cache_tree_awaits_children(void)
{
    return node.counters.links_accepted < tree.child_count && io_now_ms() < tree.patient_until_ms;
}

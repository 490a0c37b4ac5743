#include "client/inject/rendezvous.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/hosts/addresses.h"
#include "proto/hosts/hosts.h"
#include "proto/hosts/node_names.h"
#include "proto/hosts/probe.h"
#include "proto/util/capture.h"
#include "proto/util/io.h"
#include "proto/util/port.h"
#include "proto/util/process.h"
#include "proto/util/text.h"

enum {
    WORD_DIGITS = 8
};

/* /proc/net/tcp has "ADDRESS:PORT" in hex, the address as 32-bit words in this machine's order.
 * Returns the port, or -1. */
static long parse_proc_endpoint(const char *text, char address[ADDRESS_SIZE])
{
    uint32_t words[4] = {0};
    size_t count = strcspn(text, ":") / WORD_DIGITS;
    if ((count != 1 && count != 4) || text[count * WORD_DIGITS] != ':')
        return -1;
    for (size_t i = 0; i < count; i++) {
        char digits[WORD_DIGITS + 1];
        text_copy(digits, sizeof digits, text + i * WORD_DIGITS);
        words[i] = (uint32_t)strtoul(digits, NULL, 16);
    }
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_addr.s_addr = words[0]};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
    memcpy(&v6.sin6_addr, words, sizeof words);
    address_format(count == 1 ? (struct sockaddr *)&v4 : (struct sockaddr *)&v6, address);
    return strtol(text + count * WORD_DIGITS + 1, NULL, 16);
}

/* Adds the addresses, other than loopback, that have this port at one end of a TCP connection. */
static void add_connected(struct addresses *found, const char *table, bool at_own_end, int32_t port)
{
    FILE *file = fopen(table, "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        char own_end[48];
        char far_end[48];
        char state[3];
        char address[ADDRESS_SIZE];
        if (sscanf(line, "%*s %47s %47s %2s", own_end, far_end, state) != 3 ||
            strcmp(state, "01") != 0)
            continue; /* 01 is TCP_ESTABLISHED */
        if (parse_proc_endpoint(at_own_end ? own_end : far_end, address) == port &&
            !address_is_loopback(address))
            addresses_add_words(found, address);
    }
    fclose(file);
}

/* For a name that is of no use to other nodes: it is in no DNS, or Debian has made it stand for
 * 127.0.1.1. The launcher's own connections to its port show where the nodes have really met. */
static int address_from_connections(const struct facts *facts, char address[ADDRESS_SIZE],
                                    struct error *error)
{
    struct addresses found = {0};
    bool is_here = facts->node_rank == 0 || hosts_is_this_machine(facts->root_host);
    if (facts->port > 0) {
        add_connected(&found, "/proc/net/tcp", is_here, facts->port);
        add_connected(&found, "/proc/net/tcp6", is_here, facts->port);
    }
    if (is_here && found.count == 0)
        addresses_by_preference(&found);
    if (!is_here && found.count != 1)
        return error_set(error,
                         "the map needs RANKENV_ROOT_ADDR, but %s calls rank 0's node %.100s, "
                         "which doesn't lead there from here; give it that node's address",
                         facts->launcher, facts->root_host);
    text_copy(address, ADDRESS_SIZE, found.items[0]);
    return 0;
}

/* Of a name with both kinds, more programs can use the IPv4 address. NULL if there is none. */
static const char *best_of(const struct addresses *found, bool allow_loopback)
{
    const char *best = NULL;
    for (size_t i = 0; i < found->count; i++) {
        const char *address = found->items[i];
        if (address_is_loopback(address) && !allow_loopback)
            continue;
        if (!best || (strchr(best, ':') && !strchr(address, ':')))
            best = address;
    }
    return best;
}

static int root_address_from_host(const struct facts *facts, char address[ADDRESS_SIZE],
                                  struct error *error)
{
    struct addresses found = {0};
    addresses_add_words(&found, facts->root_host);
    if (found.count == 0)
        addresses_add_resolved(&found, facts->root_host, SUBPROCESS_NO_TIMEOUT);
    const char *best = best_of(&found, facts->local_size == facts->size);
    if (!best)
        return address_from_connections(facts, address, error);
    text_copy(address, ADDRESS_SIZE, best);
    return 0;
}

/* A rank reports what the others need of it, all in one go, and then awaits the parts of the
 * agreement that its map needs. The root address takes a second round, after the nodes have probed.
 *
 * For that address and the cross facts, only local rank 0 speaks for its node. Flux starts a node's
 * ranks one after another, so they could never all meet. */

/* Launchers start their ranks far closer together than this. */
enum {
    STRAGGLER_MS = 60000
};

struct meeting {
    struct stacked_map *stacked;
    const Wire__Launch *launch;
    unsigned needs;
    struct facts *facts;
    struct arena *arena;
    uint32_t parts;                  /* of Wire__Part, for the first round */
    uint32_t group_size;             /* how many ranks this one speaks for; 0 if another does */
    struct probe_listener *listener; /* in rank 0, if the root address is needed */
};

static int keep_text(const char **fact, const char *text, struct arena *arena, struct error *error)
{
    *fact = arena_strdup(arena, text);
    return *fact ? 0 : error_no_memory(error);
}

static int agree_alone(unsigned needs, struct facts *facts, struct arena *arena,
                       struct error *error)
{
    static const uint32_t one = 1;
    facts->root_host = facts->host;
    facts->node_rank = 0;
    facts->nodes = 1;
    facts->app_sizes = &one;
    facts->app_count = 1;
    if (needs & MAP_NEEDS_ROOT_ADDR) {
        struct addresses own;
        addresses_by_preference(&own);
        if (keep_text(&facts->root_addr, own.items[0], arena, error) < 0)
            return -1;
    }
    if (!(needs & MAP_NEEDS_PORT))
        return 0;
    int lock;
    facts->port = port_reserve(&lock, error);
    return facts->port < 0 ? -1 : close(lock);
}

/* `rank` is where the receipt keeps the rank's number. */
static Wire__Receipt own_receipt(const struct meeting *meeting, Wire__Outcome outcome,
                                 uint32_t *rank)
{
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    *rank = (uint32_t)meeting->facts->rank;
    receipt.outcome = outcome;
    receipt.host = (char *)meeting->facts->host;
    receipt.ranks = rank;
    receipt.n_ranks = 1;
    return receipt;
}

static int join(const struct meeting *meeting, struct error *error)
{
    const struct facts *facts = meeting->facts;
    uint32_t rank;
    Wire__Receipt joined = own_receipt(meeting, WIRE__OUTCOME__JOINED, &rank);
    Wire__Receipt leads = own_receipt(meeting, WIRE__OUTCOME__LEADS, &rank);
    Wire__Receipt listens = own_receipt(meeting, WIRE__OUTCOME__LISTENS, &rank);
    Wire__Receipt *receipts[3];
    size_t count = 0;

    if (rank == 0 && meeting->needs & MAP_NEEDS_PORT) {
        const Wire__Message *reply =
            daemon_ask(&meeting->stacked->daemon, BARE_MESSAGE(RESERVE_PORT, reserve_port),
                       WIRE__MESSAGE__BODY_PORT, 0, meeting->arena, error);
        if (!reply)
            return -1;
        joined.port = reply->port->number;
    }
    if (rank == 0 || meeting->parts & WIRE__PART__EVERYONE) {
        joined.app = facts->app > 0 ? (uint32_t)facts->app : 0;
        receipts[count++] = &joined;
    }
    if (meeting->group_size && meeting->parts & (WIRE__PART__GROUPS | WIRE__PART__PROBE)) {
        leads.group_size = meeting->group_size;
        receipts[count++] = &leads;
    }
    if (meeting->listener) {
        listens.addresses = meeting->listener->offer;
        listens.port = meeting->listener->port;
        receipts[count++] = &listens;
    }
    if (count == 0)
        return 0;
    return stacked_map_report(meeting->stacked, meeting->launch, receipts, count, error) < 0 ? -1
                                                                                             : 0;
}

static const Wire__Agreement *await_others(const struct meeting *meeting, uint32_t parts,
                                           struct error *error)
{
    Wire__Await await = WIRE__AWAIT__INIT;
    await.ticket = meeting->stacked->ticket;
    await.launch = (Wire__Launch *)meeting->launch;
    await.host = (char *)meeting->facts->host;
    await.parts = parts;
    int64_t timeout = wire_timeout_ms(meeting->launch->size);
    for (int64_t deadline = io_now_ms() + STRAGGLER_MS + timeout; io_now_ms() < deadline;) {
        const Wire__Message *reply =
            daemon_ask(&meeting->stacked->daemon, MESSAGE(AWAIT, await, &await),
                       WIRE__MESSAGE__BODY_AGREEMENT, timeout, meeting->arena, error);
        if (!reply || !reply->agreement->pending)
            return reply ? reply->agreement : NULL;
    }
    error_set(error,
              "the map needs to know where %s, and no word came for a minute; rankenv "
              "status shows who is missing",
              parts ? "all ranks run" : "rank 0 runs");
    return NULL;
}

/* Rank 0's part: waits for the other nodes' connections, and tells the publisher its choice. */
static int choose_root_address(const struct meeting *meeting, uint32_t probers, struct error *error)
{
    struct probe_listener *listener = meeting->listener;
    const char *address;
    int chosen;
    probe_expect(listener, probers, wire_timeout_ms(meeting->launch->size));
    while ((chosen = probe_choose(listener, &address, error)) == 0) {
        int64_t left = listener->deadline_ms - io_now_ms();
        poll(&(struct pollfd){.fd = listener->fd, .events = POLLIN}, 1, left > 0 ? (int)left : 0);
    }
    if (chosen < 0)
        return -1;
    uint32_t rank;
    Wire__Receipt receipt = own_receipt(meeting, WIRE__OUTCOME__CHOSE, &rank);
    Wire__Receipt *list = &receipt;
    receipt.addresses = (char *)address;
    return stacked_map_report(meeting->stacked, meeting->launch, &list, 1, error) < 0 ? -1 : 0;
}

static int agree_on_root_address(const struct meeting *meeting, const Wire__Agreement *agreement,
                                 struct error *error)
{
    /* It is known already to a rank that comes late, or that takes the map a second time. */
    if (!*agreement->root_addr) {
        struct probe probe = {0};
        if (meeting->listener && choose_root_address(meeting, agreement->probers, error) < 0)
            return -1;
        if (!meeting->listener && meeting->group_size)
            probe_start(&probe, agreement->offer, (uint16_t)agreement->offer_port);
        agreement = await_others(meeting, WIRE__PART__ROOT_ADDR, error);
        probe_release(&probe);
        if (!agreement)
            return -1;
    }
    meeting->facts->root_addr = agreement->root_addr;
    return 0;
}

static void count_across_nodes(const Wire__Agreement *agreement, struct facts *facts)
{
    facts->cross_size = 0;
    for (size_t i = 0; i < agreement->n_groups; i++) {
        const Wire__Group *group = agreement->groups[i];
        if (group->size <= (uint32_t)facts->local_rank)
            continue;
        /* A host that is listed twice can have two groups. Ours is the last to begin before us. */
        if (strcmp(group->host, facts->host) == 0 && group->leader <= (uint32_t)facts->rank)
            facts->cross_rank = facts->cross_size;
        facts->cross_size++;
    }
}

static int meet(const struct meeting *meeting, struct error *error)
{
    struct facts *facts = meeting->facts;
    if (join(meeting, error) < 0)
        return -1;
    const Wire__Agreement *agreement = await_others(meeting, meeting->parts, error);
    if (!agreement)
        return -1;
    facts->root_host = agreement->root_host;
    facts->port = agreement->port ? (int32_t)agreement->port : FACT_UNKNOWN;
    if (meeting->parts & WIRE__PART__EVERYONE) {
        facts->node_rank = (int32_t)agreement->node_rank;
        facts->nodes = (int32_t)agreement->nodes;
    }
    if (meeting->parts & WIRE__PART__EVERYONE && facts->app >= 0) {
        facts->app_sizes = agreement->app_sizes;
        facts->app_count = agreement->n_app_sizes;
    }
    if (meeting->parts & WIRE__PART__GROUPS)
        count_across_nodes(agreement, facts);
    if (meeting->parts & WIRE__PART__PROBE)
        return agree_on_root_address(meeting, agreement, error);
    return 0;
}

static bool knows_own_node(const struct facts *facts)
{
    return facts->local_rank >= 0 && facts->local_size > 0;
}

static uint32_t group_size_of(const struct facts *facts)
{
    if (knows_own_node(facts))
        return facts->local_rank == 0 ? (uint32_t)facts->local_size : 0;
    if (facts->nodes == 1 && facts->size > 0)
        return facts->rank == 0 ? (uint32_t)facts->size : 0;
    return 1; /* each rank speaks for itself */
}

static int agree_with_others(struct meeting *meeting, struct error *error)
{
    const struct facts *facts = meeting->facts;
    if (facts->size > 0 && meeting->needs & (MAP_NEEDS_NODES | MAP_NEEDS_APP_SIZES))
        meeting->parts |= WIRE__PART__EVERYONE;
    if (meeting->needs & MAP_NEEDS_CROSS)
        meeting->parts |= WIRE__PART__GROUPS;
    if (meeting->needs & MAP_NEEDS_ROOT_ADDR)
        meeting->parts |= WIRE__PART__PROBE;
    meeting->group_size = group_size_of(facts);
    if (facts->rank == 0 && meeting->parts & WIRE__PART__PROBE) {
        meeting->listener = probe_listen(error);
        if (!meeting->listener)
            return -1;
    }
    int result = meet(meeting, error);
    probe_listener_destroy(meeting->listener);
    return result;
}

/* Another launcher may have copied SLURMD_NODENAME from the head node. So it counts only if Slurm
 * gave the same to the task that we descend from. */
static const char *slurm_node_name(const struct facts *facts)
{
    const char *name = getenv("SLURMD_NODENAME");
    if (!name || (facts->launcher && strcmp(facts->launcher, "srun") == 0))
        return name;
    pid_t child = getpid();
    struct process ancestor = {.parent = getppid()};
    while (ancestor.parent > 1 && process_read(ancestor.parent, &ancestor)) {
        if (strcmp(ancestor.name, "slurmstepd") == 0)
            return process_has_variable(child, "SLURMD_NODENAME", name) ? name : NULL;
        child = ancestor.pid;
    }
    return NULL;
}

/* Works out what follows from the launcher's own facts. */
static int derive_facts(unsigned needs, struct facts *facts, struct arena *arena,
                        struct error *error)
{
    if (needs & MAP_NEEDS_HOST_NAMES) {
        facts->host_names = node_names_gather(slurm_node_name(facts), arena);
        if (!facts->host_names)
            return error_no_memory(error);
    }
    if (facts->size > 0 && facts->local_size == facts->size) {
        facts->cross_rank = 0;
        facts->cross_size = 1;
    }
    if (!(needs & MAP_NEEDS_ROOT_ADDR) || !facts->root_host || facts->root_addr)
        return 0;
    char address[ADDRESS_SIZE];
    if (root_address_from_host(facts, address, error) < 0)
        return -1;
    return keep_text(&facts->root_addr, address, arena, error);
}

/* The needs that no meeting is held for: those that are met, and those that it couldn't meet. */
static unsigned settled_needs(const Wire__Launch *launch, const struct facts *facts)
{
    unsigned settled = MAP_NEEDS_INTERFACE | MAP_NEEDS_HOST_NAMES;
    if (facts->root_host)
        settled |= MAP_NEEDS_ROOT_HOST;
    if (facts->root_addr)
        settled |= MAP_NEEDS_ROOT_ADDR;
    if (facts->port >= 0)
        settled |= MAP_NEEDS_PORT;
    if (facts->nodes >= 0)
        settled |= MAP_NEEDS_NODES;
    if (facts->app_sizes)
        settled |= MAP_NEEDS_APP_SIZES;
    if (facts->cross_size >= 0 || launch->size == 0 || !knows_own_node(facts))
        settled |= MAP_NEEDS_CROSS;
    return settled;
}

static int fill_in_shared_facts(struct meeting *meeting, struct error *error)
{
    if (!meeting->needs || meeting->facts->rank < 0)
        return 0;
    if (meeting->stacked)
        return agree_with_others(meeting, error);
    if (meeting->facts->size == 1)
        return agree_alone(meeting->needs, meeting->facts, meeting->arena, error);
    return error_set(error, "these rules need facts that the ranks agree on, which takes a "
                            "published map; put them before the launcher, with rankenv run");
}

static int find_interface(unsigned needs, struct facts *facts, struct arena *arena,
                          struct error *error)
{
    if (!(needs & MAP_NEEDS_INTERFACE) || !facts->root_addr)
        return 0;
    char interface[IF_NAMESIZE];
    address_find_interface(facts->root_addr, interface);
    return keep_text(&facts->interface, interface, arena, error);
}

int rendezvous_learn_facts(struct stacked_map *stacked, const Wire__Launch *launch, unsigned needs,
                           struct facts *facts, struct arena *arena, struct error *error)
{
    if (derive_facts(needs, facts, arena, error) < 0)
        return -1;
    struct meeting meeting = {.stacked = stacked,
                              .launch = launch,
                              .needs = needs & ~settled_needs(launch, facts),
                              .facts = facts,
                              .arena = arena};
    if (fill_in_shared_facts(&meeting, error) < 0)
        return -1;
    return find_interface(needs, facts, arena, error);
}

int rendezvous_derive_facts(unsigned needs, struct facts *facts, struct arena *arena,
                            struct error *error)
{
    if (derive_facts(needs, facts, arena, error) < 0)
        return -1;
    return find_interface(needs, facts, arena, error);
}

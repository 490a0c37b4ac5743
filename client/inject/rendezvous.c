/* A rank sends all that the others need of it in one report, and then waits for the parts of the
 * agreement that its map needs. Rank 0's address takes a second round, in which the other nodes
 * probe its addresses. For that address and the cross facts, only local rank 0 reports for its
 * node: Flux starts a node's ranks one after another, so they could never all meet.
 *
 * Where a launcher names rank 0's node itself, as torchrun does in MASTER_ADDR, the address is
 * worked out from that name. Its nodes have met already, and need not share a map. */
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
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

/* A connection's state in /proc/net/tcp. */
#define PROC_TCP_ESTABLISHED "01"

enum {
    WORD_DIGITS = 8,      /* of a 32-bit word in hex */
    STRAGGLER_MS = 60000, /* launchers start their ranks far closer together than this */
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
static void add_connected_addresses(struct addresses *found, const char *table, bool at_own_end,
                                    int32_t port)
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
        if (sscanf(line, "%*s %47s %47s %2s", own_end, far_end, state) != 3)
            continue;
        if (strcmp(state, PROC_TCP_ESTABLISHED) != 0)
            continue;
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
        add_connected_addresses(&found, "/proc/net/tcp", is_here, facts->port);
        add_connected_addresses(&found, "/proc/net/tcp6", is_here, facts->port);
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

/* Prefers IPv4, which more programs can use. Returns NULL if there is no address. */
static const char *best_address(const struct addresses *found, bool allow_loopback)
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

/* Works from facts->root_host, which may be a name or an address. */
static int root_address_from_host(const struct facts *facts, char address[ADDRESS_SIZE],
                                  struct error *error)
{
    struct addresses found = {0};
    addresses_add_words(&found, facts->root_host);
    if (found.count == 0)
        addresses_add_resolved(&found, facts->root_host, SUBPROCESS_NO_TIMEOUT);
    const char *best = best_address(&found, facts->local_size == facts->size);
    if (!best)
        return address_from_connections(facts, address, error);
    text_copy(address, ADDRESS_SIZE, best);
    return 0;
}

struct rendezvous {
    struct stacked_map *stacked;
    const Wire__Launch *launch;
    unsigned needs;
    struct facts *facts;
    struct arena *arena;
    uint32_t parts;                  /* the set of Wire__Part that the first round waits for */
    uint32_t group_size;             /* how many ranks this one reports for; 0 if another does */
    struct probe_listener *listener; /* in rank 0, if the root address is needed */
};

static int set_text_fact(const char **fact, const char *text, struct arena *arena,
                         struct error *error)
{
    *fact = arena_strdup(arena, text);
    return *fact ? 0 : error_no_memory(error);
}

static int fill_in_single_rank(unsigned needs, struct facts *facts, struct arena *arena,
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
        if (set_text_fact(&facts->root_addr, own.items[0], arena, error) < 0)
            return -1;
    }
    if (!(needs & MAP_NEEDS_PORT))
        return 0;
    int lock;
    facts->port = local_reserve_port(&lock, error);
    if (facts->port < 0)
        return -1;
    return close(lock);
}

/* The receipt points to `rank`, which must outlive it. */
static Wire__Receipt make_receipt(const struct rendezvous *rendezvous, Wire__Outcome outcome,
                                  uint32_t *rank)
{
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    *rank = (uint32_t)rendezvous->facts->rank;
    receipt.outcome = outcome;
    receipt.host = (char *)rendezvous->facts->host;
    receipt.ranks = rank;
    receipt.n_ranks = 1;
    return receipt;
}

static int report_own_place(const struct rendezvous *rendezvous, struct error *error)
{
    const struct facts *facts = rendezvous->facts;
    uint32_t rank;
    Wire__Receipt joined = make_receipt(rendezvous, WIRE__OUTCOME__JOINED, &rank);
    Wire__Receipt leads = make_receipt(rendezvous, WIRE__OUTCOME__LEADS, &rank);
    Wire__Receipt listens = make_receipt(rendezvous, WIRE__OUTCOME__LISTENS, &rank);
    Wire__Receipt *receipts[3];
    size_t count = 0;

    if (rank == 0 && rendezvous->needs & MAP_NEEDS_PORT) {
        const Wire__Message *reply =
            daemon_ask(&rendezvous->stacked->daemon, BARE_MESSAGE(RESERVE_PORT, reserve_port),
                       WIRE__MESSAGE__BODY_PORT, 0, rendezvous->arena, error);
        if (!reply)
            return -1;
        joined.port = reply->port->number;
    }
    if (rank == 0 || rendezvous->parts & WIRE__PART__EVERYONE) {
        joined.app = facts->app > 0 ? (uint32_t)facts->app : 0;
        receipts[count++] = &joined;
    }
    if (rendezvous->group_size && rendezvous->parts & (WIRE__PART__GROUPS | WIRE__PART__PROBE)) {
        leads.group_size = rendezvous->group_size;
        receipts[count++] = &leads;
    }
    if (rendezvous->listener) {
        listens.addresses = rendezvous->listener->offer;
        listens.port = rendezvous->listener->port;
        receipts[count++] = &listens;
    }
    if (count == 0)
        return 0;
    return stacked_map_report(rendezvous->stacked, rendezvous->launch, receipts, count, error);
}

static const Wire__Agreement *await_agreement(const struct rendezvous *rendezvous, uint32_t parts,
                                              struct error *error)
{
    Wire__Await await = WIRE__AWAIT__INIT;
    await.ticket = rendezvous->stacked->ticket;
    await.launch = (Wire__Launch *)rendezvous->launch;
    await.host = (char *)rendezvous->facts->host;
    await.parts = parts;
    int64_t timeout = wire_timeout_ms(rendezvous->launch->size);
    int64_t deadline = io_now_ms() + STRAGGLER_MS + timeout;
    while (io_now_ms() < deadline) {
        const Wire__Message *reply =
            daemon_ask(&rendezvous->stacked->daemon, MESSAGE(AWAIT, await, &await),
                       WIRE__MESSAGE__BODY_AGREEMENT, timeout, rendezvous->arena, error);
        if (!reply)
            return NULL;
        if (!reply->agreement->pending)
            return reply->agreement;
    }
    error_set(error,
              "the map needs to know where %s, and no word came for a minute; rankenv "
              "status shows who is missing",
              parts ? "all ranks run" : "rank 0 runs");
    return NULL;
}

/* Rank 0's part: waits for the other nodes' connections, and tells the publisher its choice. */
static int choose_root_address(const struct rendezvous *rendezvous, uint32_t probers,
                               struct error *error)
{
    struct probe_listener *listener = rendezvous->listener;
    const char *address;
    int chosen;
    probe_expect(listener, probers, wire_timeout_ms(rendezvous->launch->size));
    while ((chosen = probe_choose(listener, &address, error)) == 0) {
        int64_t left = listener->deadline_ms - io_now_ms();
        poll(&(struct pollfd){.fd = listener->fd, .events = POLLIN}, 1, left > 0 ? (int)left : 0);
    }
    if (chosen < 0)
        return -1;
    uint32_t rank;
    Wire__Receipt receipt = make_receipt(rendezvous, WIRE__OUTCOME__CHOSE, &rank);
    Wire__Receipt *list = &receipt;
    receipt.addresses = (char *)address;
    return stacked_map_report(rendezvous->stacked, rendezvous->launch, &list, 1, error);
}

static int learn_root_address(const struct rendezvous *rendezvous, const Wire__Agreement *agreement,
                              struct error *error)
{
    /* The address is already chosen if this rank comes late, or gets the map a second time. */
    if (!*agreement->root_addr) {
        struct probe probe = {0};
        if (rendezvous->listener && choose_root_address(rendezvous, agreement->probers, error) < 0)
            return -1;
        if (!rendezvous->listener && rendezvous->group_size)
            probe_start(&probe, agreement->offer, (uint16_t)agreement->offer_port);
        agreement = await_agreement(rendezvous, WIRE__PART__ROOT_ADDR, error);
        probe_release(&probe);
        if (!agreement)
            return -1;
    }
    rendezvous->facts->root_addr = agreement->root_addr;
    return 0;
}

static void count_cross_ranks(const Wire__Agreement *agreement, struct facts *facts)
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

static int exchange_facts(const struct rendezvous *rendezvous, struct error *error)
{
    struct facts *facts = rendezvous->facts;
    if (report_own_place(rendezvous, error) < 0)
        return -1;
    const Wire__Agreement *agreement = await_agreement(rendezvous, rendezvous->parts, error);
    if (!agreement)
        return -1;
    facts->root_host = agreement->root_host;
    facts->port = agreement->port ? (int32_t)agreement->port : FACT_UNKNOWN;
    if (rendezvous->parts & WIRE__PART__EVERYONE) {
        facts->node_rank = (int32_t)agreement->node_rank;
        facts->nodes = (int32_t)agreement->nodes;
    }
    if (rendezvous->parts & WIRE__PART__EVERYONE && facts->app >= 0) {
        facts->app_sizes = agreement->app_sizes;
        facts->app_count = agreement->n_app_sizes;
    }
    if (rendezvous->parts & WIRE__PART__GROUPS)
        count_cross_ranks(agreement, facts);
    if (rendezvous->parts & WIRE__PART__PROBE)
        return learn_root_address(rendezvous, agreement, error);
    return 0;
}

static bool knows_own_node(const struct facts *facts)
{
    return facts->local_rank >= 0 && facts->local_size > 0;
}

/* How many ranks this one reports for. */
static uint32_t group_size_of(const struct facts *facts)
{
    if (knows_own_node(facts))
        return facts->local_rank == 0 ? (uint32_t)facts->local_size : 0;
    if (facts->nodes == 1 && facts->size > 0)
        return facts->rank == 0 ? (uint32_t)facts->size : 0;
    return 1; /* each rank reports for itself */
}

static int run_rendezvous(struct rendezvous *rendezvous, struct error *error)
{
    const struct facts *facts = rendezvous->facts;
    if (facts->size > 0 && rendezvous->needs & (MAP_NEEDS_NODES | MAP_NEEDS_APP_SIZES))
        rendezvous->parts |= WIRE__PART__EVERYONE;
    if (rendezvous->needs & MAP_NEEDS_CROSS)
        rendezvous->parts |= WIRE__PART__GROUPS;
    if (rendezvous->needs & MAP_NEEDS_ROOT_ADDR)
        rendezvous->parts |= WIRE__PART__PROBE;
    rendezvous->group_size = group_size_of(facts);
    if (facts->rank == 0 && rendezvous->parts & WIRE__PART__PROBE) {
        rendezvous->listener = probe_listen(error);
        if (!rendezvous->listener)
            return -1;
    }
    int result = exchange_facts(rendezvous, error);
    probe_listener_destroy(rendezvous->listener);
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
    return set_text_fact(&facts->root_addr, address, arena, error);
}

/* The needs that call for no rendezvous: those that are met, and those that it couldn't meet. */
static unsigned needs_without_rendezvous(const Wire__Launch *launch, const struct facts *facts)
{
    unsigned needs = MAP_NEEDS_INTERFACE | MAP_NEEDS_HOST_NAMES | MAP_NEEDS_HARDWARE;
    if (facts->root_host)
        needs |= MAP_NEEDS_ROOT_HOST;
    if (facts->root_addr)
        needs |= MAP_NEEDS_ROOT_ADDR;
    if (facts->port >= 0)
        needs |= MAP_NEEDS_PORT;
    if (facts->nodes >= 0)
        needs |= MAP_NEEDS_NODES;
    if (facts->app_sizes)
        needs |= MAP_NEEDS_APP_SIZES;
    if (facts->cross_size >= 0 || launch->size == 0 || !knows_own_node(facts))
        needs |= MAP_NEEDS_CROSS;
    return needs;
}

static int fill_in_shared_facts(struct rendezvous *rendezvous, struct error *error)
{
    if (!rendezvous->needs || rendezvous->facts->rank < 0)
        return 0;
    if (rendezvous->stacked)
        return run_rendezvous(rendezvous, error);
    if (rendezvous->facts->size == 1)
        return fill_in_single_rank(rendezvous->needs, rendezvous->facts, rendezvous->arena, error);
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
    return set_text_fact(&facts->interface, interface, arena, error);
}

int rendezvous_learn_facts(struct stacked_map *stacked, const Wire__Launch *launch, unsigned needs,
                           struct facts *facts, struct arena *arena, struct error *error)
{
    if (derive_facts(needs, facts, arena, error) < 0)
        return -1;
    struct rendezvous rendezvous = {.stacked = stacked,
                                    .launch = launch,
                                    .needs = needs & ~needs_without_rendezvous(launch, facts),
                                    .facts = facts,
                                    .arena = arena};
    if (fill_in_shared_facts(&rendezvous, error) < 0)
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

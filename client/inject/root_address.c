#include "client/inject/root_address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/util/capture.h"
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

int root_address_from_host(const struct facts *facts, char address[ADDRESS_SIZE],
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

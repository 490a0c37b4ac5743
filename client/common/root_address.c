#include "client/common/root_address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/capture.h"
#include "proto/base/text.h"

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

/* The address at which another node is connected to this port of ours. */
static bool find_connected_address(const char *table, int32_t port, char address[ADDRESS_SIZE])
{
    FILE *file = fopen(table, "re");
    if (!file)
        return false;
    bool found = false;
    char line[256];
    while (!found && fgets(line, sizeof line, file)) {
        char local[48];
        char state[3];
        if (sscanf(line, "%*s %47s %*s %2s", local, state) != 2 || strcmp(state, "01") != 0)
            continue; /* 01 is TCP_ESTABLISHED */
        found = parse_proc_endpoint(local, address) == port && !address_is_loopback(address);
    }
    fclose(file);
    return found;
}

/* Debian makes a node's own name stand for 127.0.1.1, on that node alone. */
static void replace_loopback(int32_t port, char address[ADDRESS_SIZE])
{
    if (port >= 0 && (find_connected_address("/proc/net/tcp", port, address) ||
                      find_connected_address("/proc/net/tcp6", port, address)))
        return;
    struct addresses own;
    addresses_by_preference(&own);
    text_copy(address, ADDRESS_SIZE, own.items[0]);
}

int root_address_from_host(const struct facts *facts, char address[ADDRESS_SIZE],
                           struct error *error)
{
    struct addresses found = {0};
    addresses_add_words(&found, facts->root_host);
    if (found.count == 0)
        addresses_add_resolved(&found, facts->root_host, CAPTURE_NO_LIMIT);
    if (found.count == 0)
        return error_set(
            error,
            "the map needs RANKENV_ROOT_ADDR, but %s calls rank 0's node %.100s, which "
            "has no address here; give it that node's address in figures",
            facts->launcher, facts->root_host);

    /* Of a name with both kinds, more programs can use the IPv4 address. */
    const char *best = found.items[0];
    for (size_t i = 1; i < found.count; i++) {
        const char *other = found.items[i];
        bool is_better = strchr(best, ':') && !strchr(other, ':');
        if (address_is_loopback(best) != address_is_loopback(other))
            is_better = address_is_loopback(best);
        if (is_better)
            best = other;
    }
    text_copy(address, ADDRESS_SIZE, best);
    if (address_is_loopback(address) && facts->local_size != facts->size)
        replace_loopback(facts->port, address);
    return 0;
}

/* Names are resolved by running getent, because a static program can't load the modules of the name
 * service. */
#include "proto/hosts/addresses.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/hosts/hosts.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

#define BLANKS " \t\n"

enum {
    MAX_GETENT_BYTES = 64 * 1024,
    /* The hostname only puts the addresses in order, so a slow name service isn't waited for. */
    HOSTNAME_LOOKUP_MS = 1000,
    DISCARD_PORT = 9,        /* any would do, as nothing is sent to it */
    MAPPED_IPV4_OFFSET = 12, /* within an IPv6 address */
};

socklen_t address_parse(const char *address, uint16_t port, struct sockaddr_storage *parsed)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    if (inet_pton(AF_INET, address, &v4.sin_addr) == 1) {
        memcpy(parsed, &v4, sizeof v4);
        return sizeof v4;
    }
    if (inet_pton(AF_INET6, address, &v6.sin6_addr) == 1) {
        memcpy(parsed, &v6, sizeof v6);
        return sizeof v6;
    }
    return 0;
}

bool address_format(const struct sockaddr *parsed, char address[ADDRESS_SIZE])
{
    if (!parsed)
        return false;
    if (parsed->sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const void *)parsed;
        return inet_ntop(AF_INET, &v4->sin_addr, address, ADDRESS_SIZE);
    }
    if (parsed->sa_family != AF_INET6)
        return false;
    const struct sockaddr_in6 *v6 = (const void *)parsed;
    if (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr))
        return inet_ntop(AF_INET, &v6->sin6_addr.s6_addr[MAPPED_IPV4_OFFSET], address,
                         ADDRESS_SIZE);
    return inet_ntop(AF_INET6, &v6->sin6_addr, address, ADDRESS_SIZE);
}

bool address_is_loopback(const char *address)
{
    return text_after(address, "127.") || strcmp(address, "::1") == 0;
}

int addresses_find(const struct addresses *addresses, const char *address)
{
    for (size_t i = 0; i < addresses->count; i++)
        if (strcmp(addresses->items[i], address) == 0)
            return (int)i;
    return -1;
}

static void add_address(struct addresses *addresses, const char *address)
{
    if (addresses->count < MAX_ADDRESSES && addresses_find(addresses, address) < 0)
        text_copy(addresses->items[addresses->count++], ADDRESS_SIZE, address);
}

/* Adds the word as inet_ntop spells it, if it is an address. */
static void add_word(struct addresses *addresses, const char *word, size_t length)
{
    char address[ADDRESS_SIZE];
    struct sockaddr_storage parsed;
    if (length >= sizeof address)
        return;
    snprintf(address, sizeof address, "%.*s", (int)length, word);
    if (!address_parse(address, 0, &parsed))
        return;
    if (address_format((struct sockaddr *)&parsed, address))
        add_address(addresses, address);
}

void addresses_add_words(struct addresses *addresses, const char *text)
{
    while (*text) {
        size_t length = strcspn(text, BLANKS);
        add_word(addresses, text, length);
        text += length;
        text += strspn(text, BLANKS);
    }
}

void addresses_add_resolved(struct addresses *addresses, const char *name, int64_t timeout_ms)
{
    struct buffer lines = {.cap = MAX_GETENT_BYTES};
    subprocess_tool_output((char *[]){"getent", "--", "ahosts", (char *)name, NULL}, timeout_ms,
                           &lines);
    addresses_add_words(addresses, buffer_text(&lines));
    buffer_release(&lines);
}

static void add_family(struct addresses *addresses, const struct ifaddrs *interfaces, int family)
{
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        char address[ADDRESS_SIZE];
        if (!(each->ifa_flags & IFF_UP) || !address_format(each->ifa_addr, address))
            continue;
        bool is_link_local = text_after(address, "fe80:");
        if (each->ifa_addr->sa_family == family && !is_link_local && !address_is_loopback(address))
            add_address(addresses, address);
    }
}

void addresses_of_node(struct addresses *addresses)
{
    struct ifaddrs *interfaces;
    addresses->count = 0;
    if (getifaddrs(&interfaces) < 0)
        return;
    add_family(addresses, interfaces, AF_INET);
    add_family(addresses, interfaces, AF_INET6);
    freeifaddrs(interfaces);
}

void addresses_by_preference(struct addresses *addresses)
{
    struct addresses own;
    struct addresses named = {0};
    char hostname[HOSTS_MAX_NAME_LENGTH + 1] = "";
    addresses_of_node(&own);
    if (own.count > 1 && gethostname(hostname, sizeof hostname - 1) == 0)
        addresses_add_resolved(&named, hostname, HOSTNAME_LOOKUP_MS);

    addresses->count = 0;
    for (size_t i = 0; i < own.count; i++)
        if (addresses_find(&named, own.items[i]) >= 0)
            add_address(addresses, own.items[i]);
    for (size_t i = 0; i < own.count; i++)
        add_address(addresses, own.items[i]);
    if (addresses->count == 0)
        add_address(addresses, "127.0.0.1");
}

/* Gives the address from which this node would send. Connecting a UDP socket sends nothing, but
 * makes the kernel choose a route. */
static bool find_source_address(const char *address, char source[ADDRESS_SIZE])
{
    struct sockaddr_storage parsed;
    socklen_t size = address_parse(address, DISCARD_PORT, &parsed);
    if (size == 0)
        return false;
    int fd = socket(parsed.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool routed = connect(fd, (struct sockaddr *)&parsed, size) == 0 &&
                  getsockname(fd, (struct sockaddr *)&parsed, &size) == 0;
    close(fd);
    return routed && address_format((struct sockaddr *)&parsed, source);
}

static bool is_first_address(const struct ifaddrs *interfaces, const struct ifaddrs *entry)
{
    char unused[ADDRESS_SIZE];
    for (const struct ifaddrs *each = interfaces; each != entry; each = each->ifa_next)
        if (strcmp(each->ifa_name, entry->ifa_name) == 0 && address_format(each->ifa_addr, unused))
            return false;
    return true;
}

void address_find_interface(const char *address, char name[IF_NAMESIZE])
{
    char source[ADDRESS_SIZE];
    struct ifaddrs *interfaces;
    *name = '\0';
    if (!find_source_address(address, source))
        return;
    if (getifaddrs(&interfaces) < 0)
        return;
    for (const struct ifaddrs *each = interfaces; each && !*name; each = each->ifa_next) {
        char own[ADDRESS_SIZE];
        if (!address_format(each->ifa_addr, own) || strcmp(own, source) != 0)
            continue;
        if (is_first_address(interfaces, each))
            text_copy(name, IF_NAMESIZE, each->ifa_name);
    }
    freeifaddrs(interfaces);
}

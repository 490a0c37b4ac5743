/* IP addresses in figures: this node's own, and those that a name stands for. It works in a static
 * program. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

enum {
    ADDRESS_SIZE = INET6_ADDRSTRLEN,
    MAX_ADDRESSES = 256,
};

/* Each address once, as inet_ntop spells it. A zeroed list is empty. */
struct addresses {
    size_t count;
    char items[MAX_ADDRESSES][ADDRESS_SIZE];
};

/* The address's place in the list, or -1. */
int addresses_find(const struct addresses *addresses, const char *address);
/* Adds those among the words of `text`, while there is room. */
void addresses_add_words(struct addresses *addresses, const char *text);
/* Adds those that the name service has for `name`, if it answers in time. */
void addresses_add_resolved(struct addresses *addresses, const char *name, int64_t limit_ms);

/* Those that another node might reach: on interfaces that are up, and neither loopback nor IPv6
 * link-local. IPv4 comes first. */
void addresses_of_node(struct addresses *addresses);
/* The same, but first those that the hostname stands for, since they are the site's own choice. On
 * a node with no network, just 127.0.0.1. */
void addresses_by_preference(struct addresses *addresses);

/* Returns the size of the socket address, or 0 if `address` is none. */
socklen_t address_parse(const char *address, uint16_t port, struct sockaddr_storage *parsed);
/* An IPv4 address that is mapped into IPv6 comes out as IPv4. False for another family. */
bool address_format(const struct sockaddr *parsed, char address[ADDRESS_SIZE]);
bool address_is_loopback(const char *address);

/* The interface from which this node reaches `address`. A program that is told an interface uses
 * its first address, so the name is left empty if this node would send from another. */
void address_find_interface(const char *address, char name[IF_NAMESIZE]);

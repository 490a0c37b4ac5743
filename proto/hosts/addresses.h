/* IP addresses as text: this node's own, and those that a name stands for. All of this works in a
 * static program, and none of it leaves anything to free. */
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

/* Returns the address's index in the list, or -1. */
int addresses_find(const struct addresses *addresses, const char *address);
/* Adds each word of `text` that is an address, while there is room. */
void addresses_add_words(struct addresses *addresses, const char *text);
/* Adds the addresses that the name service has for `name`. It blocks for up to the timeout, which
 * may be SUBPROCESS_NO_TIMEOUT. */
void addresses_add_resolved(struct addresses *addresses, const char *name, int64_t timeout_ms);

/* Sets the list to this node's addresses that another node might reach: those on interfaces that
 * are up, except for loopback and IPv6 link-local ones. IPv4 comes first. */
void addresses_of_node(struct addresses *addresses);
/* The same, but those that the hostname stands for come first, since they are the site's own
 * choice. It may block for a second to find them. A node with no network gets just 127.0.0.1. */
void addresses_by_preference(struct addresses *addresses);

/* Returns the size of the socket address, or 0 if the text is no address. */
socklen_t address_parse(const char *address, uint16_t port, struct sockaddr_storage *parsed);
/* An IPv4 address that is mapped into IPv6 comes out as IPv4. Returns false for NULL, or for a
 * family other than those two. */
bool address_format(const struct sockaddr *parsed, char address[ADDRESS_SIZE]);
bool address_is_loopback(const char *address);

/* Gives the interface from which this node reaches `address`. A program that is told an interface
 * uses its first address, so the name is left empty if this node would send from another. */
void address_find_interface(const char *address, char name[IF_NAMESIZE]);

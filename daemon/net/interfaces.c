/* A head node may have a bridge for each container network, and many addresses on one interface.
 * Only the dialling node can find out which of them it reaches, so none is ruled out here. The
 * order decides which are tried first, and which are left out if there are too many. */
#include "daemon/net/interfaces.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/util/buffer.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* Each makes an address less likely to be reached, and outweighs all those above it together. */
enum drawback {
    IS_IPV6 = 1 << 0,
    IS_SECONDARY = 1 << 1, /* its interface has an earlier one of its family */
    IS_VIRTUAL = 1 << 2,   /* on a bridge or a dummy interface */
    HAS_NO_CARRIER = 1 << 3,
    ALL_DRAWBACKS = (1 << 4) - 1,
};

struct own_address {
    char text[INET6_ADDRSTRLEN];
    char interface[IFNAMSIZ];
    unsigned drawbacks;
};

/* Returns NULL unless the entry has an IP address that another node could use. */
static const void *routable_address(const struct ifaddrs *entry)
{
    if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP) || entry->ifa_flags & IFF_LOOPBACK)
        return NULL;
    if (entry->ifa_addr->sa_family == AF_INET)
        return &((const struct sockaddr_in *)(void *)entry->ifa_addr)->sin_addr;
    if (entry->ifa_addr->sa_family != AF_INET6)
        return NULL;
    const struct in6_addr *address =
        &((const struct sockaddr_in6 *)(void *)entry->ifa_addr)->sin6_addr;
    return IN6_IS_ADDR_LINKLOCAL(address) ? NULL : address;
}

/* Fills `list` with struct own_address, and returns how many. They come in the kernel's order: by
 * family, then by interface. */
static size_t list_own_addresses(struct buffer *list)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries) < 0)
        return 0;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        const void *address = routable_address(entry);
        if (!address)
            continue;
        struct own_address own = {0};
        inet_ntop(entry->ifa_addr->sa_family, address, own.text, sizeof own.text);
        text_copy(own.interface, sizeof own.interface, entry->ifa_name);
        own.interface[strcspn(own.interface, ":")] = '\0'; /* the label of an alias */
        if (entry->ifa_addr->sa_family == AF_INET6)
            own.drawbacks |= IS_IPV6;
        if (!(entry->ifa_flags & IFF_RUNNING))
            own.drawbacks |= HAS_NO_CARRIER;
        check_oom_status(buffer_append(list, &own, sizeof own));
    }
    freeifaddrs(entries);
    return list->size / sizeof(struct own_address);
}

static bool is_virtual(int any_socket, const char *interface)
{
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};
    struct ifreq request = {.ifr_data = (void *)&info};
    text_copy(request.ifr_name, sizeof request.ifr_name, interface);
    if (ioctl(any_socket, SIOCETHTOOL, &request) < 0)
        return false;
    return text_is_one_of(info.driver, (const char *[]){"bridge", "openvswitch", "dummy", NULL});
}

static bool share_interface_and_family(const struct own_address *a, const struct own_address *b)
{
    return strcmp(a->interface, b->interface) == 0 &&
           (a->drawbacks & IS_IPV6) == (b->drawbacks & IS_IPV6);
}

static void add_interface_drawbacks(struct own_address *own, size_t count)
{
    int any_socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (size_t i = 0; i < count; i++) {
        if (is_virtual(any_socket, own[i].interface))
            own[i].drawbacks |= IS_VIRTUAL;
        if (i > 0 && share_interface_and_family(&own[i], &own[i - 1]))
            own[i].drawbacks |= IS_SECONDARY;
    }
    if (any_socket >= 0)
        close(any_socket);
}

void interfaces_add_addresses(struct contact *contact)
{
    struct buffer list = {0};
    size_t count = list_own_addresses(&list);
    struct own_address *own = (void *)list.data;
    if (count > 1)
        add_interface_drawbacks(own, count);
    for (unsigned drawbacks = 0; drawbacks <= ALL_DRAWBACKS; drawbacks++)
        for (size_t i = 0; i < count && contact_has_room(contact); i++)
            if (own[i].drawbacks == drawbacks)
                text_copy(contact->addresses[contact->address_count++], INET6_ADDRSTRLEN,
                          own[i].text);
    buffer_release(&list);
}

static bool is_among(const char *address, const struct own_address *own, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(address, own[i].text) == 0)
            return true;
    return false;
}

void interfaces_drop_own_addresses(struct contact *contact)
{
    struct buffer list = {0};
    size_t count = list_own_addresses(&list);
    size_t kept = 0;
    for (size_t i = 0; i < contact->address_count; i++)
        if (!is_among(contact->addresses[i], (void *)list.data, count))
            memmove(contact->addresses[kept++], contact->addresses[i], INET6_ADDRSTRLEN);
    contact->address_count = kept;
    buffer_release(&list);
}

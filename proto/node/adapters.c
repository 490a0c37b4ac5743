/* A cluster's own fabric counts double, since a card for storage or management beside it may be
 * just as fast. */
#include "proto/node/adapters.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/map/facts.h"
#include "proto/node/sysfs.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

#define FAST_FRACTION 0.75 /* of the fastest adapter's speed */

enum {
    PCI_CLASS_INFINIBAND = 0x0207,
    PCI_CLASS_FABRIC = 0x0208, /* Omni-Path */
    PCI_VENDOR_CRAY = 0x17db,  /* Slingshot */
    PCI_VENDOR_HPE = 0x1590,
    SLINGSHOT_GBITS = 200,
    MAX_STACKED_INTERFACES = 4,
};

static bool is_slingshot(hwloc_obj_t place)
{
    unsigned vendor = place->attr->pcidev.vendor_id;
    return vendor == PCI_VENDOR_CRAY || vendor == PCI_VENDOR_HPE;
}

static bool is_fabric(hwloc_obj_t place)
{
    unsigned class = place->attr->pcidev.class_id;
    return class == PCI_CLASS_INFINIBAND || class == PCI_CLASS_FABRIC || is_slingshot(place);
}

static void add_adapter(struct adapters *list, const char *name, hwloc_obj_t place, double speed)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0)
            return;
    if (list->count == NODE_MAX_ADAPTERS)
        return;
    struct adapter *adapter = &list->items[list->count++];
    adapter->place = place;
    adapter->speed = place && is_fabric(place) ? 2 * speed : speed;
    text_copy(adapter->name, sizeof adapter->name, name);
}

static int compare_names(const void *left, const void *right)
{
    return strverscmp(((const struct adapter *)left)->name, ((const struct adapter *)right)->name);
}

static void keep_fastest(struct adapters *list)
{
    double fastest = 0;
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        fastest = MAX(fastest, list->items[i].speed);
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].speed >= fastest * FAST_FRACTION)
            list->items[kept++] = list->items[i];
    list->count = kept;
    qsort(list->items, kept, sizeof *list->items, compare_names);
}

/* A bond, a VLAN or a bridge is where the first card below it is. */
static hwloc_obj_t find_card(const struct node *node, const char *interface, int depth)
{
    glob_t lower;
    hwloc_obj_t card = sysfs_pci_device(node->topology, interface, "device");
    if (card || depth == MAX_STACKED_INTERFACES)
        return card;
    sysfs_list(&lower, interface, "/lower_*");
    for (size_t i = 0; i < lower.gl_pathc && !card; i++)
        card = find_card(node, lower.gl_pathv[i], depth + 1);
    globfree(&lower);
    return card;
}

static bool reaches_other_nodes(const struct ifaddrs *entry)
{
    const struct sockaddr_in6 *ipv6 = (const void *)entry->ifa_addr;
    if (!entry->ifa_addr || !(entry->ifa_flags & IFF_RUNNING) || entry->ifa_flags & IFF_LOOPBACK)
        return false;
    return entry->ifa_addr->sa_family == AF_INET ||
           (entry->ifa_addr->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&ipv6->sin6_addr));
}

/* An interface with no card counts only where there is no other, as in a container. */
static void read_interfaces(struct node *node, const char *root)
{
    struct ifaddrs *entries;
    struct buffer text = {0};
    if (getifaddrs(&entries) < 0)
        return;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        if (!reaches_other_nodes(entry))
            continue;
        char *folder = xasprintf("%s/sys/class/net/%s", root, entry->ifa_name);
        hwloc_obj_t card = find_card(node, folder, 0);
        double speed = card ? strtod(sysfs_read(&text, folder, "speed"), NULL) : 0;
        if (card || node->interfaces.count == 0)
            add_adapter(&node->interfaces, entry->ifa_name, card, card ? MAX(speed, 1) : 0);
        free(folder);
    }
    buffer_release(&text);
    freeifaddrs(entries);
}

static void read_rdma_devices(struct node *node, const char *root)
{
    glob_t found;
    struct buffer text = {0};
    sysfs_list(&found, root, "/sys/class/infiniband/*");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        if (strstr(sysfs_read(&text, folder, "ports/1/state"), ": ACTIVE"))
            add_adapter(&node->rdma_devices, text_basename(folder),
                        sysfs_pci_device(node->topology, folder, "device"),
                        strtod(sysfs_read(&text, folder, "ports/1/rate"), NULL));
    }
    globfree(&found);
    buffer_release(&text);

    sysfs_list(&found, root, "/sys/class/cxi/" SLINGSHOT_DEVICE_PREFIX "*");
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_adapter(&node->rdma_devices, text_basename(found.gl_pathv[i]),
                    sysfs_pci_device(node->topology, found.gl_pathv[i], "device"), SLINGSHOT_GBITS);
    globfree(&found);
}

void adapters_from_system(struct node *node, const char *root)
{
    read_interfaces(node, root);
    read_rdma_devices(node, root);
    keep_fastest(&node->interfaces);
    keep_fastest(&node->rdma_devices);
}

static void add_from_file(struct node *node, hwloc_obj_t device, hwloc_obj_t card)
{
    const char *state = hwloc_obj_get_info_by_name(device, "Port1State");
    double speed = MAX(card->attr->pcidev.linkspeed, 0.1);
    if (device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS &&
        (!state || strcmp(state, "4") == 0)) /* which is "active" */
        add_adapter(&node->rdma_devices, device->name, card, speed);
    if (device->attr->osdev.type != HWLOC_OBJ_OSDEV_NETWORK)
        return;
    add_adapter(&node->interfaces, device->name, card, speed);
    /* hwloc doesn't list Slingshot's devices, but each has the number of its interface. */
    if (is_slingshot(card)) {
        char name[NODE_NAME_SIZE];
        snprintf(name, sizeof name, SLINGSHOT_DEVICE_PREFIX "%.16s",
                 device->name + strcspn(device->name, TEXT_DIGITS));
        add_adapter(&node->rdma_devices, name, card, speed);
    }
}

void adapters_from_file(struct node *node)
{
    hwloc_obj_t device = NULL;
    while ((device = hwloc_get_next_osdev(node->topology, device)))
        if (device->name && device->parent->type == HWLOC_OBJ_PCI_DEVICE)
            add_from_file(node, device, device->parent);
    keep_fastest(&node->interfaces);
    keep_fastest(&node->rdma_devices);
}

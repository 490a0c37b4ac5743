/* Whether a host is the one that we run on. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <unistd.h>

#include "proto/hosts/hosts.h"

static bool is_own_address(struct in_addr address)
{
    if (ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET)
        return true;
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return false;
    bool found = false;
    for (const struct ifaddrs *each = all; each && !found; each = each->ifa_next)
        found = each->ifa_addr && each->ifa_addr->sa_family == AF_INET &&
                ((const struct sockaddr_in *)each->ifa_addr)->sin_addr.s_addr == address.s_addr;
    freeifaddrs(all);
    return found;
}

bool hosts_is_this_machine(const char *name)
{
    struct in_addr address;
    if (inet_pton(AF_INET, name, &address) == 1)
        return is_own_address(address);
    char own[HOSTS_MAX_NAME_LENGTH + 1] = "";
    gethostname(own, sizeof own - 1);
    return hosts_name_is_valid(name) && (hosts_match(name, "localhost") || hosts_match(name, own));
}

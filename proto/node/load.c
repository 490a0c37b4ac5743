/* hwloc is loaded without its slow parts, since the node's ranks wait for it. */
#include "proto/node/load.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/map/facts.h"
#include "proto/node/adapters.h"
#include "proto/node/gpu_discovery.h"
#include "proto/util/program.h"

static void leave_out_slow_parts(hwloc_topology_t topology, bool with_devices)
{
#if HWLOC_API_VERSION >= 0x20100
    /* The x86 component would run on every CPU in turn, to learn what Linux has already said. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
#endif
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (with_devices)
        hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
}

static int load_topology(struct node *node, const char *file, bool with_devices,
                         struct error *error)
{
    if (*file && access(file, R_OK) < 0)
        return error_set(error, "can't read %.300s, which " TOPOLOGY_VARIABLE " names: %m", file);
    leave_out_slow_parts(node->topology, with_devices);
    hwloc_topology_set_flags(node->topology, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM);
    /* On a live node the drivers name the devices, and reading every disk's details takes long. */
    if (!*file)
        hwloc_topology_set_type_filter(node->topology, HWLOC_OBJ_OS_DEVICE,
                                       HWLOC_TYPE_FILTER_KEEP_NONE);
    bool is_set_up = !*file || hwloc_topology_set_xml(node->topology, file) == 0;
    if (is_set_up && hwloc_topology_load(node->topology) == 0)
        return 0;
    if (!*file)
        return error_set(error, "hwloc can't find the node's CPUs");
    error_set(error, "%.300s, which " TOPOLOGY_VARIABLE " names, is no topology of hwloc 1 or 2",
              file);
    return error_set_hint(error, "write one with lstopo FILE.xml");
}

struct node *node_load(const char *file, bool with_devices, struct error *error)
{
    /* The plugins load OpenCL, X and libxml2, which takes longer than a whole launch. */
    setenv("HWLOC_PLUGINS_PATH", "", 0);
    struct node *node = xcalloc(1, sizeof *node);
    check_oom_status(hwloc_topology_init(&node->topology));
    if (load_topology(node, file, with_devices, error) < 0) {
        node_destroy(node);
        return NULL;
    }
    if (!with_devices)
        return node;
    if (*file) {
        gpu_discovery_from_file(node, "");
        adapters_from_file(node);
    } else {
        gpu_discovery_from_drivers(node, "");
        adapters_from_system(node, "");
    }
    return node;
}

void node_destroy(struct node *node)
{
    if (node)
        hwloc_topology_destroy(node->topology);
    free(node);
}

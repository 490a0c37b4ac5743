/* hwloc is loaded without its slow parts, since the node's ranks wait for it. */
#include "proto/node/load.h"

#include <stdlib.h>

#include "proto/map/facts.h"
#include "proto/node/adapters.h"
#include "proto/node/gpu_discovery.h"
#include "proto/util/program.h"
#include "proto/util/textfile.h"

enum {
    MAX_FILE_BYTES = 16 << 20
};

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

static int load_system(struct node *node, struct error *error)
{
    /* On a live node the drivers name the devices, and reading every disk's details takes long. */
    hwloc_topology_set_type_filter(node->topology, HWLOC_OBJ_OS_DEVICE,
                                   HWLOC_TYPE_FILTER_KEEP_NONE);
    if (hwloc_topology_load(node->topology) < 0)
        return error_set(error, "hwloc can't find the node's CPUs");
    return 0;
}

/* hwloc's own parser takes no line end but LF. */
static int load_file(struct node *node, const char *file, struct error *error)
{
    struct buffer bytes = {.cap = MAX_FILE_BYTES};
    struct buffer text = {0};
    int result = -1;
    if (textfile_load(file, &bytes, error) < 0 ||
        textfile_decode(file, bytes.data, bytes.size, &text, error) < 0) {
        error_prefix(error, TOPOLOGY_VARIABLE " is of no use: ");
        goto out;
    }
    if (hwloc_topology_set_xmlbuffer(node->topology, xbuffer_text(&text), (int)text.size + 1) < 0 ||
        hwloc_topology_load(node->topology) < 0) {
        error_set(error,
                  "%.300s, which " TOPOLOGY_VARIABLE " names, is no topology of hwloc 1 or 2",
                  file);
        error_set_hint(error, "write one with lstopo FILE.xml");
        goto out;
    }
    result = 0;
out:
    buffer_release(&text);
    buffer_release(&bytes);
    return result;
}

struct node *node_load(const char *file, bool with_devices, struct error *error)
{
    /* The plugins load OpenCL, X and libxml2, which takes longer than a whole launch. */
    setenv("HWLOC_PLUGINS_PATH", "", 0);
    struct node *node = xcalloc(1, sizeof *node);
    check_oom_status(hwloc_topology_init(&node->topology));
    leave_out_slow_parts(node->topology, with_devices);
    hwloc_topology_set_flags(node->topology, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM);
    if ((*file ? load_file(node, file, error) : load_system(node, error)) < 0) {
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

/* Each runtime counts only the GPUs whose device files it can open, in this order:
 *
 * - CUDA, with CUDA_DEVICE_ORDER=PCI_BUS_ID: by PCI address, which needn't be that of the files.
 * - ROCm: as the nodes of its kernel driver, KFD, are numbered.
 * - Level Zero, with ZE_ENABLE_PCI_ID_DEVICE_ORDER=1: by PCI address. */
#include "proto/node/gpu_discovery.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/node/sysfs.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

#define RENDER_NODES "/sys/class/drm/renderD*"

enum {
    PCI_BASE_DISPLAY = 0x03,
    PCI_BASE_ACCELERATOR = 0x12,
    PCI_CLASS_DISPLAY_OTHER = 0x0380, /* as GPUs for data centres have */
};

static const unsigned short pci_vendors[GPU_VENDOR_COUNT] = {
    [GPU_NVIDIA] = 0x10de, [GPU_AMD] = 0x1002, [GPU_INTEL] = 0x8086};

/* Returns NULL if there is no room. */
static struct gpu *add_gpu(struct node *node, hwloc_obj_t place, const char *device_file)
{
    if (node->gpu_count == NODE_MAX_GPUS)
        return NULL;
    struct gpu *gpu = &node->gpus[node->gpu_count++];
    *gpu = (struct gpu){.place = place, .tiles = 1};
    text_copy(gpu->device_file, sizeof gpu->device_file, device_file);
    return gpu;
}

static bool is_gpu_of(hwloc_obj_t device, enum gpu_vendor vendor)
{
    if (!device || device->attr->pcidev.vendor_id != pci_vendors[vendor])
        return false;
    unsigned base_class = device->attr->pcidev.class_id >> 8;
    return base_class == PCI_BASE_DISPLAY ||
           (base_class == PCI_BASE_ACCELERATOR && vendor == GPU_AMD);
}

static uint64_t pci_address(const struct gpu *gpu)
{
    const struct hwloc_pcidev_attr_s *pci = &gpu->place->attr->pcidev;
    return (uint64_t)pci->domain << 24 | (uint64_t)pci->bus << 16 | (uint64_t)pci->dev << 8 |
           pci->func;
}

static int compare_addresses(const void *left, const void *right)
{
    return (pci_address(left) > pci_address(right)) - (pci_address(left) < pci_address(right));
}

static void read_nvidia_gpu(struct node *node, const char *root, const char *folder)
{
    struct buffer text = {0};
    const char *information = sysfs_read(&text, folder, "information");
    const char *uuid = sysfs_value(information, "GPU UUID:");
    long minor = strtol(sysfs_value(information, "Device Minor:"), NULL, 10);
    char file[NODE_NAME_SIZE] = "";
    /* Where nothing has used a GPU since the boot, CUDA itself has the files made. */
    if (sysfs_count(root, "/dev/nvidiactl"))
        snprintf(file, sizeof file, "nvidia%ld", minor);
    struct gpu *gpu = NULL;
    if (!text_after(sysfs_value(information, "GPU Excluded:"), "Yes"))
        gpu = add_gpu(node, sysfs_pci_device(node->topology, folder, "."), file);
    if (gpu) {
        char *instances = xasprintf("/proc/driver/nvidia/capabilities/gpu%ld/mig/gi*", minor);
        gpu->is_partitioned = sysfs_count(root, instances) > 0;
        free(instances);
        snprintf(gpu->uuid, sizeof gpu->uuid, "%.*s", (int)strcspn(uuid, "\n"), uuid);
    }
    buffer_release(&text);
}

static int compare_texts(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static void read_nvidia(struct node *node, const char *root)
{
    glob_t found;
    sysfs_list(&found, root, "/proc/driver/nvidia/gpus/*");
    /* The folders are named by PCI address, in hex of a fixed width. */
    if (found.gl_pathc)
        qsort(found.gl_pathv, found.gl_pathc, sizeof(char *), compare_texts);
    for (size_t i = 0; i < found.gl_pathc; i++)
        read_nvidia_gpu(node, root, found.gl_pathv[i]);
    bool is_listed = found.gl_pathc > 0;
    globfree(&found);
    if (is_listed)
        return;

    /* A sandbox may show only the device files. */
    sysfs_list(&found, root, "/dev/nvidia[0-9]*");
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_gpu(node, NULL, text_basename(found.gl_pathv[i]));
    globfree(&found);
}

static unsigned long long kfd_property(const char *properties, const char *key)
{
    return strtoull(sysfs_value(properties, key), NULL, 10);
}

static void add_kfd_gpu(struct node *node, const char *properties)
{
    char file[NODE_NAME_SIZE];
    unsigned location = (unsigned)kfd_property(properties, "location_id ");
    snprintf(file, sizeof file, "renderD%llu", kfd_property(properties, "drm_render_minor "));
    /* The partitions of one GPU have their number in place of the PCI function. */
    hwloc_obj_t place =
        hwloc_get_pcidev_by_busid(node->topology, (unsigned)kfd_property(properties, "domain "),
                                  location >> 8, location >> 3 & 0x1f, 0);
    struct gpu *gpu = add_gpu(node, place, file);
    if (gpu)
        snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%016llx",
                 kfd_property(properties, "unique_id "));
}

static bool has_device_file(const struct node *node, const char *file)
{
    for (size_t i = 0; i < node->gpu_count; i++)
        if (strcmp(node->gpus[i].device_file, file) == 0)
            return true;
    return false;
}

/* Level Zero counts each tile as a GPU. The driver xe has a folder for each. i915 has one for each
 * "GT", which is a tile on a GPU for data centres and may be a video engine on others. */
static uint32_t count_intel_tiles(const char *render_node, hwloc_obj_t device)
{
    size_t tiles = sysfs_count(render_node, "/device/tile[0-9]");
    if (tiles == 0 && device->attr->pcidev.class_id == PCI_CLASS_DISPLAY_OTHER)
        tiles = sysfs_count(render_node, "/device/drm/card*/gt/gt[0-9]");
    return (uint32_t)MAX(tiles, 1);
}

/* Adds those of the vendor's GPUs that aren't listed yet. */
static void add_render_nodes(struct node *node, const char *root)
{
    glob_t found;
    sysfs_list(&found, root, RENDER_NODES);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        hwloc_obj_t device = sysfs_pci_device(node->topology, folder, "device");
        if (!is_gpu_of(device, node->vendor) || has_device_file(node, text_basename(folder)))
            continue;
        struct gpu *gpu = add_gpu(node, device, text_basename(folder));
        if (gpu && node->vendor == GPU_INTEL)
            gpu->tiles = count_intel_tiles(folder, device);
    }
    globfree(&found);
}

static void read_amd(struct node *node, const char *root)
{
    glob_t found;
    struct buffer text = {0};
    bool some_are_withheld = false;
    sysfs_list(&found, root, "/sys/class/kfd/kfd/topology/nodes/*");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *properties = sysfs_read(&text, found.gl_pathv[i], "properties");
        some_are_withheld |= !*properties;
        if (kfd_property(properties, "simd_count ") > 0)
            add_kfd_gpu(node, properties);
    }
    buffer_release(&text);
    globfree(&found);
    /* KFD hides the GPUs outside our device cgroup, which may be those of the other ranks. */
    if (some_are_withheld)
        add_render_nodes(node, root);
}

/* One that is built into the processor is on bus 0, and Level Zero counts it last. It is left out
 * where there are others. */
static void sort_intel_gpus(struct node *node)
{
    qsort(node->gpus, node->gpu_count, sizeof *node->gpus, compare_addresses);
    if (node->gpu_count > 1 && pci_address(&node->gpus[0]) >> 16 == 0 &&
        pci_address(&node->gpus[1]) >> 16 != 0)
        memmove(node->gpus, node->gpus + 1, --node->gpu_count * sizeof *node->gpus);
}

static void read_intel(struct node *node, const char *root)
{
    add_render_nodes(node, root);
    sort_intel_gpus(node);
}

void gpu_discovery_from_drivers(struct node *node, const char *root)
{
    static void (*const readers[GPU_VENDOR_COUNT])(struct node *, const char *) = {
        [GPU_NVIDIA] = read_nvidia, [GPU_AMD] = read_amd, [GPU_INTEL] = read_intel};
    node->gpu_count = 0;
    for (enum gpu_vendor vendor = 0; vendor < GPU_VENDOR_COUNT && !node->gpu_count; vendor++) {
        node->vendor = vendor;
        readers[vendor](node, root);
    }
}

/* The number that ends the name of the GPU's first child with this prefix, or -1. */
static long number_of_child(const struct gpu *gpu, const char *prefix)
{
    for (hwloc_obj_t child = gpu->place->io_first_child; child; child = child->next_sibling) {
        if (!child->name || !text_after(child->name, prefix))
            continue;
        const char *digits = strchr(child->name, '\0');
        while (digits > child->name && strchr(TEXT_DIGITS, digits[-1]))
            digits--;
        return strtol(digits, NULL, 10);
    }
    return -1;
}

/* A file doesn't have KFD's numbers. These are what comes nearest, the best first. */
static int compare_amd_gpus(const void *left, const void *right)
{
    static const char *const prefixes[] = {"opencl", "rsmi", "renderD"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        long first = number_of_child(left, prefixes[i]);
        long second = number_of_child(right, prefixes[i]);
        if (first != second)
            return first < second ? -1 : 1;
    }
    return compare_addresses(left, right);
}

static void describe_from_children(struct gpu *gpu)
{
    for (hwloc_obj_t child = gpu->place->io_first_child; child; child = child->next_sibling) {
        const char *nvidia = hwloc_obj_get_info_by_name(child, "NVIDIAUUID");
        const char *amd = hwloc_obj_get_info_by_name(child, "AMDUUID");
        if (nvidia)
            text_copy(gpu->uuid, sizeof gpu->uuid, nvidia);
        if (amd)
            snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%.32s", amd);
        if (child->name && text_after(child->name, "ze"))
            gpu->tiles = MAX(child->io_arity, 1);
    }
}

static void read_topology(struct node *node)
{
    hwloc_obj_t device = NULL;
    while ((device = hwloc_get_next_pcidev(node->topology, device))) {
        struct gpu *gpu = is_gpu_of(device, node->vendor) ? add_gpu(node, device, "") : NULL;
        if (gpu)
            describe_from_children(gpu);
    }
    if (node->vendor == GPU_INTEL)
        sort_intel_gpus(node);
    else
        qsort(node->gpus, node->gpu_count, sizeof *node->gpus,
              node->vendor == GPU_AMD ? compare_amd_gpus : compare_addresses);
}

void gpu_discovery_from_file(struct node *node, const char *root)
{
    gpu_discovery_from_drivers(node, root);
    bool is_this_node = node->gpu_count > 0;
    for (size_t i = 0; i < node->gpu_count; i++)
        is_this_node &= is_gpu_of(node->gpus[i].place, node->vendor);
    if (is_this_node)
        return;
    node->gpu_count = 0;
    for (enum gpu_vendor vendor = 0; vendor < GPU_VENDOR_COUNT && !node->gpu_count; vendor++) {
        node->vendor = vendor;
        read_topology(node);
    }
}

/* A node's hardware: its CPUs, GPUs and network adapters, and what is near what. This folder links
 * hwloc, so only rankenv-place and rankenv-step use it. It exits when memory runs out. */
#pragma once

#include <hwloc.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    NODE_MAX_GPUS = 256,
    NODE_MAX_ADAPTERS = 64,
    NODE_NAME_SIZE = 64,
};

enum gpu_vendor {
    GPU_NVIDIA,
    GPU_AMD,
    GPU_INTEL,
    GPU_VENDOR_COUNT
};

/* Here and below, `place` is a PCI device of the topology, or NULL if that is unknown. */
struct gpu {
    hwloc_obj_t place;
    char uuid[NODE_NAME_SIZE];        /* as a list of GPUs spells it; may be empty */
    char device_file[NODE_NAME_SIZE]; /* its name in /dev or /dev/dri; empty if all may use it */
    uint32_t tiles;                   /* at least 1 */
    bool is_partitioned;              /* into MIG instances */
};

struct adapter {
    hwloc_obj_t place;
    char name[NODE_NAME_SIZE];
    double speed; /* only for comparing those of one list */
};

struct adapters {
    size_t count;
    struct adapter items[NODE_MAX_ADAPTERS];
};

struct node {
    hwloc_topology_t topology; /* also has the CPUs that our cgroup withholds */
    /* The GPUs of one vendor, in the order in which its runtime numbers them. */
    enum gpu_vendor vendor;
    size_t gpu_count;
    struct gpu gpus[NODE_MAX_GPUS];
    /* Only the fastest of each kind. */
    struct adapters interfaces;
    struct adapters rdma_devices;
};

/* The core after `core`, or the first for NULL. Where hwloc knows no cores, threads stand in. */
hwloc_obj_t node_next_core(const struct node *node, hwloc_obj_t core);
/* The CPUs that a device hangs on: all of them if `place` is NULL. */
hwloc_const_bitmap_t node_cpus_near(const struct node *node, hwloc_obj_t place);
/* 0 if the device hangs on one of these CPUs, 1 if it is on the same socket as one, and else 2. */
uint8_t node_distance(const struct node *node, hwloc_const_bitmap_t cpus, hwloc_obj_t place);

/* What the drivers' files say of a node, with a folder of such files in place of /sys, /proc and
 * /dev. They are laid out as the drivers' documentation describes them. */
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/node/adapters.h"
#include "proto/node/gpu_discovery.h"
#include "proto/node/load.h"
#include "proto/node/shares.h"
#include "proto/util/program.h"
#include "tests/unit/map_testing.h"

#define SETS(cpus, domains)                                                                        \
    " cpuset=\"" cpus "\" complete_cpuset=\"" cpus "\" nodeset=\"" domains                         \
    "\" complete_nodeset=\"" domains "\""
#define CARD(bus, type)                                                                            \
    "<object type=\"PCIDev\" pci_busid=\"0000:" bus ":00.0\" pci_type=\"" type                     \
    " [0000:0000] 00\"/>\n"

static struct {
    char root[64];
    struct node *node;
    struct arena arena;
} fixture;

__attribute__((format(printf, 2, 3))) static void put(const char *name, const char *format, ...)
{
    char *path = xasprintf("%s/%s", fixture.root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    va_list args;
    va_start(args, format);
    vfprintf(file, format, args);
    va_end(args);
    fclose(file);
    free(path);
}

static void link_to_card(const char *folder, const char *bus)
{
    char name[128];
    snprintf(name, sizeof name, "%s/uevent", folder);
    put(name, "\n");
    snprintf(name, sizeof name, "sys/devices/0000:%s:00.0/uevent", bus);
    put(name, "\n");
    char *card = xasprintf("%s/sys/devices/0000:%s:00.0", fixture.root, bus);
    char *link = xasprintf("%s/%s/device", fixture.root, folder);
    assert_int_equal(symlink(card, link), 0);
    free(link);
    free(card);
}

/* Two sockets of one CPU. GPUs are on the buses 10 and 20, and adapters on 11 and 21. */
static void load_node(const char *gpu_type)
{
    static const char socket[] = "<object type=\"Package\" os_index=\"%1$d\"" SETS(
        "%2$#x", "%2$#x") ">\n"
                          "<object type=\"NUMANode\" os_index=\"%1$d\"" SETS(
                              "%2$#x", "%2$#x") "/>\n"
                                                "<object type=\"PU\" os_index=\"%1$d\"" SETS(
                                                    "%2$#x", "%2$#x") "/>\n" CARD("%2$d0", "%3$s")
                                                    CARD("%2$d1", "0207 [15b3:0001]") "</object>\n";
    struct error error;
    char *first = xasprintf(socket, 0, 1, gpu_type);
    char *second = xasprintf(socket, 1, 2, gpu_type);
    char *path = xasprintf("%s/node.xml", fixture.root);
    put("node.xml",
        "<topology version=\"2.0\">\n<object type=\"Machine\" os_index=\"0\"" SETS(
            "0x3", "0x3") ">\n%s%s</object>\n</topology>\n",
        first, second);
    fixture.node = node_load(path, true, &error);
    assert_non_null(fixture.node);
    free(path);
    free(second);
    free(first);
}

static int make_root(void **state)
{
    text_copy(fixture.root, sizeof fixture.root, "/tmp/rankenv-drivers-XXXXXX");
    return mkdtemp(fixture.root) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static int remove_root(void **state)
{
    node_destroy(fixture.node);
    arena_release(&fixture.arena);
    return nftw(fixture.root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* For two ranks, each on one socket: the values of a fact, or why there are none. */
static const char *share(enum hardware_fact fact, char *first_files, char *second_files,
                         char *variable)
{
    static char text[512];
    Place__Rank ranks[2] = {PLACE__RANK__INIT, PLACE__RANK__INIT};
    struct share shares[2];
    const char *results[2];
    for (size_t i = 0; i < 2; i++) {
        ranks[i].cpus = i ? "1" : "0";
        ranks[i].device_files = i ? second_files : first_files;
        ranks[i].wants_gpus = true;
        ranks[i].variables = &variable;
        ranks[i].n_variables = variable != NULL;
    }
    shares_assign(fixture.node, ranks, 2, shares, &fixture.arena);
    for (size_t i = 0; i < 2; i++)
        results[i] = shares[i].facts.values[fact] ? shares[i].facts.values[fact]
                                                  : shares[i].facts.reasons[fact];
    snprintf(text, sizeof text, "%s;%s", results[0], results[1]);
    return text;
}

/* The device files are numbered against the order of the buses. */
static void load_nvidia(void)
{
    static const char information[] = "Model: \t\t X\nGPU UUID: \t GPU-%s\nDevice Minor: \t %d\n";
    load_node("0302 [10de:0001]");
    put("dev/nvidiactl", "\n");
    put("proc/driver/nvidia/gpus/0000:10:00.0/information", information, "aaaa-1", 1);
    put("proc/driver/nvidia/gpus/0000:20:00.0/information", information, "bbbb-2", 0);
    gpu_discovery_from_drivers(fixture.node, fixture.root);
}

static void cuda_counts_by_bus_among_the_files_that_a_rank_may_open(void **state)
{
    char *both = " nvidia0  nvidia1 ";
    load_nvidia();
    assert_string_equal(share(HARDWARE_GPUS, both, both, NULL), "0;1");
    assert_string_equal(share(HARDWARE_GPUS, both, both, "CUDA_VISIBLE_DEVICES=GPU-bb,GPU-aa"),
                        "GPU-aa;GPU-bb");
    assert_contains(share(HARDWARE_GPUS, both, both, "CUDA_VISIBLE_DEVICES=GPU-cc"),
                    "another node's list");
    assert_contains(share(HARDWARE_GPUS, "", "", NULL), "may open none");

    /* A device cgroup for each task: both call their GPU 0, and it is on the other's socket. */
    char *list = "CUDA_VISIBLE_DEVICES=0";
    assert_string_equal(share(HARDWARE_GPUS, " nvidia0 ", " nvidia1 ", list), "0;0");
    link_to_card("sys/class/infiniband/mlx5_0", "11");
    link_to_card("sys/class/infiniband/mlx5_1", "21");
    put("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    put("sys/class/infiniband/mlx5_1/ports/1/state", "4: ACTIVE\n");
    adapters_from_system(fixture.node, fixture.root);
    assert_string_equal(share(HARDWARE_HCA, " nvidia0 ", " nvidia1 ", list), "mlx5_1;mlx5_0");
}

static void a_gpu_that_mig_has_split_needs_its_instances_listed(void **state)
{
    char *both = " nvidia0  nvidia1 ";
    put("proc/driver/nvidia/capabilities/gpu0/mig/gi1/access", "\n");
    load_nvidia();
    assert_contains(share(HARDWARE_GPUS, both, both, NULL), "GPU 1 is split by MIG");
    assert_string_equal(share(HARDWARE_GPUS, both, both, "CUDA_VISIBLE_DEVICES=MIG-x,MIG-y"),
                        "MIG-x;MIG-y");
}

static void rocm_counts_as_its_kernel_driver_does(void **state)
{
    static const char properties[] =
        "simd_count %d\nlocation_id %d\ndomain 0\ndrm_render_minor %d\n";
    char *both = " renderD128  renderD129 ";
    load_node("1200 [1002:0001]");
    put("sys/class/kfd/kfd/topology/nodes/0/properties", properties, 0, 0, 0);
    put("sys/class/kfd/kfd/topology/nodes/9/properties", properties, 4, 0x2000, 129);
    put("sys/class/kfd/kfd/topology/nodes/10/properties", properties, 4, 0x1000, 128);
    gpu_discovery_from_drivers(fixture.node, fixture.root);
    assert_string_equal(share(HARDWARE_GPU_VENDOR, both, both, NULL), "amd;amd");
    assert_string_equal(share(HARDWARE_GPUS, both, both, NULL), "1;0");
}

static void level_zero_counts_tiles_unless_told_otherwise(void **state)
{
    char *both = " renderD128  renderD129 ";
    load_node("0380 [8086:0001]");
    link_to_card("sys/class/drm/renderD128", "10");
    link_to_card("sys/class/drm/renderD129", "20");
    for (int i = 0; i < 4; i++) {
        char name[64];
        snprintf(name, sizeof name, "sys/devices/0000:%d0:00.0/tile%d/uevent", 1 + i / 2, i % 2);
        put(name, "\n");
    }
    gpu_discovery_from_drivers(fixture.node, fixture.root);
    assert_string_equal(share(HARDWARE_GPUS, both, both, NULL), "0,1;2,3");
    assert_string_equal(share(HARDWARE_GPUS, both, both, "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"),
                        "0;1");
}

static void a_port_that_is_down_or_slow_is_passed_over(void **state)
{
    load_node("0302 [10de:0001]");
    link_to_card("sys/class/infiniband/mlx5_0", "11");
    link_to_card("sys/class/infiniband/mlx5_1", "21");
    put("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
    put("sys/class/infiniband/mlx5_1/ports/1/state", "4: ACTIVE\n");
    adapters_from_system(fixture.node, fixture.root);
    assert_string_equal(share(HARDWARE_HCA, "", "", NULL), "mlx5_1;mlx5_1");

    put("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    put("sys/class/infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)\n");
    put("sys/class/infiniband/mlx5_1/ports/1/rate", "25 Gb/sec (1X EDR)\n");
    fixture.node->rdma_devices.count = 0;
    adapters_from_system(fixture.node, fixture.root);
    assert_string_equal(share(HARDWARE_HCA, "", "", NULL), "mlx5_0;mlx5_0");
}

#define WITH_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ROOT(cuda_counts_by_bus_among_the_files_that_a_rank_may_open),
        WITH_ROOT(a_gpu_that_mig_has_split_needs_its_instances_listed),
        WITH_ROOT(rocm_counts_as_its_kernel_driver_does),
        WITH_ROOT(level_zero_counts_tiles_unless_told_otherwise),
        WITH_ROOT(a_port_that_is_down_or_slow_is_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

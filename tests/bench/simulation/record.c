/* bench_record FILE [NODES [RANKS_PER_NODE]]: writes the record of a job that is too large to run,
 * by default 16,384 nodes of 64 ranks. The nodes' and the recorder's own code does the work.
 *
 * Each rank has 200 variables, which vary as they do under srun --mpi=pmix, and its own CPUs. It
 * reports alone, in a shuffled order, which is the worst case. One node has two odd variables. */
/* Also compile: client/cli/record/writer.c client/cli/report.c */
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/record/writer.h"
#include "proto/record/capture.h"
#include "proto/record/reduce.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    VARIABLES = 200,
    ODD_NODE = 17,
    SHUFFLE_STEP = 7919, /* a prime, so that it reaches every rank of a node */
};

struct rank_model {
    Wire__Variable variables[VARIABLES + 1];
    Wire__Variable *pointers[VARIABLES + 1];
    size_t count;
    struct arena arena;
};

static void add(struct rank_model *model, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static void add(struct rank_model *model, const char *name, const char *format, ...)
{
    char value[PATH_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(value, sizeof value, format, args);
    va_end(args);
    Wire__Variable *variable = &model->variables[model->count++];
    wire__variable__init(variable);
    variable->name = check_oom(arena_strdup(&model->arena, name));
    variable->value = check_oom(arena_strdup(&model->arena, value));
}

static void add_node_variables(struct rank_model *model, int node, int per_node)
{
    static const char *const hosts[] = {"HOSTNAME", "SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR",
                                        "PMIX_HOSTNAME", "RANKENV_HOST"};
    static const char *const servers[] = {"PMIX_SERVER_URI2", "PMIX_SERVER_URI21",
                                          "PMIX_SERVER_URI3", "PMIX_SERVER_URI4"};
    struct buffer tasks = {0};
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        add(model, hosts[i], "n%d", node);
    for (size_t i = 0; i < COUNT_OF(servers); i++)
        add(model, servers[i], "pmix-server.%d;tcp4://127.0.0.1:%d", 100000 + node * 13,
            32768 + node);
    for (int i = 0; i < per_node; i++)
        buffer_format(&tasks, "%s%d", i ? "," : "", node * per_node + i);
    add(model, "SLURM_GTIDS", "%s", buffer_text(&tasks));
    add(model, "SLURM_NODEID", "%d", node);
    add(model, "NCCL_SOCKET_IFNAME", "%s", node == ODD_NODE ? "eth9" : "ib0");
    add(model, "LD_LIBRARY_PATH", "%s/opt/nccl", node == ODD_NODE ? "/opt/old-cuda:" : "");
    buffer_release(&tasks);
}

static void add_rank_variables(struct rank_model *model, int rank, int local)
{
    static const char *const ranks[] = {"SLURM_PROCID", "PMIX_RANK", "RANKENV_RANK", "RANK"};
    static const char *const locals[] = {"SLURM_LOCALID", "RANKENV_LOCAL_RANK", "LOCAL_RANK"};
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        add(model, ranks[i], "%d", rank);
    for (size_t i = 0; i < COUNT_OF(locals); i++)
        add(model, locals[i], "%d", local);
    add(model, "SLURM_TASK_PID", "%d", 100000 + rank * 2 + rank % 3 / 2);
    add(model, "CUDA_VISIBLE_DEVICES", "%d", local % 4);
    add(model, PROPERTY_CPUS, "%d-%d", 2 * local, 2 * local + 1);
}

/* Reducing reorders the pointers, so they are made anew. */
static Wire__Snapshot snapshot_of(struct rank_model *model)
{
    Wire__Snapshot snapshot = WIRE__SNAPSHOT__INIT;
    for (size_t i = 0; i < model->count; i++)
        model->pointers[i] = &model->variables[i];
    snapshot.variables = model->pointers;
    snapshot.n_variables = model->count;
    return snapshot;
}

/* Returns the bytes that the node sends. */
static size_t run_node(struct record_writer *writer, const Wire__Recording *recording,
                       const struct rank_model *head, Wire__Launch *launch, int node, int per_node)
{
    static struct rank_model model;
    struct reducer reducer = {0};
    struct error error;
    size_t bytes = 0;
    model = *head;
    model.arena = (struct arena){0};
    add_node_variables(&model, node, per_node);
    size_t shared_count = model.count;
    for (int i = 0; i < per_node; i++) {
        int local = (node + i * SHUFFLE_STEP) % per_node;
        model.count = shared_count;
        add_rank_variables(&model, node * per_node + local, local);
        Wire__Snapshot snapshot = snapshot_of(&model);
        snapshot.host = model.variables[head->count].value;
        snapshot.rank = node * per_node + local;
        if (reduce_snapshot(&reducer, recording, &snapshot, &model.arena, &error) < 0)
            exit(log_error("%s", error.text));
        bytes += wire__snapshot__get_packed_size(&snapshot);
        record_writer_add(writer, &(Wire__Report){.launch = launch,
                                                  .version = 1,
                                                  .snapshots = &(Wire__Snapshot *){&snapshot},
                                                  .n_snapshots = 1});
    }
    reducer_release(&reducer);
    arena_release(&model.arena);
    return bytes;
}

int main(int argc, char **argv)
{
    static struct rank_model head;
    static struct rank_model varying;
    int nodes = (int)text_number(argc > 2 ? argv[2] : "16384", 1 << 16);
    int per_node = (int)text_number(argc > 3 ? argv[3] : "64", 1 << 8);
    FILE *file = argc > 1 && nodes > 0 && per_node > 0 ? fopen(argv[1], "we") : NULL;
    if (!file)
        return log_error("usage: bench_record FILE [NODES [RANKS_PER_NODE]]");

    add_node_variables(&varying, 0, 1);
    add_rank_variables(&varying, 0, 0);
    for (size_t i = varying.count; i <= VARIABLES; i++) {
        char name[sizeof "VARIABLE_200"];
        snprintf(name, sizeof name, "VARIABLE_%d", (int)i);
        add(&head, name, "/some/value/%020zu", i);
    }
    struct record_writer writer;
    Wire__Recording recording = WIRE__RECORDING__INIT;
    Wire__Snapshot expected = snapshot_of(&head);
    Wire__Launch launch = {.id = "1.0", .launcher = "srun", .size = (uint32_t)(nodes * per_node)};
    size_t sent = 0;
    record_writer_init(&writer, "0", &expected, &recording);
    for (int node = 0; node < nodes; node++) {
        sent += run_node(&writer, &recording, &head, &launch, node, per_node);
        fputs(buffer_text(&writer.out), file);
        buffer_truncate(&writer.out, 0);
    }
    printf("%u ranks: the record has %.1f MB, and the nodes send %zu bytes for each rank\n",
           launch.size, (double)ftell(file) / 1e6, sent / launch.size);
    record_writer_release(&writer);
    return fclose(file) == 0 ? 0 : log_error("can't write %s: %m", argv[1]);
}

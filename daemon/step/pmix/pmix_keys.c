/* Another job's ranks have a server of their own even on this node. So they are described as if
 * they were all elsewhere, and MPI libraries reach them by the network.
 *
 * Process sets are given only by queries. Open MPI 5.0 would read PMIX_PSET_NAME here, but it takes
 * the name's length for the member's place in the group, and writes out of bounds. */
#include "daemon/step/pmix/pmix_keys.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/wire/local.h"

#define KEY_MAP_ID "rankenv.map.id"
#define KEY_MAP_VERSION "rankenv.map.version"

enum {
    /* A rank's keys take 3 KB here and as much in libpmix. In a larger job, only this node's ranks
     * get them; MPI libraries need no more of the others than their host. */
    MAX_RANKS_DESCRIBED = 512
};

struct description {
    struct buffer *list;
    const Step__Job *spec;
    const struct layout *layout;
    const struct job *job; /* NULL for another job than the server's own */
};

/* Where a rank of any node stands in the job. */
struct rank_position {
    uint32_t rank;
    uint32_t app;
    uint32_t app_rank;
    uint16_t local_rank;
};

static void add_rank(struct buffer *list, const char *key, pmix_rank_t rank)
{
    pmix_info_add(list, key, &rank, PMIX_PROC_RANK);
}

/* Releases `text`. */
static void add_buffer(struct buffer *list, const char *key, struct buffer *text)
{
    pmix_info_add_string(list, key, xbuffer_text(text));
    buffer_release(text);
}

/* Takes the memory of `inner`. */
static void add_list(struct buffer *list, const char *key, const struct buffer *inner)
{
    pmix_info_add_array(list, key, PMIX_INFO, inner->data, pmix_info_array(inner).size);
}

static bool is_own_node(const struct description *described, uint32_t node)
{
    return described->job && node == described->job->node;
}

/* The hosts, as "a,b". The server finds its own node by name, whatever the user called it, so no
 * other node may have that name. */
static void add_node_map(const struct description *described)
{
    char own_name[HOST_SIZE];
    local_host(own_name);
    struct buffer hosts = {0};
    for (uint32_t node = 0; node < described->layout->nodes; node++) {
        const char *name = described->spec->hosts[node];
        if (node > 0)
            buffer_add_char(&hosts, ',');
        if (is_own_node(described, node))
            buffer_add_text(&hosts, own_name);
        else if (strcmp(name, own_name) == 0)
            buffer_format(&hosts, "%s-again", name);
        else
            buffer_add_text(&hosts, name);
    }
    add_buffer(described->list, PMIX_NODE_MAP, &hosts);
}

/* This node's ranks as "0,1", the hosts, and each node's ranks as "0,1;2,3". */
static void add_layout(const struct description *described)
{
    const struct layout *layout = described->layout;
    struct buffer *node_ranks = xcalloc(layout->nodes, sizeof *node_ranks);
    for (uint32_t rank = 0; rank < layout->size; rank++) {
        struct buffer *text = &node_ranks[layout->node_of[rank]];
        buffer_format(text, "%s%u", text->size ? "," : "", rank);
    }
    if (described->job)
        pmix_info_add_string(described->list, PMIX_LOCAL_PEERS,
                             xbuffer_text(&node_ranks[described->job->node]));
    add_node_map(described);
    struct buffer all_ranks = {0};
    for (uint32_t node = 0; node < layout->nodes; node++) {
        buffer_format(&all_ranks, "%s%s", node ? ";" : "", xbuffer_text(&node_ranks[node]));
        buffer_release(&node_ranks[node]);
    }
    free(node_ranks);
    add_buffer(described->list, PMIX_PROC_MAP, &all_ranks);
}

/* Names the innermost map that has an id. The launch's own map has none while it is empty. */
static void add_map_id(struct buffer *list, const Step__Job *spec)
{
    for (size_t count = spec->n_maps; count > 0; count--) {
        const Step__Map *map = spec->maps[count - 1];
        if (*map->id) {
            pmix_info_add_string(list, KEY_MAP_ID, map->id);
            pmix_info_add_uint32(list, KEY_MAP_VERSION, map->version);
            return;
        }
    }
}

static void add_job_keys(const struct description *described)
{
    struct buffer *list = described->list;
    const Step__Job *spec = described->spec;
    pmix_info_add_string(list, PMIX_JOBID, spec->name);
    pmix_info_add_uint32(list, PMIX_JOB_SIZE, described->layout->size);
    pmix_info_add_uint32(list, PMIX_MAX_PROCS, spec->universe);
    pmix_info_add_uint32(list, PMIX_JOB_NUM_APPS, (uint32_t)spec->n_apps);
    pmix_info_add_uint32(list, PMIX_NUM_NODES, described->layout->nodes);
    pmix_info_add_uint32(list, PMIX_UNIV_SIZE, spec->universe);
    add_rank(list, PMIX_NPROC_OFFSET, 0);
    if (spec->parent) {
        pmix_proc_t parent = pmix_info_proc(spec->parent->job, spec->parent->rank);
        pmix_info_add(list, PMIX_SPAWNED, &(bool){true}, PMIX_BOOL);
        pmix_info_add(list, PMIX_PARENT_ID, &parent, PMIX_PROC);
    }
}

static void add_app_keys(struct buffer *list, const Step__App *app, uint32_t number,
                         uint32_t first_rank)
{
    struct buffer keys = {0};
    pmix_info_add_uint32(&keys, PMIX_APPNUM, number);
    pmix_info_add_uint32(&keys, PMIX_APP_SIZE, app->size);
    add_rank(&keys, PMIX_APPLDR, first_rank);
    pmix_info_add_string(&keys, PMIX_WDIR, app->folder);

    struct buffer command = {0};
    buffer_append(&command, app->argv.data, app->argv.len - 1);
    for (size_t i = 0; i < command.size; i++)
        if (command.data[i] == '\0')
            command.data[i] = ' ';
    add_buffer(&keys, PMIX_APP_ARGV, &command);
    add_list(list, PMIX_APP_INFO_ARRAY, &keys);
}

static void add_binding_keys(struct buffer *keys, const struct rank *rank)
{
    if (!rank->cpus)
        return;
    pmix_cpuset_t cpus = {.source = "hwloc", .bitmap = rank->cpus};
    char *cpuset = NULL;
    char *locality = NULL;
    if (libpmix.server_generate_cpuset_string(&cpus, &cpuset) == PMIX_SUCCESS && cpuset)
        pmix_info_add_string(keys, PMIX_CPUSET, cpuset);
    if (libpmix.server_generate_locality_string(&cpus, &locality) == PMIX_SUCCESS && locality)
        pmix_info_add_string(keys, PMIX_LOCALITY_STRING, locality);
    free(cpuset);
    free(locality);
}

static void add_rank_keys(const struct description *described, struct rank_position position)
{
    uint32_t node = described->layout->node_of[position.rank];
    bool is_here = is_own_node(described, node);
    if (!is_here && described->layout->size > MAX_RANKS_DESCRIBED)
        return;
    struct buffer keys = {0};
    add_rank(&keys, PMIX_RANK, position.rank);
    pmix_info_add_uint32(&keys, PMIX_APPNUM, position.app);
    pmix_info_add_uint32(&keys, PMIX_NODEID, node);
    pmix_info_add(&keys, PMIX_LOCAL_RANK, &position.local_rank, PMIX_UINT16);
    pmix_info_add(&keys, PMIX_NODE_RANK, &position.local_rank, PMIX_UINT16);
    if (is_here) {
        add_rank(&keys, PMIX_GLOBAL_RANK, position.rank);
        add_rank(&keys, PMIX_APP_RANK, position.app_rank);
        add_binding_keys(&keys, &described->job->ranks[position.local_rank]);
    }
    add_list(described->list, PMIX_PROC_DATA, &keys);
}

static void describe_job(const struct description *described)
{
    const Step__Job *spec = described->spec;
    add_job_keys(described);
    add_layout(described);
    uint16_t *next_local_rank = xcalloc(described->layout->nodes, sizeof *next_local_rank);
    uint32_t rank = 0;
    for (uint32_t app = 0; app < spec->n_apps; app++) {
        add_app_keys(described->list, spec->apps[app], app, rank);
        for (uint32_t app_rank = 0; app_rank < spec->apps[app]->size; app_rank++) {
            uint16_t local_rank = next_local_rank[described->layout->node_of[rank]]++;
            add_rank_keys(described, (struct rank_position){rank, app, app_rank, local_rank});
            rank++;
        }
    }
    free(next_local_rank);
}

void pmix_keys_describe_own(struct buffer *list, const struct job *job, const char *step_folder)
{
    pmix_info_add_uint32(list, PMIX_LOCAL_SIZE, job->rank_count);
    pmix_info_add_uint32(list, PMIX_NODE_SIZE, job->rank_count);
    add_rank(list, PMIX_LOCALLDR, job->ranks[0].number);
    pmix_info_add_string(list, PMIX_TMPDIR, step_folder);
    pmix_info_add_string(list, PMIX_NSDIR, job->folder);
    pmix_info_add(list, PMIX_TDIR_RMCLEAN, &(bool){true}, PMIX_BOOL);
    add_map_id(list, job->spec);
    describe_job(
        &(struct description){.list = list, .spec = job->spec, .layout = &job->layout, .job = job});
}

void pmix_keys_describe_other(struct buffer *list, const Step__Job *spec)
{
    struct layout layout;
    check_oom_status(layout_init_for_job(&layout, spec));
    describe_job(&(struct description){.list = list, .spec = spec, .layout = &layout});
    layout_release(&layout);
}

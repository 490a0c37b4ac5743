/* The arrays are built by hand, each in a buffer of pmix_info_t. PMIx's own list functions copy
 * every nested array twice, and differ between the versions that we run against. */
#include "daemon/step/pmix/pmix_keys.h"

#include <pmix.h>
#include <pmix_server.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/util/text.h"

#define KEY_MAP_ID "rankenv.map.id"
#define KEY_MAP_VERSION "rankenv.map.version"

enum {
    /* A rank's keys take 3 KB here and as much in libpmix. In a larger job, only this node's ranks
     * get them; MPI libraries need no more of the others than their host. */
    MAX_RANKS_DESCRIBED = 512
};

/* Where a rank of any node stands in the job. */
struct rank_position {
    uint32_t rank;
    uint32_t app;
    uint32_t app_rank;
    uint16_t local_rank;
};

pmix_proc_t pmix_keys_proc_of(const struct rank *rank)
{
    pmix_proc_t proc = {.rank = rank->number};
    text_copy(proc.nspace, sizeof proc.nspace, rank->job->spec->name);
    return proc;
}

static pmix_info_t *add_empty_info(struct buffer *list)
{
    return memset(check_oom(buffer_extend(list, sizeof(pmix_info_t))), 0, sizeof(pmix_info_t));
}

static void add_value(struct buffer *list, const char *key, const void *value,
                      pmix_data_type_t type)
{
    PMIx_Info_load(add_empty_info(list), key, value, type);
}

static void add_string(struct buffer *list, const char *key, const char *text)
{
    add_value(list, key, text, PMIX_STRING);
}

static void add_uint32(struct buffer *list, const char *key, uint32_t number)
{
    add_value(list, key, &number, PMIX_UINT32);
}

static void add_rank(struct buffer *list, const char *key, pmix_rank_t rank)
{
    add_value(list, key, &rank, PMIX_PROC_RANK);
}

/* Releases `text`. */
static void add_buffer(struct buffer *list, const char *key, struct buffer *text)
{
    add_string(list, key, xbuffer_text(text));
    buffer_release(text);
}

static pmix_data_array_t array_of_list(const struct buffer *list)
{
    return (pmix_data_array_t){
        .type = PMIX_INFO, .size = list->size / sizeof(pmix_info_t), .array = list->data};
}

/* Takes the memory of `inner`. */
static void add_list(struct buffer *list, const char *key, const struct buffer *inner)
{
    pmix_info_t *info = add_empty_info(list);
    text_copy(info->key, sizeof info->key, key);
    info->value.type = PMIX_DATA_ARRAY;
    info->value.data.darray = xcalloc(1, sizeof(pmix_data_array_t));
    *info->value.data.darray = array_of_list(inner);
}

/* The hosts, as "a,b". The server finds its own node by name, whatever the user called it, so no
 * other node may have that name. */
static void add_node_map(struct buffer *list, const struct job *job, const char *own_name)
{
    struct buffer hosts = {0};
    for (uint32_t node = 0; node < job->layout.nodes; node++) {
        const char *name = job->spec->hosts[node];
        if (node > 0)
            buffer_add_char(&hosts, ',');
        if (node == job->node)
            buffer_add_text(&hosts, own_name);
        else if (strcmp(name, own_name) == 0)
            buffer_format(&hosts, "%s-again", name);
        else
            buffer_add_text(&hosts, name);
    }
    add_buffer(list, PMIX_NODE_MAP, &hosts);
}

/* This node's ranks as "0,1", the hosts, and each node's ranks as "0,1;2,3". */
static void add_layout(struct buffer *list, const struct job *job, const char *own_name)
{
    const struct layout *layout = &job->layout;
    struct buffer *node_ranks = xcalloc(layout->nodes, sizeof *node_ranks);
    for (uint32_t rank = 0; rank < layout->size; rank++) {
        struct buffer *text = &node_ranks[layout->node_of[rank]];
        buffer_format(text, "%s%u", text->size ? "," : "", rank);
    }
    add_string(list, PMIX_LOCAL_PEERS, xbuffer_text(&node_ranks[job->node]));
    add_node_map(list, job, own_name);
    struct buffer all_ranks = {0};
    for (uint32_t node = 0; node < layout->nodes; node++) {
        buffer_format(&all_ranks, "%s%s", node ? ";" : "", xbuffer_text(&node_ranks[node]));
        buffer_release(&node_ranks[node]);
    }
    free(node_ranks);
    add_buffer(list, PMIX_PROC_MAP, &all_ranks);
}

/* Names the innermost map that has an id. The launch's own map has none while it is empty. */
static void add_map_id(struct buffer *list, const Step__Job *spec)
{
    for (size_t count = spec->n_maps; count > 0; count--) {
        const Step__Map *map = spec->maps[count - 1];
        if (*map->id) {
            add_string(list, KEY_MAP_ID, map->id);
            add_uint32(list, KEY_MAP_VERSION, map->version);
            return;
        }
    }
}

static void add_job_keys(struct buffer *list, const struct job *job, const char *step_folder)
{
    const Step__Job *spec = job->spec;
    add_string(list, PMIX_JOBID, spec->name);
    add_uint32(list, PMIX_JOB_SIZE, job->layout.size);
    add_uint32(list, PMIX_UNIV_SIZE, job->layout.size);
    add_uint32(list, PMIX_MAX_PROCS, job->layout.size);
    add_uint32(list, PMIX_JOB_NUM_APPS, (uint32_t)spec->n_apps);
    add_uint32(list, PMIX_NUM_NODES, job->layout.nodes);
    add_uint32(list, PMIX_LOCAL_SIZE, job->rank_count);
    add_uint32(list, PMIX_NODE_SIZE, job->rank_count);
    add_rank(list, PMIX_LOCALLDR, job->ranks[0].number);
    add_rank(list, PMIX_NPROC_OFFSET, 0);
    add_string(list, PMIX_TMPDIR, step_folder);
    add_string(list, PMIX_NSDIR, job->folder);
    add_value(list, PMIX_TDIR_RMCLEAN, &(bool){true}, PMIX_BOOL);
    add_map_id(list, spec);
}

static void add_app_keys(struct buffer *list, const Step__App *app, uint32_t number,
                         uint32_t first_rank)
{
    struct buffer keys = {0};
    add_uint32(&keys, PMIX_APPNUM, number);
    add_uint32(&keys, PMIX_APP_SIZE, app->size);
    add_rank(&keys, PMIX_APPLDR, first_rank);
    add_string(&keys, PMIX_WDIR, app->folder);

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
    if (PMIx_server_generate_cpuset_string(&cpus, &cpuset) == PMIX_SUCCESS && cpuset)
        add_string(keys, PMIX_CPUSET, cpuset);
    if (PMIx_server_generate_locality_string(&cpus, &locality) == PMIX_SUCCESS && locality)
        add_string(keys, PMIX_LOCALITY_STRING, locality);
    free(cpuset);
    free(locality);
}

static void add_rank_keys(struct buffer *list, const struct job *job, struct rank_position position)
{
    uint32_t node = job->layout.node_of[position.rank];
    if (node != job->node && job->layout.size > MAX_RANKS_DESCRIBED)
        return;
    struct buffer keys = {0};
    add_rank(&keys, PMIX_RANK, position.rank);
    add_uint32(&keys, PMIX_APPNUM, position.app);
    add_uint32(&keys, PMIX_NODEID, node);
    add_value(&keys, PMIX_LOCAL_RANK, &position.local_rank, PMIX_UINT16);
    add_value(&keys, PMIX_NODE_RANK, &position.local_rank, PMIX_UINT16);
    if (node == job->node) {
        add_rank(&keys, PMIX_GLOBAL_RANK, position.rank);
        add_rank(&keys, PMIX_APP_RANK, position.app_rank);
        add_binding_keys(&keys, &job->ranks[position.local_rank]);
    }
    add_list(list, PMIX_PROC_DATA, &keys);
}

pmix_data_array_t pmix_keys_create(const struct job *job, const char *step_folder,
                                   const char *own_name)
{
    struct buffer list = {0};
    add_job_keys(&list, job, step_folder);
    add_layout(&list, job, own_name);
    uint16_t *next_local_rank = xcalloc(job->layout.nodes, sizeof *next_local_rank);
    uint32_t rank = 0;
    for (uint32_t app = 0; app < job->spec->n_apps; app++) {
        add_app_keys(&list, job->spec->apps[app], app, rank);
        for (uint32_t app_rank = 0; app_rank < job->spec->apps[app]->size; app_rank++) {
            uint16_t local_rank = next_local_rank[job->layout.node_of[rank]]++;
            add_rank_keys(&list, job, (struct rank_position){rank, app, app_rank, local_rank});
            rank++;
        }
    }
    free(next_local_rank);
    return array_of_list(&list);
}

void pmix_keys_release(pmix_data_array_t *keys)
{
    pmix_info_t *list = keys->array;
    for (size_t i = 0; i < keys->size; i++)
        PMIx_Value_destruct(&list[i].value);
    free(list);
}

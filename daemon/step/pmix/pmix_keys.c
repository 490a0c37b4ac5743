/* The arrays are built by hand: PMIx's list functions copy every nested array twice, and differ
 * between the versions that we run against. */
#include "daemon/step/pmix/pmix_keys.h"

#include <pmix.h>
#include <pmix_server.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    /* A rank's keys take 3 KB here and as much in libpmix. In a larger job, only this node's ranks
     * get them; MPI libraries need no more of the others than their host. */
    MAX_RANKS_DESCRIBED = 512
};

pmix_proc_t pmix_keys_proc_of(const struct rank *rank)
{
    pmix_proc_t proc = {.rank = rank->number};
    text_copy(proc.nspace, sizeof proc.nspace, rank->job->spec->name);
    return proc;
}

static pmix_info_t *append(struct buffer *list)
{
    return memset(check_oom(buffer_extend(list, sizeof(pmix_info_t))), 0, sizeof(pmix_info_t));
}

static void add(struct buffer *list, const char *key, const void *value, pmix_data_type_t type)
{
    PMIx_Info_load(append(list), key, value, type);
}

static void add_count(struct buffer *list, const char *key, uint32_t count)
{
    add(list, key, &count, PMIX_UINT32);
}

static void add_rank(struct buffer *list, const char *key, pmix_rank_t rank)
{
    add(list, key, &rank, PMIX_PROC_RANK);
}

static void add_built_text(struct buffer *list, const char *key, struct buffer *text)
{
    check_oom_status(text->failed ? -1 : 0);
    add(list, key, buffer_text(text), PMIX_STRING);
    buffer_release(text);
}

static pmix_data_array_t as_array(const struct buffer *list)
{
    return (pmix_data_array_t){
        .type = PMIX_INFO, .size = list->size / sizeof(pmix_info_t), .array = list->data};
}

/* Takes `inner`. */
static void add_list(struct buffer *list, const char *key, const struct buffer *inner)
{
    pmix_info_t *info = append(list);
    text_copy(info->key, sizeof info->key, key);
    info->value.type = PMIX_DATA_ARRAY;
    info->value.data.darray = xcalloc(1, sizeof(pmix_data_array_t));
    *info->value.data.darray = as_array(inner);
}

/* "a,b" and "0,1;2,3". The server finds its own node by name, whatever the user called it. */
static void add_maps(struct buffer *list, const struct job *job, const char *own_name)
{
    const struct layout *layout = &job->layout;
    struct buffer *peers = xcalloc(layout->nodes, sizeof *peers);
    for (uint32_t rank = 0; rank < layout->size; rank++) {
        struct buffer *text = &peers[layout->node_of[rank]];
        buffer_format(text, text->size ? ",%u" : "%u", rank);
    }
    add(list, PMIX_LOCAL_PEERS, buffer_text(&peers[job->node]), PMIX_STRING);
    struct buffer hosts = {0};
    struct buffer ranks = {0};
    for (uint32_t node = 0; node < layout->nodes; node++) {
        const char *name = job->spec->hosts[node];
        if (node == job->node)
            buffer_format(&hosts, "%s%s", node ? "," : "", own_name);
        else
            buffer_format(&hosts, "%s%s%s", node ? "," : "", name,
                          strcmp(name, own_name) == 0 ? "-again" : "");
        buffer_format(&ranks, "%s%s", node ? ";" : "", buffer_text(&peers[node]));
        ranks.failed |= peers[node].failed;
        buffer_release(&peers[node]);
    }
    free(peers);
    add_built_text(list, PMIX_NODE_MAP, &hosts);
    add_built_text(list, PMIX_PROC_MAP, &ranks);
}

static void add_job(struct buffer *list, const struct job *job, const char *step_folder)
{
    const Step__Job *spec = job->spec;
    add(list, PMIX_JOBID, spec->name, PMIX_STRING);
    add_count(list, PMIX_JOB_SIZE, job->layout.size);
    add_count(list, PMIX_UNIV_SIZE, job->layout.size);
    add_count(list, PMIX_MAX_PROCS, job->layout.size);
    add_count(list, PMIX_JOB_NUM_APPS, (uint32_t)spec->n_apps);
    add_count(list, PMIX_NUM_NODES, job->layout.nodes);
    add_count(list, PMIX_LOCAL_SIZE, job->rank_count);
    add_count(list, PMIX_NODE_SIZE, job->rank_count);
    add_rank(list, PMIX_LOCALLDR, job->ranks[0].number);
    add_rank(list, PMIX_NPROC_OFFSET, 0);
    add(list, PMIX_TMPDIR, step_folder, PMIX_STRING);
    add(list, PMIX_NSDIR, job->folder, PMIX_STRING);
    add(list, PMIX_TDIR_RMCLEAN, &(bool){true}, PMIX_BOOL);
    /* The innermost map that has an id; the launch's own has none while it is empty. */
    for (size_t i = spec->n_maps; i-- > 0;) {
        if (*spec->maps[i]->id) {
            add(list, PMIX_KEY_MAP_ID, spec->maps[i]->id, PMIX_STRING);
            add_count(list, PMIX_KEY_MAP_VERSION, spec->maps[i]->version);
            break;
        }
    }
}

static void add_app(struct buffer *list, const Step__App *app, uint32_t number, uint32_t leader)
{
    struct buffer keys = {0};
    struct buffer command = {0};
    add_count(&keys, PMIX_APPNUM, number);
    add_count(&keys, PMIX_APP_SIZE, app->size);
    add_rank(&keys, PMIX_APPLDR, leader);
    add(&keys, PMIX_WDIR, app->folder, PMIX_STRING);
    buffer_append(&command, app->argv.data, app->argv.len - 1);
    for (size_t i = 0; i < command.size; i++)
        if (!command.data[i])
            command.data[i] = ' ';
    add_built_text(&keys, PMIX_APP_ARGV, &command);
    add_list(list, PMIX_APP_INFO_ARRAY, &keys);
}

static void add_binding(struct buffer *keys, const struct rank *rank)
{
    pmix_cpuset_t cpus = {.source = "hwloc", .bitmap = rank->cpus};
    char *text = NULL;
    if (!cpus.bitmap)
        return;
    if (PMIx_server_generate_cpuset_string(&cpus, &text) == PMIX_SUCCESS && text)
        add(keys, PMIX_CPUSET, text, PMIX_STRING);
    free(text);
    text = NULL;
    if (PMIx_server_generate_locality_string(&cpus, &text) == PMIX_SUCCESS && text)
        add(keys, PMIX_LOCALITY_STRING, text, PMIX_STRING);
    free(text);
}

struct place {
    uint32_t rank;
    uint32_t app;
    uint32_t app_rank;
    uint16_t local_rank;
};

static void add_process(struct buffer *list, const struct job *job, struct place place)
{
    struct buffer keys = {0};
    uint32_t node = job->layout.node_of[place.rank];
    if (node != job->node && job->layout.size > MAX_RANKS_DESCRIBED)
        return;
    add_rank(&keys, PMIX_RANK, place.rank);
    add_count(&keys, PMIX_APPNUM, place.app);
    add_count(&keys, PMIX_NODEID, node);
    add(&keys, PMIX_LOCAL_RANK, &place.local_rank, PMIX_UINT16);
    add(&keys, PMIX_NODE_RANK, &place.local_rank, PMIX_UINT16);
    if (node == job->node) {
        add_rank(&keys, PMIX_GLOBAL_RANK, place.rank);
        add_rank(&keys, PMIX_APP_RANK, place.app_rank);
        add_binding(&keys, &job->ranks[place.local_rank]);
    }
    add_list(list, PMIX_PROC_DATA, &keys);
}

pmix_data_array_t pmix_keys_describe(const struct job *job, const char *step_folder,
                                     const char *own_name)
{
    struct buffer list = {0};
    add_job(&list, job, step_folder);
    add_maps(&list, job, own_name);
    uint16_t *placed = xcalloc(job->layout.nodes, sizeof *placed);
    struct place place = {0};
    for (; place.app < job->spec->n_apps; place.app++) {
        const Step__App *app = job->spec->apps[place.app];
        add_app(&list, app, place.app, place.rank);
        for (place.app_rank = 0; place.app_rank < app->size; place.app_rank++, place.rank++) {
            place.local_rank = placed[job->layout.node_of[place.rank]]++;
            add_process(&list, job, place);
        }
    }
    free(placed);
    return as_array(&list);
}

void pmix_keys_release(pmix_data_array_t *keys)
{
    pmix_info_t *list = keys->array;
    for (size_t i = 0; i < keys->size; i++)
        PMIx_Value_destruct(&list[i].value);
    free(list);
}

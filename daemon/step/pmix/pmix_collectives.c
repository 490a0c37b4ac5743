/* Each collective is a fence, with a tag that says which kind it is.
 *
 * One that spans several jobs carries no data of the ranks. libpmix numbers the ranks in that data
 * by the jobs that it has clients of, so another job's server would file it under the wrong names.
 * The ranks fetch what they need afterwards, by direct modex. */
#include "daemon/step/pmix/pmix_collectives.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/step/pmix/pmix_upcall.h"
#include "proto/util/program.h"
#include "proto/util/table.h"

/* Only the headers of PMIx 6 have it. */
#define KEY_GROUP_BOOTSTRAP "pmix.grp.btstrp"

struct proc_list {
    pmix_proc_t *items;
    size_t count;
};

static int compare_procs(const void *a, const void *b)
{
    const pmix_proc_t *left = a;
    const pmix_proc_t *right = b;
    int order = strncmp(left->nspace, right->nspace, PMIX_MAX_NSLEN);
    return order ? order : (left->rank > right->rank) - (left->rank < right->rank);
}

static struct proc_list copy_procs(struct upcall *upcall, const pmix_proc_t *procs, size_t count)
{
    struct proc_list copy = {pmix_upcall_alloc(upcall, count * sizeof *procs), count};
    if (count)
        memcpy(copy.items, procs, count * sizeof *procs);
    return copy;
}

/* Lists the jobs, and puts a hash of all participants in the tag, since each job's fence has only
 * its own ranks. */
static void describe_jobs(struct upcall *upcall, struct proc_list sorted, struct buffer *tag)
{
    Step__Fence *fence = &upcall->fence;
    uint64_t hash = 0;
    fence->jobs = pmix_upcall_alloc(upcall, sorted.count * sizeof(char *));
    for (size_t i = 0; i < sorted.count; i++) {
        char *job = sorted.items[i].nspace;
        char rank[16];
        snprintf(rank, sizeof rank, "%u", sorted.items[i].rank);
        hash = table_hash_more(table_hash_more(hash, job), rank);
        if (!fence->n_jobs || strcmp(fence->jobs[fence->n_jobs - 1], job) != 0)
            fence->jobs[fence->n_jobs++] = job;
    }
    if (fence->n_jobs > 1)
        buffer_format(tag, " %" PRIx64, hash);
    else
        fence->n_jobs = 0;
}

/* Returns false if it names a rank that the job lacks, or none of the job's. */
static bool list_own_ranks(struct upcall *upcall, struct proc_list sorted)
{
    const struct job *job = upcall->job;
    Step__Fence *fence = &upcall->fence;
    fence->ranks = pmix_upcall_alloc(upcall, sorted.count * sizeof(uint32_t));
    for (size_t i = 0; i < sorted.count; i++) {
        const pmix_proc_t *proc = &sorted.items[i];
        if (strcmp(proc->nspace, job->spec->name) != 0)
            continue;
        if (proc->rank == PMIX_RANK_WILDCARD) {
            fence->n_ranks = 0;
            return true;
        }
        if (proc->rank >= job->layout.size)
            return false;
        fence->ranks[fence->n_ranks++] = proc->rank;
    }
    return fence->n_ranks > 0 || sorted.count == 0;
}

/* Returns NULL if the participants are impossible. */
static struct upcall *create_fence(const char *kind, const char *name, const pmix_proc_t *procs,
                                   size_t count, struct info_list info, void *cbdata)
{
    struct upcall *upcall = pmix_upcall_create(0, info, cbdata);
    struct proc_list sorted = copy_procs(upcall, procs, count);
    qsort(sorted.items, count, sizeof *procs, compare_procs);
    if (!list_own_ranks(upcall, sorted)) {
        pmix_upcall_destroy(upcall);
        return NULL;
    }
    struct buffer tag = {0};
    buffer_format(&tag, "%s%s", kind, name);
    describe_jobs(upcall, sorted, &tag);
    upcall->fence.tag = (char *)pmix_upcall_keep(upcall, &tag).data;
    return upcall;
}

/* libpmix reads the data later, on its own thread, and then destroys the upcall. */
static void complete_with_data(struct upcall *upcall, const Step__Answer *answer)
{
    const char *data = NULL;
    if (answer->data.len)
        data = check_oom(arena_copy(&upcall->arena, answer->data.data, answer->data.len));
    upcall->done.modex(pmix_upcall_status(answer), data, answer->data.len, upcall->cbdata,
                       pmix_upcall_destroy, upcall);
}

/* libpmix hands `data` over to us. */
static pmix_status_t on_fence(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                              size_t info_count, char *data, size_t size, pmix_modex_cbfunc_t done,
                              void *cbdata)
{
    struct upcall *upcall =
        create_fence("", "", procs, count, (struct info_list){info, info_count}, cbdata);
    if (upcall && size && !upcall->fence.n_jobs)
        upcall->fence.data = BYTES(check_oom(arena_copy(&upcall->arena, data, size)), size);
    free(data);
    if (!upcall)
        return PMIX_ERR_BAD_PARAM;
    upcall->complete = complete_with_data;
    upcall->done.modex = done;
    return pmix_upcall_post_fence(upcall);
}

/* To connect is to learn of the other jobs, which any fence does. To disconnect is no more. */
static pmix_status_t on_connect(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                                size_t info_count, pmix_op_cbfunc_t done, void *cbdata)
{
    struct upcall *upcall =
        create_fence("connect", "", procs, count, (struct info_list){info, info_count}, cbdata);
    if (!upcall)
        return PMIX_ERR_BAD_PARAM;
    upcall->done.op = done;
    return pmix_upcall_post_fence(upcall);
}

static pmix_status_t on_direct_modex(const pmix_proc_t *proc, const pmix_info_t *info, size_t count,
                                     pmix_modex_cbfunc_t done, void *cbdata)
{
    const struct job *job = pmix_upcall_job();
    bool is_own = strcmp(proc->nspace, job->spec->name) == 0;
    if (!*proc->nspace || (is_own && proc->rank >= job->layout.size))
        return PMIX_ERR_NOT_FOUND;
    struct upcall *upcall = pmix_upcall_create(0, (struct info_list){info, count}, cbdata);
    upcall->request.body_case = STEP__ROUTED__BODY_MODEX_OF;
    upcall->request.modex_of = proc->rank == PMIX_RANK_WILDCARD ? STEP_WHOLE_JOB : proc->rank;
    upcall->request.to_job = pmix_upcall_strdup(upcall, is_own ? "" : proc->nspace);
    upcall->complete = complete_with_data;
    upcall->done.modex = done;
    return pmix_upcall_post_request(upcall);
}

/* Groups. A node's part is a packed list of the items that the other nodes' servers need. */

struct group {
    struct proc_list members; /* in the order in which the ranks gave them */
    struct buffer results;    /* a list, which libpmix has until it destroys the upcall */
};

static void destroy_group_upcall(void *arg)
{
    struct upcall *upcall = arg;
    pmix_info_release(&((struct group *)upcall->detail)->results);
    pmix_upcall_destroy(upcall);
}

/* libpmix wants all the nodes' endpoint data as one item. */
static void join_group_parts(ProtobufCBinaryData packed, struct buffer *results)
{
    struct buffer parts = {0};
    struct buffer endpoints = {0};
    pmix_info_unpack(packed, &parts);
    pmix_data_array_t list = pmix_info_array(&parts);
    for (size_t i = 0; i < list.size; i++) {
        pmix_info_t *part = (pmix_info_t *)list.array + i;
        if (part->value.type == PMIX_BYTE_OBJECT) {
            buffer_append(&endpoints, part->value.data.bo.bytes, part->value.data.bo.size);
            continue;
        }
        *pmix_info_add_empty(results, "") = *part;
        part->value.type = PMIX_UNDEF;
    }
    pmix_info_release(&parts);
    pmix_byte_object_t joined = {.size = endpoints.size};
    if (!joined.size)
        return;
    joined.bytes = check_oom(buffer_take(&endpoints));
    pmix_info_add_empty(results, PMIX_GROUP_ENDPT_DATA)->value =
        (pmix_value_t){.type = PMIX_BYTE_OBJECT, .data.bo = joined};
}

static void complete_group(struct upcall *upcall, const Step__Answer *answer)
{
    struct group *group = upcall->detail;
    pmix_data_array_t members = {PMIX_PROC, group->members.count, group->members.items};
    if (answer->result == STEP__RESULT__OK && members.size) {
        pmix_info_add(&group->results, PMIX_GROUP_CONTEXT_ID, &(size_t){answer->context},
                      PMIX_SIZE);
        pmix_info_add(&group->results, PMIX_GROUP_MEMBERSHIP, &members, PMIX_DATA_ARRAY);
        join_group_parts(answer->data, &group->results);
    }
    pmix_data_array_t results = pmix_info_array(&group->results);
    upcall->done.info(pmix_upcall_status(answer), results.array, results.size, upcall->cbdata,
                      destroy_group_upcall, upcall);
}

/* Before version 6, libpmix packs two sections into one item, each a number and bytes. The first
 * has the ranks' data, and the second what they gave as PMIX_GROUP_INFO. Either may be missing.
 * This returns where the last one starts. */
static size_t find_last_section(pmix_byte_object_t sections)
{
    pmix_data_buffer_t buffer = pmix_info_load_bytes(sections.bytes, sections.size);
    size_t last = 0;
    for (;;) {
        size_t start = (size_t)(buffer.unpack_ptr - buffer.base_ptr);
        uint32_t number;
        pmix_byte_object_t bytes = {0};
        if (start >= sections.size ||
            libpmix.Data_unpack(NULL, &buffer, &number, &(int32_t){1}, PMIX_UINT32) ||
            libpmix.Data_unpack(NULL, &buffer, &bytes, &(int32_t){1}, PMIX_BYTE_OBJECT))
            break;
        free(bytes.bytes);
        last = start;
    }
    free(buffer.base_ptr);
    return last;
}

static void pack_group_part(struct upcall *upcall, struct info_list info)
{
    struct buffer packed = {0};
    const pmix_value_t *sections = pmix_info_find(info, PMIX_GROUP_ENDPT_DATA);
    if (!sections || sections->type != PMIX_BYTE_OBJECT) {
        for (size_t i = 0; i < info.count; i++)
            if (strcmp(info.items[i].key, PMIX_GROUP_INFO) == 0)
                pmix_info_pack(&info.items[i], &packed);
    } else if (!upcall->fence.n_jobs || pmix_info_find(info, PMIX_GROUP_INFO)) {
        pmix_info_t item = {.key = PMIX_GROUP_ENDPT_DATA, .value = *sections};
        size_t skipped = upcall->fence.n_jobs ? find_last_section(sections->data.bo) : 0;
        item.value.data.bo.bytes += skipped;
        item.value.data.bo.size -= skipped;
        pmix_info_pack(&item, &packed);
    }
    upcall->fence.data = pmix_upcall_keep(upcall, &packed);
}

static pmix_status_t on_group(pmix_group_operation_t operation, char *name,
                              const pmix_proc_t *procs, size_t count, const pmix_info_t *items,
                              size_t item_count, pmix_info_cbfunc_t done, void *cbdata)
{
    struct info_list info = {items, item_count};
    bool constructs = operation == PMIX_GROUP_CONSTRUCT;
    /* Given a later answer to this, libpmix 5.0 asks a second time, and waits for ever. */
    if (!constructs && pmix_info_flag(info, PMIX_GROUP_LOCAL_ONLY))
        return PMIX_OPERATION_SUCCEEDED;
    if (!count || pmix_info_find(info, KEY_GROUP_BOOTSTRAP) ||
        pmix_info_find(info, PMIX_GROUP_ADD_MEMBERS))
        return pmix_upcall_refuse("a group whose members don't all name each other");
    struct upcall *upcall =
        create_fence(constructs ? "construct " : "destruct ", name, procs, count, info, cbdata);
    if (!upcall)
        return PMIX_ERR_BAD_PARAM;
    struct group *group = pmix_upcall_alloc(upcall, sizeof *group);
    if (constructs) {
        group->members = copy_procs(upcall, procs, count);
        pack_group_part(upcall, info);
    }
    upcall->detail = group;
    upcall->complete = complete_group;
    upcall->done.info = done;
    return pmix_upcall_post_fence(upcall);
}

void pmix_collectives_fill(pmix_server_module_t *module)
{
    module->fence_nb = on_fence;
    module->connect = on_connect;
    module->disconnect = on_connect;
    module->direct_modex = on_direct_modex;
    module->group = on_group;
}

#include "daemon/step/pmix/pmix_upcalls.h"

#include <pmix.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/step/mailbox.h"
#include "daemon/step/pmix_request.h"
#include "proto/hosts/ranks.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static struct {
    pthread_mutex_t lock;
    struct job *job; /* the loop sets it; libpmix's thread reads only what never changes in it */
} served = {.lock = PTHREAD_MUTEX_INITIALIZER};

void pmix_upcalls_serve(struct job *job)
{
    pthread_mutex_lock(&served.lock);
    served.job = job;
    pthread_mutex_unlock(&served.lock);
}

/* This one runs on the loop. */
static void deliver(void *request)
{
    pmix_request_serve(request, served.job);
}

static bool is_ours(const pmix_proc_t *proc, bool may_be_all)
{
    pthread_mutex_lock(&served.lock);
    const struct job *job = served.job;
    bool ours = job && strncmp(proc->nspace, job->spec->name, PMIX_MAX_NSLEN) == 0 &&
                (proc->rank < job->layout.size || (may_be_all && proc->rank == PMIX_RANK_WILDCARD));
    pthread_mutex_unlock(&served.lock);
    return ours;
}

static const pmix_value_t *find_directive(const pmix_info_t *info, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(info[i].key, key) == 0)
            return &info[i].value;
    return NULL;
}

static uint32_t number_in(const pmix_value_t *value)
{
    bool is_number = value && (value->type == PMIX_INT || value->type == PMIX_INT32 ||
                               value->type == PMIX_UINT || value->type == PMIX_UINT32);
    return is_number && value->data.integer > 0 ? (uint32_t)value->data.integer : 0;
}

static struct pmix_request *begin(enum request_kind kind, uint32_t rank, const pmix_info_t *info,
                                  size_t count, void *cbdata)
{
    struct pmix_request *request = pmix_request_create(kind, rank, cbdata);
    request->timeout_s = number_in(find_directive(info, count, PMIX_TIMEOUT));
    return request;
}

static pmix_status_t post(struct pmix_request *request, pmix_op_cbfunc_t op_done)
{
    request->op_done = op_done;
    mailbox_post(deliver, request);
    return PMIX_SUCCESS;
}

static pmix_status_t on_connected(const pmix_proc_t *proc, void *object, pmix_op_cbfunc_t done,
                                  void *cbdata)
{
    /* The folder is made only now, since most programs never need it. */
    pthread_mutex_lock(&served.lock);
    if (served.job)
        mkdir(served.job->folder, 0700);
    pthread_mutex_unlock(&served.lock);
    post(begin(REQUEST_CONNECTED, proc->rank, NULL, 0, NULL), NULL);
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_finalized(const pmix_proc_t *proc, void *object, pmix_op_cbfunc_t done,
                                  void *cbdata)
{
    post(begin(REQUEST_FINALIZED, proc->rank, NULL, 0, NULL), NULL);
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_abort(const pmix_proc_t *proc, void *object, int code, const char *reason,
                              pmix_proc_t *victims, size_t count, pmix_op_cbfunc_t done,
                              void *cbdata)
{
    struct pmix_request *request = begin(REQUEST_ABORT, proc->rank, NULL, 0, cbdata);
    request->code = code;
    bool has_reason = reason && strcmp(reason, "N/A") != 0;
    request->text = check_oom(arena_strdup(&request->arena, has_reason ? reason : ""));
    return post(request, done);
}

/* NULL if it names a process of another job. */
static struct pmix_request *begin_fence(const pmix_proc_t *procs, size_t count,
                                        const pmix_info_t *info, size_t info_count, void *cbdata)
{
    bool is_all = false;
    for (size_t i = 0; i < count; i++) {
        if (!is_ours(&procs[i], true))
            return NULL;
        is_all |= procs[i].rank == PMIX_RANK_WILDCARD;
    }
    struct pmix_request *request = begin(REQUEST_FENCE, 0, info, info_count, cbdata);
    if (is_all || count == 0)
        return request;
    request->fence.ranks = check_oom(arena_alloc(&request->arena, count * sizeof(uint32_t)));
    request->fence.n_ranks = count;
    for (size_t i = 0; i < count; i++)
        request->fence.ranks[i] = procs[i].rank;
    qsort(request->fence.ranks, count, sizeof(uint32_t), ranks_compare);
    return request;
}

static pmix_status_t on_fence(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                              size_t info_count, char *data, size_t size, pmix_modex_cbfunc_t done,
                              void *cbdata)
{
    struct pmix_request *request = begin_fence(procs, count, info, info_count, cbdata);
    if (request && size)
        request->fence.data = BYTES(check_oom(arena_copy(&request->arena, data, size)), size);
    /* libpmix hands it over to the host. */
    free(data);
    if (!request)
        return PMIX_ERR_NOT_SUPPORTED;
    request->modex_done = done;
    return post(request, NULL);
}

/* Within one job, connecting and disconnecting are only fences. */
static pmix_status_t on_connect(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                                size_t info_count, pmix_op_cbfunc_t done, void *cbdata)
{
    struct pmix_request *request = begin_fence(procs, count, info, info_count, cbdata);
    return request ? post(request, done) : PMIX_ERR_NOT_SUPPORTED;
}

static pmix_status_t on_direct_modex(const pmix_proc_t *proc, const pmix_info_t *info, size_t count,
                                     pmix_modex_cbfunc_t done, void *cbdata)
{
    if (!is_ours(proc, false))
        return PMIX_ERR_NOT_FOUND;
    struct pmix_request *request = begin(REQUEST_QUESTION, proc->rank, info, count, cbdata);
    request->question.body_case = STEP__ROUTED__BODY_MODEX_OF;
    request->question.modex_of = proc->rank;
    request->modex_done = done;
    return post(request, NULL);
}

static void ask_about_names(struct pmix_request *request, Step__Routed__BodyCase kind, size_t max)
{
    request->names.names =
        check_oom(arena_alloc(&request->arena, (max + 1) * sizeof(Step__Name *)));
    request->question.body_case = kind;
    request->question.publish = &request->names; /* the three kinds share their place */
}

static Step__Name *add_name(struct pmix_request *request, const char *key)
{
    Step__Name *name = check_oom(arena_alloc(&request->arena, sizeof *name));
    step__name__init(name);
    name->key = check_oom(arena_strdup(&request->arena, key));
    return request->names.names[request->names.n_names++] = name;
}

static void ask_about_keys(struct pmix_request *request, Step__Routed__BodyCase kind, char **keys)
{
    size_t count = 0;
    while (keys && keys[count])
        count++;
    ask_about_names(request, kind, count);
    for (size_t i = 0; i < count; i++)
        add_name(request, keys[i]);
}

static bool is_directive(const char *key)
{
    static const char *const directives[] = {
        PMIX_RANGE,          PMIX_PERSISTENCE,   PMIX_TIMEOUT,
        PMIX_USERID,         PMIX_GRPID,         PMIX_ACCESS_PERMISSIONS,
        PMIX_ACCESS_USERIDS, PMIX_ACCESS_GRPIDS, NULL};
    return text_is_one_of(key, directives);
}

static pmix_status_t on_publish(const pmix_proc_t *proc, const pmix_info_t *info, size_t count,
                                pmix_op_cbfunc_t done, void *cbdata)
{
    struct pmix_request *request = begin(REQUEST_QUESTION, proc->rank, info, count, cbdata);
    const pmix_value_t *persistence = find_directive(info, count, PMIX_PERSISTENCE);
    request->names.read_once = persistence && persistence->data.persist == PMIX_PERSIST_FIRST_READ;
    ask_about_names(request, STEP__ROUTED__BODY_PUBLISH, count);
    for (size_t i = 0; i < count; i++) {
        if (is_directive(info[i].key))
            continue;
        pmix_data_buffer_t packed = {0};
        pmix_status_t status = PMIx_Data_pack(NULL, &packed, (void *)&info[i].value, 1, PMIX_VALUE);
        if (status == PMIX_SUCCESS)
            add_name(request, info[i].key)->value =
                BYTES(check_oom(arena_copy(&request->arena, packed.base_ptr, packed.bytes_used)),
                      packed.bytes_used);
        free(packed.base_ptr);
        if (status != PMIX_SUCCESS) {
            pmix_request_destroy(request);
            return status;
        }
    }
    return post(request, done);
}

static pmix_status_t on_lookup(const pmix_proc_t *proc, char **keys, const pmix_info_t *info,
                               size_t count, pmix_lookup_cbfunc_t done, void *cbdata)
{
    struct pmix_request *request = begin(REQUEST_QUESTION, proc->rank, info, count, cbdata);
    ask_about_keys(request, STEP__ROUTED__BODY_LOOKUP, keys);
    const pmix_value_t *wait = find_directive(info, count, PMIX_WAIT);
    if (wait && !(wait->type == PMIX_BOOL && !wait->data.flag)) {
        uint32_t wanted = number_in(wait);
        uint32_t all = (uint32_t)request->names.n_names;
        request->names.wait_for = wanted && wanted < all ? wanted : all;
    }
    request->lookup_done = done;
    return post(request, NULL);
}

static pmix_status_t on_unpublish(const pmix_proc_t *proc, char **keys, const pmix_info_t *info,
                                  size_t count, pmix_op_cbfunc_t done, void *cbdata)
{
    struct pmix_request *request = begin(REQUEST_QUESTION, proc->rank, info, count, cbdata);
    ask_about_keys(request, STEP__ROUTED__BODY_UNPUBLISH, keys);
    return post(request, done);
}

/* libpmix takes a rank's list of files to remove only if the host has this upcall. */
static pmix_status_t on_job_control(const pmix_proc_t *proc, const pmix_proc_t *targets,
                                    size_t count, const pmix_info_t *directives,
                                    size_t directive_count, pmix_info_cbfunc_t done, void *cbdata)
{
    return PMIX_ERR_NOT_SUPPORTED;
}

/* Open MPI 5 sends its help messages this way. */
static void on_log(const pmix_proc_t *proc, const pmix_info_t *data, size_t count,
                   const pmix_info_t *directives, size_t directive_count, pmix_op_cbfunc_t done,
                   void *cbdata)
{
    const pmix_value_t *text = find_directive(data, count, PMIX_LOG_STDERR);
    if (!text || text->type != PMIX_STRING || !text->data.string || !is_ours(proc, false)) {
        if (done)
            done(PMIX_ERR_NOT_SUPPORTED, cbdata);
        return;
    }
    struct pmix_request *request = begin(REQUEST_LOG, proc->rank, NULL, 0, cbdata);
    request->text = check_oom(arena_strdup(&request->arena, text->data.string));
    post(request, done);
}

pmix_server_module_t *pmix_upcalls_module(void)
{
    /* libpmix copies as many slots as its own version has, and later versions have more. */
    static struct {
        pmix_server_module_t module;
        void *later_slots[32];
    } padded = {
        .module =
            {
                .client_connected = on_connected,
                .client_finalized = on_finalized,
                .abort = on_abort,
                .fence_nb = on_fence,
                .direct_modex = on_direct_modex,
                .publish = on_publish,
                .lookup = on_lookup,
                .unpublish = on_unpublish,
                .connect = on_connect,
                .disconnect = on_connect,
                .log = on_log,
                .job_control = on_job_control,
            },
    };
    return &padded.module;
}

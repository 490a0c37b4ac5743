/* libpmix makes its upcalls on a thread of its own, where nothing may block. So each is copied into
 * a `struct upcall`, in our own terms, and posted to the step's loop. The first half of this file
 * runs on the loop, and serves those. The second half runs on libpmix's thread, and makes them. */
#include "daemon/step/pmix/pmix_upcalls.h"

#include <pmix.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/job/first_error.h"
#include "daemon/step/kvs/collectives.h"
#include "daemon/step/stdio/output_relay.h"
#include "proto/hosts/rank_list.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum upcall_kind {
    UPCALL_CONNECTED,
    UPCALL_FINALIZED,
    UPCALL_ABORT,   /* with `code` and `text` */
    UPCALL_LOG,     /* with `text` */
    UPCALL_FENCE,   /* with `fence` */
    UPCALL_REQUEST, /* with `request`, which may point to `names` */
};

struct upcall {
    struct arena arena; /* for all that the fields point to */
    enum upcall_kind kind;
    struct job *job; /* set once it is being served */
    uint32_t rank;
    int code;
    const char *text;
    uint32_t timeout_s;
    Step__Fence fence;
    Step__Names names;
    Step__Routed request;

    /* At most one of these is set, to be called with `cbdata`. */
    pmix_op_cbfunc_t op_done;
    pmix_modex_cbfunc_t modex_done;
    pmix_lookup_cbfunc_t lookup_done;
    void *cbdata;
};

/* Only the loop changes `job`, so only libpmix's thread needs the lock to read it. That thread
 * looks only at fields that never change. */
static struct {
    pthread_mutex_t lock;
    struct job *job;
} current = {.lock = PTHREAD_MUTEX_INITIALIZER};

void pmix_upcalls_set_job(struct job *job)
{
    pthread_mutex_lock(&current.lock);
    current.job = job;
    pthread_mutex_unlock(&current.lock);
}

/* Either thread may call it. */
static void destroy_upcall(void *arg)
{
    struct upcall *upcall = arg;
    arena_release(&upcall->arena);
    free(upcall);
}

static pmix_status_t status_of_result(Step__Result result)
{
    switch (result) {
    case STEP__RESULT__OK:
        return PMIX_SUCCESS;
    case STEP__RESULT__DUPLICATE:
        return PMIX_ERR_DUPLICATE_KEY;
    case STEP__RESULT__TIMED_OUT:
        return PMIX_ERR_TIMEOUT;
    case STEP__RESULT__NO_ROOM:
        return PMIX_ERR_OUT_OF_RESOURCE;
    default:
        return PMIX_ERR_NOT_FOUND;
    }
}

static void unpack_value(ProtobufCBinaryData packed, pmix_value_t *value)
{
    /* PMIx_Data_load takes the bytes over, so it gets a copy. */
    pmix_data_buffer_t buffer = {0};
    pmix_byte_object_t bytes = {.bytes = xcalloc(packed.len, 1), .size = packed.len};
    if (packed.len)
        memcpy(bytes.bytes, packed.data, packed.len);
    PMIx_Data_load(&buffer, &bytes);
    PMIx_Data_unpack(NULL, &buffer, value, &(int32_t){1}, PMIX_VALUE);
    free(buffer.base_ptr);
}

static void complete_lookup(const struct upcall *upcall, const Step__Answer *answer)
{
    pmix_pdata_t *found = xcalloc(answer->n_names, sizeof *found);
    for (size_t i = 0; i < answer->n_names; i++) {
        text_copy(found[i].proc.nspace, sizeof found[i].proc.nspace, upcall->job->spec->name);
        found[i].proc.rank = answer->names[i]->publisher;
        text_copy(found[i].key, sizeof found[i].key, answer->names[i]->key);
        unpack_value(answer->names[i]->value, &found[i].value);
    }
    upcall->lookup_done(status_of_result(answer->result), found, answer->n_names, upcall->cbdata);
    for (size_t i = 0; i < answer->n_names; i++)
        PMIx_Value_destruct(&found[i].value);
    free(found);
}

/* libpmix reads the data later, on its own thread, and then destroys the upcall. */
static void complete_with_data(struct upcall *upcall, const Step__Answer *answer)
{
    const char *data = NULL;
    if (answer->data.len)
        data = check_oom(arena_copy(&upcall->arena, answer->data.data, answer->data.len));
    upcall->modex_done(status_of_result(answer->result), data, answer->data.len, upcall->cbdata,
                       destroy_upcall, upcall);
}

/* Gives libpmix the answer, and takes the upcall. */
static void complete_upcall(void *arg, const Step__Answer *answer)
{
    struct upcall *upcall = arg;
    if (upcall->modex_done) {
        complete_with_data(upcall, answer);
        return;
    }
    if (upcall->lookup_done)
        complete_lookup(upcall, answer);
    else if (upcall->op_done)
        upcall->op_done(status_of_result(answer->result), upcall->cbdata);
    destroy_upcall(upcall);
}

static void acknowledge_upcall(void *upcall)
{
    complete_upcall(upcall, &(Step__Answer)STEP__ANSWER__INIT);
}

static void relay_log(const struct upcall *upcall)
{
    if (upcall->job->done)
        return;
    Step__Output output = STEP__OUTPUT__INIT;
    output.rank = upcall->rank;
    output.is_error = true;
    output.data = BYTES(upcall->text, strnlen(upcall->text, STEP_CHUNK));
    output_relay_send(upcall->job->output, &output);
}

/* For the upcalls that tell us something of a rank, and need no answer from another step. */
static void serve_rank_event(struct upcall *upcall, struct rank *rank)
{
    switch (upcall->kind) {
    case UPCALL_ABORT:
        first_error_report_abort(rank, upcall->code, upcall->text, acknowledge_upcall, upcall);
        return;
    case UPCALL_CONNECTED:
        rank->initialized = true;
        rank->finalized = false;
        break;
    case UPCALL_FINALIZED:
        rank->finalized = true;
        break;
    default:
        relay_log(upcall);
        break;
    }
    acknowledge_upcall(upcall);
}

static void serve_upcall(void *arg)
{
    struct upcall *upcall = arg;
    struct job *job = current.job;
    if (!job) {
        /* Its rank has ended, so nobody waits for an answer. */
        destroy_upcall(upcall);
        return;
    }
    /* libpmix can't be trusted to forget a client. */
    job->spent = true;
    upcall->job = job;
    struct collectives_callback callback = {complete_upcall, upcall, upcall->timeout_s};
    struct rank *rank = job_find_rank(job, upcall->rank);
    if (upcall->kind == UPCALL_FENCE)
        collectives_fence(job->collectives, &upcall->fence, callback);
    else if (upcall->kind == UPCALL_REQUEST)
        collectives_request(job->collectives, &upcall->request, callback);
    else if (rank)
        serve_rank_event(upcall, rank);
    else
        acknowledge_upcall(upcall);
}

/* From here on, everything runs on libpmix's thread. */

static bool is_in_job(const pmix_proc_t *proc, bool allows_wildcard)
{
    bool is_in = false;
    pthread_mutex_lock(&current.lock);
    const struct job *job = current.job;
    if (job && strncmp(proc->nspace, job->spec->name, PMIX_MAX_NSLEN) == 0)
        is_in = proc->rank == PMIX_RANK_WILDCARD ? allows_wildcard : proc->rank < job->layout.size;
    pthread_mutex_unlock(&current.lock);
    return is_in;
}

static const pmix_value_t *find_info(const pmix_info_t *info, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(info[i].key, key) == 0)
            return &info[i].value;
    return NULL;
}

/* Returns 0 for anything but a positive number, and for NULL. */
static uint32_t positive_number_in(const pmix_value_t *value)
{
    if (!value)
        return 0;
    bool is_number = value->type == PMIX_INT || value->type == PMIX_INT32 ||
                     value->type == PMIX_UINT || value->type == PMIX_UINT32;
    return is_number && value->data.integer > 0 ? (uint32_t)value->data.integer : 0;
}

static struct upcall *create_upcall(enum upcall_kind kind, uint32_t rank, const pmix_info_t *info,
                                    size_t count, void *cbdata)
{
    struct upcall *upcall = xcalloc(1, sizeof *upcall);
    *upcall = (struct upcall){.kind = kind, .rank = rank, .cbdata = cbdata};
    upcall->timeout_s = positive_number_in(find_info(info, count, PMIX_TIMEOUT));
    step__fence__init(&upcall->fence);
    step__names__init(&upcall->names);
    step__routed__init(&upcall->request);
    upcall->names.rank = rank;
    return upcall;
}

/* Takes the upcall, and returns what tells libpmix that its callback will come later. */
static pmix_status_t post_upcall(struct upcall *upcall)
{
    loop_post(serve_upcall, upcall);
    return PMIX_SUCCESS;
}

static pmix_status_t on_client_connected(const pmix_proc_t *proc, void *object,
                                         pmix_op_cbfunc_t done, void *cbdata)
{
    /* The folder is made only now, since most programs never need it. */
    pthread_mutex_lock(&current.lock);
    if (current.job)
        mkdir(current.job->folder, 0700);
    pthread_mutex_unlock(&current.lock);
    post_upcall(create_upcall(UPCALL_CONNECTED, proc->rank, NULL, 0, NULL));
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_client_finalized(const pmix_proc_t *proc, void *object,
                                         pmix_op_cbfunc_t done, void *cbdata)
{
    post_upcall(create_upcall(UPCALL_FINALIZED, proc->rank, NULL, 0, NULL));
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_abort(const pmix_proc_t *proc, void *object, int code, const char *reason,
                              pmix_proc_t *victims, size_t count, pmix_op_cbfunc_t done,
                              void *cbdata)
{
    struct upcall *upcall = create_upcall(UPCALL_ABORT, proc->rank, NULL, 0, cbdata);
    upcall->code = code;
    upcall->text = "";
    if (reason && strcmp(reason, "N/A") != 0)
        upcall->text = check_oom(arena_strdup(&upcall->arena, reason));
    upcall->op_done = done;
    return post_upcall(upcall);
}

/* Returns NULL if `procs` names a process of another job. */
static struct upcall *create_fence(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                                   size_t info_count, void *cbdata)
{
    bool is_whole_job = count == 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_in_job(&procs[i], true))
            return NULL;
        if (procs[i].rank == PMIX_RANK_WILDCARD)
            is_whole_job = true;
    }
    struct upcall *upcall = create_upcall(UPCALL_FENCE, 0, info, info_count, cbdata);
    if (is_whole_job)
        return upcall;
    upcall->fence.ranks = check_oom(arena_alloc(&upcall->arena, count * sizeof(uint32_t)));
    upcall->fence.n_ranks = count;
    for (size_t i = 0; i < count; i++)
        upcall->fence.ranks[i] = procs[i].rank;
    qsort(upcall->fence.ranks, count, sizeof(uint32_t), rank_list_compare);
    return upcall;
}

/* libpmix hands `data` over to us. */
static pmix_status_t on_fence(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                              size_t info_count, char *data, size_t size, pmix_modex_cbfunc_t done,
                              void *cbdata)
{
    struct upcall *upcall = create_fence(procs, count, info, info_count, cbdata);
    if (upcall && size)
        upcall->fence.data = BYTES(check_oom(arena_copy(&upcall->arena, data, size)), size);
    free(data);
    if (!upcall)
        return PMIX_ERR_NOT_SUPPORTED;
    upcall->modex_done = done;
    return post_upcall(upcall);
}

/* Within one job, connecting and disconnecting are only fences. */
static pmix_status_t on_connect(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                                size_t info_count, pmix_op_cbfunc_t done, void *cbdata)
{
    struct upcall *upcall = create_fence(procs, count, info, info_count, cbdata);
    if (!upcall)
        return PMIX_ERR_NOT_SUPPORTED;
    upcall->op_done = done;
    return post_upcall(upcall);
}

static pmix_status_t on_direct_modex(const pmix_proc_t *proc, const pmix_info_t *info, size_t count,
                                     pmix_modex_cbfunc_t done, void *cbdata)
{
    if (!is_in_job(proc, false))
        return PMIX_ERR_NOT_FOUND;
    struct upcall *upcall = create_upcall(UPCALL_REQUEST, proc->rank, info, count, cbdata);
    upcall->request.body_case = STEP__ROUTED__BODY_MODEX_OF;
    upcall->request.modex_of = proc->rank;
    upcall->modex_done = done;
    return post_upcall(upcall);
}

static void begin_kvs_request(struct upcall *upcall, Step__Routed__BodyCase kind, size_t max_names)
{
    upcall->names.names =
        check_oom(arena_alloc(&upcall->arena, (max_names + 1) * sizeof(Step__Name *)));
    upcall->request.body_case = kind;
    upcall->request.publish = &upcall->names; /* `lookup` and `unpublish` are the same member */
}

static Step__Name *add_name(struct upcall *upcall, const char *key)
{
    Step__Name *name = check_oom(arena_alloc(&upcall->arena, sizeof *name));
    step__name__init(name);
    name->key = check_oom(arena_strdup(&upcall->arena, key));
    upcall->names.names[upcall->names.n_names++] = name;
    return name;
}

/* `keys` may be NULL. */
static void request_keys(struct upcall *upcall, Step__Routed__BodyCase kind, char **keys)
{
    size_t count = 0;
    while (keys && keys[count])
        count++;
    begin_kvs_request(upcall, kind, count);
    for (size_t i = 0; i < count; i++)
        add_name(upcall, keys[i]);
}

/* PMIx_Publish has the names and the options for them in one list. */
static bool is_publish_option(const char *key)
{
    static const char *const options[] = {
        PMIX_RANGE,          PMIX_PERSISTENCE,   PMIX_TIMEOUT,
        PMIX_USERID,         PMIX_GRPID,         PMIX_ACCESS_PERMISSIONS,
        PMIX_ACCESS_USERIDS, PMIX_ACCESS_GRPIDS, NULL};
    return text_is_one_of(key, options);
}

static pmix_status_t add_packed_name(struct upcall *upcall, const pmix_info_t *info)
{
    pmix_data_buffer_t packed = {0};
    pmix_status_t status = PMIx_Data_pack(NULL, &packed, (void *)&info->value, 1, PMIX_VALUE);
    if (status == PMIX_SUCCESS) {
        char *value = check_oom(arena_copy(&upcall->arena, packed.base_ptr, packed.bytes_used));
        add_name(upcall, info->key)->value = BYTES(value, packed.bytes_used);
    }
    free(packed.base_ptr);
    return status;
}

static pmix_status_t on_publish(const pmix_proc_t *proc, const pmix_info_t *info, size_t count,
                                pmix_op_cbfunc_t done, void *cbdata)
{
    struct upcall *upcall = create_upcall(UPCALL_REQUEST, proc->rank, info, count, cbdata);
    const pmix_value_t *persistence = find_info(info, count, PMIX_PERSISTENCE);
    upcall->names.read_once = persistence && persistence->data.persist == PMIX_PERSIST_FIRST_READ;
    begin_kvs_request(upcall, STEP__ROUTED__BODY_PUBLISH, count);
    for (size_t i = 0; i < count; i++) {
        if (is_publish_option(info[i].key))
            continue;
        pmix_status_t status = add_packed_name(upcall, &info[i]);
        if (status != PMIX_SUCCESS) {
            destroy_upcall(upcall);
            return status;
        }
    }
    upcall->op_done = done;
    return post_upcall(upcall);
}

/* PMIX_WAIT is a number of keys, of which 0 stands for all, or else a flag. */
static uint32_t count_keys_to_wait_for(const pmix_value_t *wait, uint32_t all)
{
    if (!wait)
        return 0;
    if (wait->type == PMIX_BOOL && !wait->data.flag)
        return 0;
    uint32_t wanted = positive_number_in(wait);
    return wanted && wanted < all ? wanted : all;
}

static pmix_status_t on_lookup(const pmix_proc_t *proc, char **keys, const pmix_info_t *info,
                               size_t count, pmix_lookup_cbfunc_t done, void *cbdata)
{
    struct upcall *upcall = create_upcall(UPCALL_REQUEST, proc->rank, info, count, cbdata);
    request_keys(upcall, STEP__ROUTED__BODY_LOOKUP, keys);
    upcall->names.wait_for =
        count_keys_to_wait_for(find_info(info, count, PMIX_WAIT), (uint32_t)upcall->names.n_names);
    upcall->lookup_done = done;
    return post_upcall(upcall);
}

static pmix_status_t on_unpublish(const pmix_proc_t *proc, char **keys, const pmix_info_t *info,
                                  size_t count, pmix_op_cbfunc_t done, void *cbdata)
{
    struct upcall *upcall = create_upcall(UPCALL_REQUEST, proc->rank, info, count, cbdata);
    request_keys(upcall, STEP__ROUTED__BODY_UNPUBLISH, keys);
    upcall->op_done = done;
    return post_upcall(upcall);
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
    const pmix_value_t *text = find_info(data, count, PMIX_LOG_STDERR);
    bool has_text = text && text->type == PMIX_STRING && text->data.string;
    if (!has_text || !is_in_job(proc, false)) {
        if (done)
            done(PMIX_ERR_NOT_SUPPORTED, cbdata);
        return;
    }
    struct upcall *upcall = create_upcall(UPCALL_LOG, proc->rank, NULL, 0, cbdata);
    upcall->text = check_oom(arena_strdup(&upcall->arena, text->data.string));
    upcall->op_done = done;
    post_upcall(upcall);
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
                .client_connected = on_client_connected,
                .client_finalized = on_client_finalized,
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

#include "daemon/step/pmix_upcalls.h"

#include <pmix.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <uv.h>

#include "daemon/step/exchange.h"
#include "daemon/step/relay.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

struct deferred {
    STAILQ_ENTRY(deferred) next;
    void (*work)(void *arg);
    void *arg;
};

/* A copy of what libpmix passed. */
struct upcall {
    struct arena arena;
    void (*handle)(struct upcall *call, struct job *job);
    uint32_t rank;
    int code;
    const char *text;
    uint32_t timeout_s;
    Step__Fence fence;
    Step__Names names;
    Step__Routed question;

    /* One of these is to be called with `cbdata`. */
    pmix_op_cbfunc_t op_done;
    pmix_modex_cbfunc_t modex_done;
    pmix_lookup_cbfunc_t lookup_done;
    void *cbdata;
};

static struct {
    pthread_mutex_t lock;
    STAILQ_HEAD(, deferred) queue;
    uv_async_t bell;
    struct job *job;
    /* Under the lock, for libpmix's thread. */
    pmix_nspace_t nspace;
    uint32_t size;
} host = {.lock = PTHREAD_MUTEX_INITIALIZER, .queue = STAILQ_HEAD_INITIALIZER(host.queue)};

void pmix_upcalls_defer(void (*work)(void *arg), void *arg)
{
    struct deferred *deferred = must_calloc(1, sizeof *deferred);
    *deferred = (struct deferred){.work = work, .arg = arg};
    pthread_mutex_lock(&host.lock);
    STAILQ_INSERT_TAIL(&host.queue, deferred, next);
    pthread_mutex_unlock(&host.lock);
    uv_async_send(&host.bell);
}

void pmix_upcalls_run(void)
{
    for (;;) {
        pthread_mutex_lock(&host.lock);
        struct deferred *deferred = STAILQ_FIRST(&host.queue);
        if (deferred)
            STAILQ_REMOVE_HEAD(&host.queue, next);
        pthread_mutex_unlock(&host.lock);
        if (!deferred)
            return;
        deferred->work(deferred->arg);
        free(deferred);
    }
}

void pmix_upcalls_serve(struct job *job)
{
    pthread_mutex_lock(&host.lock);
    host.job = job;
    host.size = job ? job->layout.size : 0;
    text_copy(host.nspace, sizeof host.nspace, job ? job->spec->name : "");
    pthread_mutex_unlock(&host.lock);
}

/* On the step's loop. */

static void free_upcall(void *arg)
{
    struct upcall *call = arg;
    arena_release(&call->arena);
    free(call);
}

static pmix_status_t status_of(Step__Result result)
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
    pmix_data_buffer_t buffer = {0};
    pmix_byte_object_t bytes = {.bytes = must_calloc(packed.len, 1), .size = packed.len};
    if (packed.len)
        memcpy(bytes.bytes, packed.data, packed.len);
    PMIx_Data_load(&buffer, &bytes);
    PMIx_Data_unpack(NULL, &buffer, value, &(int32_t){1}, PMIX_VALUE);
    free(buffer.base_ptr);
}

static void finish_lookup(const struct upcall *call, const Step__Answer *answer)
{
    pmix_pdata_t *found = must_calloc(answer->n_names, sizeof *found);
    for (size_t i = 0; i < answer->n_names; i++) {
        text_copy(found[i].proc.nspace, sizeof found[i].proc.nspace, host.nspace);
        found[i].proc.rank = answer->names[i]->publisher;
        text_copy(found[i].key, sizeof found[i].key, answer->names[i]->key);
        unpack_value(answer->names[i]->value, &found[i].value);
    }
    call->lookup_done(status_of(answer->result), found, answer->n_names, call->cbdata);
    for (size_t i = 0; i < answer->n_names; i++)
        PMIx_Value_destruct(&found[i].value);
    free(found);
}

static void on_answer(void *arg, const Step__Answer *answer)
{
    struct upcall *call = arg;
    if (call->modex_done) {
        size_t size = answer->data.len;
        const char *data = size ? must(arena_copy(&call->arena, answer->data.data, size)) : NULL;
        call->modex_done(status_of(answer->result), data, size, call->cbdata, free_upcall, call);
        return;
    }
    if (call->lookup_done)
        finish_lookup(call, answer);
    else if (call->op_done)
        call->op_done(status_of(answer->result), call->cbdata);
    free_upcall(call);
}

static void acknowledge(struct upcall *call)
{
    on_answer(call, &(Step__Answer)STEP__ANSWER__INIT);
}

static void handle_connected(struct upcall *call, struct job *job)
{
    struct rank *rank = job_find_rank(job, call->rank);
    if (rank) {
        rank->joined = true;
        rank->finalized = false;
    }
    acknowledge(call);
}

static void handle_finalized(struct upcall *call, struct job *job)
{
    struct rank *rank = job_find_rank(job, call->rank);
    if (rank)
        rank->finalized = true;
    acknowledge(call);
}

static void handle_abort(struct upcall *call, struct job *job)
{
    const struct rank *rank = job_find_rank(job, call->rank);
    if (rank)
        job_abort(rank, call->code, call->text);
    acknowledge(call);
}

static void handle_log(struct upcall *call, struct job *job)
{
    Step__Output output = STEP__OUTPUT__INIT;
    output.rank = call->rank;
    output.is_error = true;
    output.data = BYTES(call->text, strnlen(call->text, STEP_CHUNK));
    if (!job->done)
        relay_add_output(job->relay, &output);
    acknowledge(call);
}

static void handle_fence(struct upcall *call, struct job *job)
{
    exchange_fence(job->exchange, &call->fence, (struct asker){on_answer, call, call->timeout_s});
}

static void handle_question(struct upcall *call, struct job *job)
{
    exchange_ask(job->exchange, &call->question, (struct asker){on_answer, call, call->timeout_s});
}

static void handle(void *arg)
{
    struct upcall *call = arg;
    if (!host.job) {
        free_upcall(call);
        return;
    }
    host.job->spent = true;
    call->handle(call, host.job);
}

/* On libpmix's thread. */

static bool is_ours(const pmix_proc_t *proc, bool may_be_all)
{
    pthread_mutex_lock(&host.lock);
    bool ours = strncmp(proc->nspace, host.nspace, PMIX_MAX_NSLEN) == 0 &&
                (proc->rank < host.size || (may_be_all && proc->rank == PMIX_RANK_WILDCARD));
    pthread_mutex_unlock(&host.lock);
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

static struct upcall *begin(void (*handler)(struct upcall *, struct job *), uint32_t rank,
                            const pmix_info_t *info, size_t count, void *cbdata)
{
    struct upcall *call = must_calloc(1, sizeof *call);
    *call = (struct upcall){
        .handle = handler,
        .rank = rank,
        .timeout_s = number_in(find_directive(info, count, PMIX_TIMEOUT)),
        .fence = STEP__FENCE__INIT,
        .names = STEP__NAMES__INIT,

        .cbdata = cbdata,
    };
    step__routed__init(&call->question);
    call->names.rank = rank;
    return call;
}

static pmix_status_t post(struct upcall *call, pmix_op_cbfunc_t op_done)
{
    call->op_done = op_done;
    pmix_upcalls_defer(handle, call);
    return PMIX_SUCCESS;
}

static pmix_status_t on_connected(const pmix_proc_t *proc, void *object, pmix_op_cbfunc_t done,
                                  void *cbdata)
{
    /* The folder is made only now, since most programs never need it. */
    pthread_mutex_lock(&host.lock);
    if (host.job)
        mkdir(host.job->folder, 0700);
    pthread_mutex_unlock(&host.lock);
    post(begin(handle_connected, proc->rank, NULL, 0, NULL), NULL);
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_finalized(const pmix_proc_t *proc, void *object, pmix_op_cbfunc_t done,
                                  void *cbdata)
{
    post(begin(handle_finalized, proc->rank, NULL, 0, NULL), NULL);
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_abort(const pmix_proc_t *proc, void *object, int code, const char *reason,
                              pmix_proc_t *victims, size_t count, pmix_op_cbfunc_t done,
                              void *cbdata)
{
    struct upcall *call = begin(handle_abort, proc->rank, NULL, 0, cbdata);
    call->code = code;
    bool has_reason = reason && strcmp(reason, "N/A") != 0;
    call->text = must(arena_strdup(&call->arena, has_reason ? reason : ""));
    return post(call, done);
}

static int compare_ranks(const void *left, const void *right)
{
    uint32_t first = *(const uint32_t *)left;
    uint32_t second = *(const uint32_t *)right;
    return (first > second) - (first < second);
}

/* NULL if it names a process of another job. */
static struct upcall *begin_fence(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                                  size_t info_count, void *cbdata)
{
    bool is_all = false;
    for (size_t i = 0; i < count; i++) {
        if (!is_ours(&procs[i], true))
            return NULL;
        is_all |= procs[i].rank == PMIX_RANK_WILDCARD;
    }
    struct upcall *call = begin(handle_fence, 0, info, info_count, cbdata);
    if (is_all || count == 0)
        return call;
    call->fence.ranks = must(arena_alloc(&call->arena, count * sizeof(uint32_t)));
    call->fence.n_ranks = count;
    for (size_t i = 0; i < count; i++)
        call->fence.ranks[i] = procs[i].rank;
    qsort(call->fence.ranks, count, sizeof(uint32_t), compare_ranks);
    return call;
}

static pmix_status_t on_fence(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                              size_t info_count, char *data, size_t size, pmix_modex_cbfunc_t done,
                              void *cbdata)
{
    struct upcall *call = begin_fence(procs, count, info, info_count, cbdata);
    if (!call)
        return PMIX_ERR_NOT_SUPPORTED;
    if (size)
        call->fence.data = BYTES(must(arena_copy(&call->arena, data, size)), size);
    call->modex_done = done;
    return post(call, NULL);
}

/* Within one job, connecting and disconnecting are only fences. */
static pmix_status_t on_connect(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                                size_t info_count, pmix_op_cbfunc_t done, void *cbdata)
{
    struct upcall *call = begin_fence(procs, count, info, info_count, cbdata);
    return call ? post(call, done) : PMIX_ERR_NOT_SUPPORTED;
}

static pmix_status_t on_direct_modex(const pmix_proc_t *proc, const pmix_info_t *info, size_t count,
                                     pmix_modex_cbfunc_t done, void *cbdata)
{
    if (!is_ours(proc, false))
        return PMIX_ERR_NOT_FOUND;
    struct upcall *call = begin(handle_question, proc->rank, info, count, cbdata);
    call->question.body_case = STEP__ROUTED__BODY_MODEX_OF;
    call->question.modex_of = proc->rank;
    call->modex_done = done;
    return post(call, NULL);
}

static void ask_about_names(struct upcall *call, Step__Routed__BodyCase kind, size_t most)
{
    call->names.names = must(arena_alloc(&call->arena, (most + 1) * sizeof(Step__Name *)));
    call->question.body_case = kind;
    call->question.publish = &call->names; /* the three kinds share their place */
}

static Step__Name *add_name(struct upcall *call, const char *key)
{
    Step__Name *name = must(arena_alloc(&call->arena, sizeof *name));
    step__name__init(name);
    name->key = must(arena_strdup(&call->arena, key));
    return call->names.names[call->names.n_names++] = name;
}

static void ask_about_keys(struct upcall *call, Step__Routed__BodyCase kind, char **keys)
{
    size_t count = 0;
    while (keys && keys[count])
        count++;
    ask_about_names(call, kind, count);
    for (size_t i = 0; i < count; i++)
        add_name(call, keys[i]);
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
    struct upcall *call = begin(handle_question, proc->rank, info, count, cbdata);
    const pmix_value_t *persistence = find_directive(info, count, PMIX_PERSISTENCE);
    call->names.read_once = persistence && persistence->data.persist == PMIX_PERSIST_FIRST_READ;
    ask_about_names(call, STEP__ROUTED__BODY_PUBLISH, count);
    for (size_t i = 0; i < count; i++) {
        if (is_directive(info[i].key))
            continue;
        pmix_data_buffer_t packed = {0};
        pmix_status_t status = PMIx_Data_pack(NULL, &packed, (void *)&info[i].value, 1, PMIX_VALUE);
        if (status == PMIX_SUCCESS)
            add_name(call, info[i].key)->value =
                BYTES(must(arena_copy(&call->arena, packed.base_ptr, packed.bytes_used)),
                      packed.bytes_used);
        free(packed.base_ptr);
        if (status != PMIX_SUCCESS) {
            free_upcall(call);
            return status;
        }
    }
    return post(call, done);
}

static pmix_status_t on_lookup(const pmix_proc_t *proc, char **keys, const pmix_info_t *info,
                               size_t count, pmix_lookup_cbfunc_t done, void *cbdata)
{
    struct upcall *call = begin(handle_question, proc->rank, info, count, cbdata);
    ask_about_keys(call, STEP__ROUTED__BODY_LOOKUP, keys);
    const pmix_value_t *wait = find_directive(info, count, PMIX_WAIT);
    if (wait && !(wait->type == PMIX_BOOL && !wait->data.flag)) {
        uint32_t wanted = number_in(wait);
        uint32_t all = (uint32_t)call->names.n_names;
        call->names.wait_for = wanted && wanted < all ? wanted : all;
    }
    call->lookup_done = done;
    return post(call, NULL);
}

static pmix_status_t on_unpublish(const pmix_proc_t *proc, char **keys, const pmix_info_t *info,
                                  size_t count, pmix_op_cbfunc_t done, void *cbdata)
{
    struct upcall *call = begin(handle_question, proc->rank, info, count, cbdata);
    ask_about_keys(call, STEP__ROUTED__BODY_UNPUBLISH, keys);
    return post(call, done);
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
    struct upcall *call = begin(handle_log, proc->rank, NULL, 0, cbdata);
    call->text = must(arena_strdup(&call->arena, text->data.string));
    post(call, done);
}

static void on_bell(uv_async_t *bell)
{
    pmix_upcalls_run();
}

pmix_server_module_t *pmix_upcalls_start(void)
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
    uv_async_init(uv_default_loop(), &host.bell, on_bell);
    return &padded.module;
}

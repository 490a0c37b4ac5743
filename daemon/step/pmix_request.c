#include "daemon/step/pmix_request.h"

#include <pmix.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/step/job/first_error.h"
#include "daemon/step/kvs/collectives.h"
#include "daemon/step/stdio/output_relay.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

struct pmix_request *pmix_request_create(enum request_kind kind, uint32_t rank, void *cbdata)
{
    struct pmix_request *request = xcalloc(1, sizeof *request);
    *request = (struct pmix_request){.kind = kind, .rank = rank, .cbdata = cbdata};
    step__fence__init(&request->fence);
    step__names__init(&request->names);
    step__routed__init(&request->question);
    request->names.rank = rank;
    return request;
}

void pmix_request_destroy(struct pmix_request *request)
{
    arena_release(&request->arena);
    free(request);
}

static void release(void *request)
{
    pmix_request_destroy(request);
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
    pmix_byte_object_t bytes = {.bytes = xcalloc(packed.len, 1), .size = packed.len};
    if (packed.len)
        memcpy(bytes.bytes, packed.data, packed.len);
    PMIx_Data_load(&buffer, &bytes);
    PMIx_Data_unpack(NULL, &buffer, value, &(int32_t){1}, PMIX_VALUE);
    free(buffer.base_ptr);
}

static void finish_lookup(const struct pmix_request *request, const Step__Answer *answer)
{
    pmix_pdata_t *found = xcalloc(answer->n_names, sizeof *found);
    for (size_t i = 0; i < answer->n_names; i++) {
        text_copy(found[i].proc.nspace, sizeof found[i].proc.nspace, request->job->spec->name);
        found[i].proc.rank = answer->names[i]->publisher;
        text_copy(found[i].key, sizeof found[i].key, answer->names[i]->key);
        unpack_value(answer->names[i]->value, &found[i].value);
    }
    request->lookup_done(status_of(answer->result), found, answer->n_names, request->cbdata);
    for (size_t i = 0; i < answer->n_names; i++)
        PMIx_Value_destruct(&found[i].value);
    free(found);
}

static void on_answer(void *arg, const Step__Answer *answer)
{
    struct pmix_request *request = arg;
    if (request->modex_done) {
        size_t size = answer->data.len;
        const char *data =
            size ? check_oom(arena_copy(&request->arena, answer->data.data, size)) : NULL;
        request->modex_done(status_of(answer->result), data, size, request->cbdata, release,
                            request);
        return;
    }
    if (request->lookup_done)
        finish_lookup(request, answer);
    else if (request->op_done)
        request->op_done(status_of(answer->result), request->cbdata);
    pmix_request_destroy(request);
}

static void relay_log(const struct pmix_request *request)
{
    Step__Output output = STEP__OUTPUT__INIT;
    output.rank = request->rank;
    output.is_error = true;
    output.data = BYTES(request->text, strnlen(request->text, STEP_CHUNK));
    if (!request->job->done)
        relay_add_output(request->job->relay, &output);
}

/* What a rank tells us, and needs only to have acknowledged. */
static void take_note(const struct pmix_request *request, struct rank *rank)
{
    if (request->kind == REQUEST_CONNECTED) {
        rank->joined = true;
        rank->finalized = false;
    } else if (request->kind == REQUEST_FINALIZED) {
        rank->finalized = true;
    } else {
        relay_log(request);
    }
}

void pmix_request_serve(struct pmix_request *request, struct job *job)
{
    if (!job) {
        pmix_request_destroy(request);
        return;
    }
    job->spent = true;
    request->job = job;
    struct rank *rank = job_find_rank(job, request->rank);
    struct asker asker = {on_answer, request, request->timeout_s};
    if (request->kind == REQUEST_FENCE) {
        exchange_fence(job->exchange, &request->fence, asker);
    } else if (request->kind == REQUEST_QUESTION) {
        exchange_ask(job->exchange, &request->question, asker);
    } else if (request->kind == REQUEST_ABORT && rank) {
        blame_abort(rank, request->code, request->text, &asker);
    } else {
        if (rank)
            take_note(request, rank);
        on_answer(request, &(Step__Answer)STEP__ANSWER__INIT);
    }
}

/* A step that has started a PMIx server ends with its job, so the job outlives every upcall. */
#include "daemon/step/pmix/pmix_upcall.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/kvs/collectives.h"
#include "daemon/step/pmix/pmix_jobs.h"
#include "proto/util/program.h"

static struct job *served_job;

void pmix_upcall_set_job(struct job *job)
{
    served_job = job;
}

struct job *pmix_upcall_job(void)
{
    return served_job;
}

pmix_status_t pmix_upcall_status(const Step__Answer *answer)
{
    switch (answer->result) {
    case STEP__RESULT__OK:
        return PMIX_SUCCESS;
    case STEP__RESULT__DUPLICATE:
        return PMIX_ERR_DUPLICATE_KEY;
    case STEP__RESULT__TIMED_OUT:
        return PMIX_ERR_TIMEOUT;
    case STEP__RESULT__NO_ROOM:
        return PMIX_ERR_OUT_OF_RESOURCE;
    case STEP__RESULT__UNREACHABLE:
        return PMIX_ERR_UNREACH;
    case STEP__RESULT__NOT_STARTED:
        return PMIX_ERR_JOB_FAILED_TO_LAUNCH;
    default:
        return PMIX_ERR_NOT_FOUND;
    }
}

static void complete_op(struct upcall *upcall, const Step__Answer *answer)
{
    if (upcall->done.op)
        upcall->done.op(pmix_upcall_status(answer), upcall->cbdata);
    pmix_upcall_destroy(upcall);
}

struct upcall *pmix_upcall_create(uint32_t rank, struct info_list info, void *cbdata)
{
    struct upcall *upcall = xcalloc(1, sizeof *upcall);
    *upcall = (struct upcall){.job = served_job,
                              .rank = rank,
                              .timeout_s = pmix_info_number(info, PMIX_TIMEOUT),
                              .complete = complete_op,
                              .cbdata = cbdata};
    step__fence__init(&upcall->fence);
    step__routed__init(&upcall->request);
    return upcall;
}

void pmix_upcall_destroy(void *upcall)
{
    arena_release(&((struct upcall *)upcall)->arena);
    free(upcall);
}

void *pmix_upcall_alloc(struct upcall *upcall, size_t size)
{
    return memset(check_oom(arena_alloc(&upcall->arena, size + 1)), 0, size);
}

char *pmix_upcall_strdup(struct upcall *upcall, const char *text)
{
    return check_oom(arena_strdup(&upcall->arena, text ? text : ""));
}

ProtobufCBinaryData pmix_upcall_keep(struct upcall *upcall, struct buffer *bytes)
{
    size_t size = bytes->size;
    char *kept = check_oom(arena_copy(&upcall->arena, xbuffer_text(bytes), size));
    buffer_release(bytes);
    return BYTES(kept, size);
}

static void on_answer(void *arg, const Step__Answer *answer)
{
    struct upcall *upcall = arg;
    pmix_jobs_add_others(answer);
    upcall->complete(upcall, answer);
}

void pmix_upcall_acknowledge(void *upcall)
{
    on_answer(upcall, &(Step__Answer)STEP__ANSWER__INIT);
}

static void serve_fence(void *arg)
{
    struct upcall *upcall = arg;
    collectives_fence(upcall->job->collectives, &upcall->fence,
                      (struct collectives_callback){on_answer, upcall, upcall->timeout_s});
}

static void serve_request(void *arg)
{
    struct upcall *upcall = arg;
    collectives_request(upcall->job->collectives, &upcall->request,
                        (struct collectives_callback){on_answer, upcall, upcall->timeout_s});
}

pmix_status_t pmix_upcall_post(struct upcall *upcall, void (*serve)(void *upcall))
{
    loop_post(serve, upcall);
    return PMIX_SUCCESS;
}

pmix_status_t pmix_upcall_post_fence(struct upcall *upcall)
{
    return pmix_upcall_post(upcall, serve_fence);
}

pmix_status_t pmix_upcall_post_request(struct upcall *upcall)
{
    return pmix_upcall_post(upcall, serve_request);
}

static void send_refusal(void *what)
{
    job_report_unserved(served_job, "PMIx", what);
    free(what);
}

pmix_status_t pmix_upcall_refuse(const char *format, ...)
{
    struct error what;
    va_list args;
    va_start(args, format);
    error_vset(&what, format, args);
    va_end(args);
    loop_post(send_refusal, xstrdup(what.text));
    return PMIX_ERR_NOT_SUPPORTED;
}

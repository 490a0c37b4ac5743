/* The upcalls that concern only the rank that makes them are here, and so are the refusals. A
 * function named on_* runs on libpmix's thread, and one named serve_* on the loop. */
#include "daemon/step/pmix/pmix_module.h"

#include <string.h>

#include "daemon/step/job/first_error.h"
#include "daemon/step/pmix/pmix_collectives.h"
#include "daemon/step/pmix/pmix_events.h"
#include "daemon/step/pmix/pmix_names.h"
#include "daemon/step/pmix/pmix_query.h"
#include "daemon/step/pmix/pmix_spawn.h"
#include "daemon/step/pmix/pmix_upcall.h"
#include "daemon/step/stdio/output_relay.h"

static struct upcall *create_plain(const pmix_proc_t *proc, pmix_op_cbfunc_t done, void *cbdata)
{
    struct upcall *upcall = pmix_upcall_create(proc->rank, (struct info_list){0}, cbdata);
    upcall->done.op = done;
    return upcall;
}

static void set_finalized(struct upcall *upcall, bool finalized)
{
    struct rank *rank = job_find_rank(upcall->job, upcall->rank);
    if (rank) {
        rank->initialized = true;
        rank->finalized = finalized;
    }
    pmix_upcall_destroy(upcall);
}

static void serve_connected(void *upcall)
{
    set_finalized(upcall, false);
}

static void serve_finalized(void *upcall)
{
    set_finalized(upcall, true);
}

static pmix_status_t on_client_connected(const pmix_proc_t *proc, void *object,
                                         pmix_op_cbfunc_t done, void *cbdata)
{
    pmix_upcall_post(create_plain(proc, NULL, NULL), serve_connected);
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_client_finalized(const pmix_proc_t *proc, void *object,
                                         pmix_op_cbfunc_t done, void *cbdata)
{
    pmix_upcall_post(create_plain(proc, NULL, NULL), serve_finalized);
    return PMIX_OPERATION_SUCCEEDED;
}

struct abort_detail {
    int code;
    const char *reason;
};

static void serve_abort(void *arg)
{
    struct upcall *upcall = arg;
    const struct abort_detail *detail = upcall->detail;
    struct rank *rank = job_find_rank(upcall->job, upcall->rank);
    if (rank)
        first_error_report_abort(rank, detail->code, detail->reason, pmix_upcall_acknowledge,
                                 upcall);
    else
        pmix_upcall_acknowledge(upcall);
}

static pmix_status_t on_abort(const pmix_proc_t *proc, void *object, int code, const char *reason,
                              pmix_proc_t *victims, size_t count, pmix_op_cbfunc_t done,
                              void *cbdata)
{
    struct upcall *upcall = create_plain(proc, done, cbdata);
    struct abort_detail *detail = pmix_upcall_alloc(upcall, sizeof *detail);
    detail->code = code;
    detail->reason = pmix_upcall_strdup(upcall, reason && strcmp(reason, "N/A") != 0 ? reason : "");
    upcall->detail = detail;
    return pmix_upcall_post(upcall, serve_abort);
}

static void serve_log(void *arg)
{
    struct upcall *upcall = arg;
    if (!upcall->job->done && job_find_rank(upcall->job, upcall->rank))
        output_relay_send(upcall->job->output, upcall->detail);
    pmix_upcall_acknowledge(upcall);
}

/* Open MPI 5 sends its help messages this way. */
static void on_log(const pmix_proc_t *proc, const pmix_info_t *data, size_t count,
                   const pmix_info_t *directives, size_t directive_count, pmix_op_cbfunc_t done,
                   void *cbdata)
{
    const char *errors = pmix_info_string((struct info_list){data, count}, PMIX_LOG_STDERR);
    const char *text =
        errors ? errors : pmix_info_string((struct info_list){data, count}, PMIX_LOG_STDOUT);
    if (!text) {
        pmix_status_t status = pmix_upcall_refuse("a log to %s", count ? data[0].key : "nowhere");
        if (done)
            done(status, cbdata);
        return;
    }
    struct upcall *upcall = create_plain(proc, done, cbdata);
    Step__Output *output = pmix_upcall_alloc(upcall, sizeof *output);
    step__output__init(output);
    output->rank = proc->rank;
    output->is_error = errors != NULL;
    output->data = BYTES(pmix_upcall_strdup(upcall, text), strnlen(text, STEP_CHUNK));
    upcall->detail = output;
    pmix_upcall_post(upcall, serve_log);
}

static void complete_query(struct upcall *upcall, const Step__Answer *jobs)
{
    pmix_query_answer(upcall->detail, jobs);
    pmix_upcall_destroy(upcall);
}

/* Every rank of an MPI session asks for the process sets, so that must not go to the head. */
static void serve_query_here(void *arg)
{
    struct upcall *upcall = arg;
    Step__Answer jobs = STEP__ANSWER__INIT;
    jobs.jobs = (Step__Job *[]){(Step__Job *)upcall->job->spec};
    jobs.n_jobs = 1;
    complete_query(upcall, &jobs);
}

static pmix_status_t on_query(pmix_proc_t *proc, pmix_query_t *queries, size_t count,
                              pmix_info_cbfunc_t done, void *cbdata)
{
    struct upcall *upcall = create_plain(proc, NULL, NULL);
    struct query_call *query = pmix_upcall_alloc(upcall, sizeof *query);
    *query = (struct query_call){queries, count, upcall->job->spec->name, done, cbdata};
    if (pmix_query_unserved_key(query))
        pmix_upcall_refuse("the query %s", pmix_query_unserved_key(query));
    upcall->detail = query;
    enum pmix_query_need need = pmix_query_need(query);
    if (need == QUERY_NEEDS_OWN_JOB)
        return pmix_upcall_post(upcall, serve_query_here);
    upcall->request.body_case = STEP__ROUTED__BODY_LIST_JOBS;
    upcall->request.list_jobs = need == QUERY_NEEDS_PROCESSES;
    upcall->complete = complete_query;
    return pmix_upcall_post_request(upcall);
}

/* libpmix itself takes a rank's list of files to remove, but only if the host has this upcall. */
static pmix_status_t on_job_control(const pmix_proc_t *proc, const pmix_proc_t *targets,
                                    size_t count, const pmix_info_t *directives,
                                    size_t directive_count, pmix_info_cbfunc_t done, void *cbdata)
{
    return pmix_upcall_refuse("the job control %s", directive_count ? directives[0].key : "");
}

static pmix_status_t on_allocate(const pmix_proc_t *proc, pmix_alloc_directive_t directive,
                                 const pmix_info_t *data, size_t count, pmix_info_cbfunc_t done,
                                 void *cbdata)
{
    return pmix_upcall_refuse("a change to its allocation");
}

static pmix_status_t on_monitor(const pmix_proc_t *proc, const pmix_info_t *monitor,
                                pmix_status_t code, const pmix_info_t *directives, size_t count,
                                pmix_info_cbfunc_t done, void *cbdata)
{
    return pmix_upcall_refuse("the monitor %s", monitor->key);
}

static pmix_status_t on_get_credential(const pmix_proc_t *proc, const pmix_info_t *directives,
                                       size_t count, pmix_credential_cbfunc_t done, void *cbdata)
{
    return pmix_upcall_refuse("a credential");
}

static pmix_status_t on_validate_credential(const pmix_proc_t *proc,
                                            const pmix_byte_object_t *credential,
                                            const pmix_info_t *directives, size_t count,
                                            pmix_validation_cbfunc_t done, void *cbdata)
{
    return pmix_upcall_refuse("the check of a credential");
}

static pmix_status_t on_iof_pull(const pmix_proc_t *procs, size_t count,
                                 const pmix_info_t *directives, size_t directive_count,
                                 pmix_iof_channel_t channels, pmix_op_cbfunc_t done, void *cbdata)
{
    return pmix_upcall_refuse("other processes' output");
}

static pmix_status_t on_push_stdin(const pmix_proc_t *source, const pmix_proc_t *targets,
                                   size_t count, const pmix_info_t *directives,
                                   size_t directive_count, const pmix_byte_object_t *data,
                                   pmix_op_cbfunc_t done, void *cbdata)
{
    return pmix_upcall_refuse("input to other processes");
}

static pmix_status_t on_fabric(const pmix_proc_t *proc, pmix_fabric_operation_t operation,
                               const pmix_info_t *directives, size_t count, pmix_info_cbfunc_t done,
                               void *cbdata)
{
    return pmix_upcall_refuse("a description of the fabric");
}

pmix_server_module_t pmix_module_for_ranks(void)
{
    pmix_server_module_t module = {
        .client_connected = on_client_connected,
        .client_finalized = on_client_finalized,
        .abort = on_abort,
        .log = on_log,
        .query = on_query,
        .job_control = on_job_control,
        .allocate = on_allocate,
        .monitor = on_monitor,
        .get_credential = on_get_credential,
        .validate_credential = on_validate_credential,
        .iof_pull = on_iof_pull,
        .push_stdin = on_push_stdin,
        .fabric = on_fabric,
    };
    pmix_collectives_fill(&module);
    pmix_events_fill(&module);
    pmix_names_fill(&module);
    pmix_spawn_fill(&module);
    return module;
}

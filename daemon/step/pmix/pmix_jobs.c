/* libpmix reports the end of each call by a callback on its own thread. */
#include "daemon/step/pmix/pmix_jobs.h"

#include <errno.h>
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

#include "daemon/step/pmix/pmix_keys.h"
#include "proto/util/program.h"
#include "proto/util/table.h"

enum {
    REGISTER_TIMEOUT_S = 30,
    DEREGISTER_TIMEOUT_S = 1,
};

static struct {
    sem_t completions;         /* counts the calls to libpmix that have ended */
    pmix_status_t call_status; /* the latest failure among those calls */
    struct table names;        /* of the jobs that are registered */
} server;

static void on_call_completed(pmix_status_t status, void *unused)
{
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED)
        server.call_status = status;
    sem_post(&server.completions);
}

/* libpmix makes a call's callback only if the call returned PMIX_SUCCESS. This makes it otherwise,
 * so that every call counts once. */
static void track_call(pmix_status_t returned)
{
    if (returned != PMIX_SUCCESS)
        on_call_completed(returned, NULL);
}

static pmix_status_t wait_for_calls(uint32_t count, int timeout_s)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += timeout_s;
    for (uint32_t i = 0; i < count; i++)
        if (TEMP_FAILURE_RETRY(sem_timedwait(&server.completions, &deadline)) < 0)
            return PMIX_ERR_TIMEOUT;
    pmix_status_t status = server.call_status;
    server.call_status = PMIX_SUCCESS;
    return status;
}

/* Releases `keys`. */
static pmix_status_t register_job(const char *name, uint32_t local_ranks, struct buffer *keys)
{
    char *kept = xstrdup(name);
    check_oom_status(table_put(&server.names, kept, kept));
    pmix_data_array_t list = pmix_info_array(keys);
    pmix_proc_t whole = pmix_info_proc(name, PMIX_RANK_WILDCARD);
    track_call(libpmix.server_register_nspace(whole.nspace, (int)local_ranks, list.array, list.size,
                                              on_call_completed, NULL));
    pmix_status_t status = wait_for_calls(1, REGISTER_TIMEOUT_S);
    /* After a timeout libpmix may still be reading them. */
    if (status != PMIX_ERR_TIMEOUT)
        pmix_info_release(keys);
    return status;
}

int pmix_jobs_add_own(const struct job *job, const char *step_folder, struct error *error)
{
    struct buffer keys = {0};
    sem_init(&server.completions, 0, 0);
    pmix_keys_describe_own(&keys, job, step_folder);
    pmix_status_t status = register_job(job->spec->name, job->rank_count, &keys);
    if (status == PMIX_SUCCESS) {
        for (uint32_t i = 0; i < job->rank_count; i++) {
            pmix_proc_t proc = pmix_info_proc(job->spec->name, job->ranks[i].number);
            track_call(libpmix.server_register_client(&proc, geteuid(), getegid(), NULL,
                                                      on_call_completed, NULL));
        }
        status = wait_for_calls(job->rank_count, REGISTER_TIMEOUT_S);
    }
    if (status == PMIX_SUCCESS)
        return 0;
    return error_set(error, "the PMIx server failed (%s); its library is %s",
                     libpmix.Error_string(status), libpmix.Get_version());
}

void pmix_jobs_add_others(const Step__Answer *answer)
{
    for (size_t i = 0; i < answer->n_jobs; i++) {
        struct buffer keys = {0};
        if (table_get(&server.names, answer->jobs[i]->name))
            continue;
        pmix_keys_describe_other(&keys, answer->jobs[i]);
        register_job(answer->jobs[i]->name, 0, &keys);
    }
}

void pmix_jobs_remove_rank(const struct rank *rank)
{
    pmix_proc_t proc = pmix_info_proc(rank->job->spec->name, rank->number);
    libpmix.server_deregister_client(&proc, on_call_completed, NULL);
    wait_for_calls(1, DEREGISTER_TIMEOUT_S);
}

void pmix_jobs_remove_own(const struct job *job)
{
    pmix_proc_t whole = pmix_info_proc(job->spec->name, PMIX_RANK_WILDCARD);
    libpmix.server_deregister_nspace(whole.nspace, on_call_completed, NULL);
    wait_for_calls(1, DEREGISTER_TIMEOUT_S);
}

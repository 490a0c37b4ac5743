#include "daemon/step/pmix/pmix_host.h"

#include <errno.h>
#include <pmix.h>
#include <pmix_server.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "daemon/step/base/topology.h"
#include "daemon/step/mailbox.h"
#include "daemon/step/pmix/pmix_keys.h"
#include "daemon/step/pmix/pmix_upcalls.h"
#include "proto/step/session_folder.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

enum {
    TIMEOUT_S = 30,
    PARTING_TIMEOUT_S = 1,
};

static struct {
    pmix_status_t status; /* of starting */
    const char *folder;
    char host[HOST_SIZE];
    struct job *job;
    sem_t finished;
    pmix_status_t outcome; /* the first failure of the calls that `finished` counts */
} server;

/* What another launcher's server left there would make ours try to join it. */
static void clear_own_environment(void)
{
    struct env *own = check_oom(env_create(environ));
    struct env_variable variable;
    struct buffer names = {0};
    for (size_t cursor = 0; env_next(own, &cursor, &variable);)
        if (text_after(variable.name, "PMIX_"))
            buffer_append(&names, variable.name, strlen(variable.name) + 1);
    env_destroy(own);
    for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1)
        unsetenv(names.data + at);
    buffer_release(&names);
}

void pmix_host_start(const char *folder)
{
    server.folder = folder;
    local_host(server.host);
    sem_init(&server.finished, 0, 0);
    clear_own_environment();
    /* Every version of the client has these two, and they need no files or other daemons. */
    setenv("PMIX_MCA_gds", "hash", 1);
    setenv("PMIX_MCA_psec", "native", 1);

    static pmix_info_t options[6];
    size_t count = 0;
    PMIx_Info_load(&options[count++], PMIX_SERVER_TMPDIR, folder, PMIX_STRING);
    PMIx_Info_load(&options[count++], PMIX_SYSTEM_TMPDIR, folder, PMIX_STRING);
    PMIx_Info_load(&options[count++], PMIX_HOSTNAME, server.host, PMIX_STRING);
    PMIx_Info_load(&options[count++], PMIX_SERVER_TOOL_SUPPORT, &(bool){false}, PMIX_BOOL);
    /* Ranks then read ours, and don't each spend 20 ms on finding it out. */
    static pmix_topology_t topology = {.source = "hwloc"};
    if ((topology.topology = topology_get())) {
        PMIx_Info_load(&options[count++], PMIX_SERVER_SHARE_TOPOLOGY, &(bool){true}, PMIX_BOOL);
        text_copy(options[count].key, sizeof options[count].key, PMIX_TOPOLOGY2);
        options[count++].value = (pmix_value_t){.type = PMIX_TOPO, .data.topo = &topology};
    }
    mailbox_open();
    server.status = PMIx_server_init(pmix_upcalls_module(), options, count);
}

static void on_finished(pmix_status_t status, void *unused)
{
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED)
        server.outcome = status;
    sem_post(&server.finished);
}

/* For a call that was given on_finished, and makes it only if it returns success. */
static void expect_finish(pmix_status_t returned)
{
    if (returned != PMIX_SUCCESS)
        on_finished(returned, NULL);
}

static pmix_status_t await_finish(uint32_t calls, int seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    while (calls--)
        if (TEMP_FAILURE_RETRY(sem_timedwait(&server.finished, &deadline)) < 0)
            return PMIX_ERR_TIMEOUT;
    return server.outcome;
}

static pmix_status_t register_job(struct job *job)
{
    pmix_data_array_t keys = pmix_keys_describe(job, server.folder, server.host);
    pmix_proc_t first = pmix_keys_proc_of(&job->ranks[0]);
    expect_finish(PMIx_server_register_nspace(first.nspace, (int)job->rank_count, keys.array,
                                              keys.size, on_finished, NULL));
    for (uint32_t i = 0; i < job->rank_count; i++) {
        pmix_proc_t proc = pmix_keys_proc_of(&job->ranks[i]);
        expect_finish(
            PMIx_server_register_client(&proc, geteuid(), getegid(), NULL, on_finished, NULL));
    }
    pmix_status_t status = await_finish(job->rank_count + 1, TIMEOUT_S);
    if (status != PMIX_ERR_TIMEOUT)
        pmix_keys_release(&keys);
    return status;
}

int pmix_host_begin_job(struct job *job, struct error *error)
{
    pmix_status_t status = server.status;
    if (status == PMIX_SUCCESS) {
        server.job = job;
        pmix_upcalls_serve(job);
        status = register_job(job);
    }
    if (status == PMIX_SUCCESS)
        return 0;
    job->spent = true;
    return error_set(error, "the PMIx server failed (%s); its library is %s",
                     PMIx_Error_string(status), PMIx_Get_version());
}

int pmix_host_add_variables(const struct rank *rank, struct env *env, struct error *error)
{
    char **variables = NULL;
    pmix_proc_t proc = pmix_keys_proc_of(rank);
    pmix_status_t status = PMIx_server_setup_fork(&proc, &variables);
    for (char **variable = variables; variable && *variable; variable++) {
        char *equals = strchr(*variable, '=');
        if (equals) {
            *equals = '\0';
            env_set(env, *variable, equals + 1);
        }
        free(*variable);
    }
    free(variables);
    if (status != PMIX_SUCCESS)
        return error_set(error, "the PMIx server failed (%s)", PMIx_Error_string(status));
    return 0;
}

static void deregister_job(void)
{
    pmix_proc_t first = pmix_keys_proc_of(&server.job->ranks[0]);
    PMIx_server_deregister_nspace(first.nspace, on_finished, NULL);
    await_finish(1, PARTING_TIMEOUT_S);
    server.outcome = PMIX_SUCCESS;
}

void pmix_host_end_job(void)
{
    if (!server.job)
        return;
    deregister_job();
    session_folder_remove(server.job->folder);
    pmix_upcalls_serve(NULL);
    server.job = NULL;
}

void pmix_host_stop(void)
{
    if (server.job)
        deregister_job();
}

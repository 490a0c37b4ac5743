/* This file has our calls to libpmix, and pmix_upcalls.c has its calls to us. libpmix works on a
 * thread of its own, and reports the end of most calls by a callback on that thread. */
#include "daemon/step/pmix/pmix_host.h"

#include <errno.h>
#include <pmix.h>
#include <pmix_server.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/base/topology.h"
#include "daemon/step/kvs/collectives.h"
#include "daemon/step/pmix/pmix_keys.h"
#include "daemon/step/pmix/pmix_upcalls.h"
#include "proto/step/session_folder.h"
#include "proto/util/argv.h"
#include "proto/util/bundle.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

enum {
    REGISTER_TIMEOUT_S = 30,
    DEREGISTER_TIMEOUT_S = 1,
    MAX_INIT_OPTIONS = 6,
};

struct modex_request {
    struct modex_request *next;
    const struct rank *rank;
    uint32_t from;
    uint32_t id;
    bool answered;
    bool rank_had_ended; /* at the last tick */
    /* libpmix's thread sets these, and then posts the request to the loop. */
    pmix_status_t status;
    struct buffer data;
};

static struct {
    pmix_status_t init_status;
    const char *folder;
    char host[HOST_SIZE];
    struct job *job;
    sem_t completions;         /* counts the calls to libpmix that have ended */
    pmix_status_t call_status; /* the latest failure among those calls */
    /* They can't outlive their job, since a step that has had one serves no other job. */
    struct modex_request *modex_requests;
} server;

/* What another launcher's server left in the environment would make ours try to join it. */
static void unset_pmix_variables(void)
{
    /* unsetenv changes the list that is being walked, so the names are collected first. */
    struct argv names = {0};
    for (char **entry = environ; entry && *entry; entry++)
        if (text_after(*entry, "PMIX_"))
            argv_addf(&names, "%.*s", (int)strcspn(*entry, "="), *entry);
    for (size_t i = 0; i < names.count; i++)
        unsetenv(names.words[i]);
    argv_release(&names);
}

void pmix_host_start(const char *folder)
{
    server.folder = folder;
    local_host(server.host);
    sem_init(&server.completions, 0, 0);
    unset_pmix_variables();
    bundle_locate_pmix();
    /* Every version of the client has these two, and they need no files or other daemons. */
    setenv("PMIX_MCA_gds", "hash", 1);
    setenv("PMIX_MCA_psec", "native", 1);

    static pmix_info_t options[MAX_INIT_OPTIONS];
    size_t count = 0;
    PMIx_Info_load(&options[count++], PMIX_SERVER_TMPDIR, folder, PMIX_STRING);
    PMIx_Info_load(&options[count++], PMIX_SYSTEM_TMPDIR, folder, PMIX_STRING);
    PMIx_Info_load(&options[count++], PMIX_HOSTNAME, server.host, PMIX_STRING);
    PMIx_Info_load(&options[count++], PMIX_SERVER_TOOL_SUPPORT, &(bool){false}, PMIX_BOOL);
    /* Ranks then read our topology, and don't each spend 20 ms on finding it out. */
    static pmix_topology_t topology = {.source = "hwloc"};
    topology.topology = topology_get();
    if (topology.topology) {
        PMIx_Info_load(&options[count++], PMIX_SERVER_SHARE_TOPOLOGY, &(bool){true}, PMIX_BOOL);
        text_copy(options[count].key, sizeof options[count].key, PMIX_TOPOLOGY2);
        options[count++].value = (pmix_value_t){.type = PMIX_TOPO, .data.topo = &topology};
    }
    loop_enable_posts();
    server.init_status = PMIx_server_init(pmix_upcalls_module(), options, count);
}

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
    return server.call_status;
}

static pmix_status_t register_job(struct job *job)
{
    pmix_data_array_t keys = pmix_keys_create(job, server.folder, server.host);
    pmix_proc_t first = pmix_keys_proc_of(&job->ranks[0]);
    track_call(PMIx_server_register_nspace(first.nspace, (int)job->rank_count, keys.array,
                                           keys.size, on_call_completed, NULL));
    for (uint32_t i = 0; i < job->rank_count; i++) {
        pmix_proc_t proc = pmix_keys_proc_of(&job->ranks[i]);
        track_call(PMIx_server_register_client(&proc, geteuid(), getegid(), NULL, on_call_completed,
                                               NULL));
    }
    pmix_status_t status = wait_for_calls(job->rank_count + 1, REGISTER_TIMEOUT_S);
    /* After a timeout libpmix may still be reading them. */
    if (status != PMIX_ERR_TIMEOUT)
        pmix_keys_release(&keys);
    return status;
}

int pmix_host_begin_job(struct job *job, struct error *error)
{
    pmix_status_t status = server.init_status;
    if (status == PMIX_SUCCESS) {
        server.job = job;
        pmix_upcalls_set_job(job);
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
    PMIx_server_deregister_nspace(first.nspace, on_call_completed, NULL);
    wait_for_calls(1, DEREGISTER_TIMEOUT_S);
    server.call_status = PMIX_SUCCESS;
}

void pmix_host_end_job(void)
{
    if (!server.job)
        return;
    deregister_job();
    session_folder_remove(server.job->folder);
    pmix_upcalls_set_job(NULL);
    server.job = NULL;
}

void pmix_host_stop(void)
{
    if (server.job)
        deregister_job();
}

static void answer_modex_once(struct modex_request *modex, bool found)
{
    if (modex->answered)
        return;
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.result = STEP__RESULT__NOT_FOUND;
    if (found) {
        answer.result = STEP__RESULT__OK;
        answer.data = BYTES(modex->data.data, modex->data.size);
    }
    collectives_answer(modex->rank->job->collectives, modex->from, modex->id, &answer);
    modex->answered = true;
}

static void complete_modex(void *arg)
{
    struct modex_request *modex = arg;
    answer_modex_once(modex, modex->status == PMIX_SUCCESS && !modex->data.failed);
    struct modex_request **place = &server.modex_requests;
    while (*place != modex)
        place = &(*place)->next;
    *place = modex->next;
    buffer_release(&modex->data);
    free(modex);
}

/* It runs on libpmix's thread. */
static void on_modex_data(pmix_status_t status, char *data, size_t size, void *arg)
{
    struct modex_request *modex = arg;
    modex->status = status;
    buffer_append(&modex->data, data, size);
    loop_post(complete_modex, modex);
}

void pmix_host_serve_modex(struct job *job, const Step__Routed *request)
{
    const struct rank *rank = job_find_rank(job, request->modex_of);
    if (!rank || !rank->pid) {
        Step__Answer answer = STEP__ANSWER__INIT;
        answer.result = STEP__RESULT__NOT_FOUND;
        collectives_answer(job->collectives, request->from, request->id, &answer);
        return;
    }
    job->spent = true;
    struct modex_request *modex = xcalloc(1, sizeof *modex);
    *modex = (struct modex_request){
        .next = server.modex_requests, .rank = rank, .from = request->from, .id = request->id};
    server.modex_requests = modex;
    pmix_proc_t proc = pmix_keys_proc_of(rank);
    pmix_status_t status = PMIx_server_dmodex_request(&proc, on_modex_data, modex);
    if (status != PMIX_SUCCESS)
        on_modex_data(status, NULL, 0, modex);
}

/* A rank's last commit may still be on its way through libpmix, so that gets one more tick. */
void pmix_host_tick(void)
{
    for (struct modex_request *modex = server.modex_requests; modex; modex = modex->next) {
        if (modex->rank_had_ended)
            answer_modex_once(modex, false);
        modex->rank_had_ended = modex->rank->ended;
    }
}

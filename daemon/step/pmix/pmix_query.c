/* One function answers each key. It adds nothing if what is asked about doesn't exist. */
#include "daemon/step/pmix/pmix_query.h"

#include <stdlib.h>
#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/step/layout.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

enum {
    SIGNAL_STATUS_BASE = 128
};

struct question {
    const char *key;
    struct info_list qualifiers;
    const Step__Answer *jobs;
    const Step__Job *job; /* that the qualifiers name, or the asker's; NULL if there is none */
    const Step__Processes *processes;
    struct buffer *results;
};

/* Releases `text`. */
static void add_text(const struct question *question, struct buffer *text)
{
    pmix_info_add_string(question->results, question->key, xbuffer_text(text));
    buffer_release(text);
}

static void answer_namespaces(const struct question *question)
{
    struct buffer names = {0};
    for (size_t i = 0; i < question->jobs->n_jobs; i++)
        buffer_format(&names, "%s%s", i ? "," : "", question->jobs->jobs[i]->name);
    add_text(question, &names);
}

static void answer_namespace_info(const struct question *question)
{
    struct buffer all = {0};
    for (size_t i = 0; i < question->jobs->n_jobs; i++) {
        const Step__Job *job = question->jobs->jobs[i];
        struct buffer one = {0};
        pmix_info_add_string(&one, PMIX_NSPACE, job->name);
        pmix_info_add_string(&one, PMIX_CMD_LINE, (const char *)job->apps[0]->argv.data);
        pmix_info_add_array(&all, PMIX_JOB_INFO, PMIX_INFO, one.data, pmix_info_array(&one).size);
    }
    pmix_info_add_array(question->results, question->key, PMIX_INFO, all.data,
                        pmix_info_array(&all).size);
}

static pmix_proc_state_t state_of(uint32_t pid, int32_t status, bool is_held)
{
    if (status > SIGNAL_STATUS_BASE)
        return PMIX_PROC_STATE_ABORTED_BY_SIG;
    if (status >= 0)
        return status ? PMIX_PROC_STATE_TERM_NON_ZERO : PMIX_PROC_STATE_TERMINATED;
    if (!pid)
        return PMIX_PROC_STATE_LAUNCH_UNDERWAY;
    return is_held ? PMIX_PROC_STATE_PREPPED : PMIX_PROC_STATE_RUNNING;
}

/* With NULL for `only_host` it lists every rank. */
static void add_process_table(const struct question *question, const char *only_host)
{
    const Step__Job *job = question->job;
    const Step__Processes *processes = question->processes;
    if (!job || !processes)
        return;
    struct layout layout;
    check_oom_status(layout_init_for_job(&layout, job));
    pmix_proc_info_t *table = xcalloc(layout.size, sizeof *table);
    size_t count = 0;
    uint32_t rank = 0;
    for (size_t app = 0; app < job->n_apps; app++) {
        for (uint32_t end = rank + job->apps[app]->size; rank < end; rank++) {
            const char *host = job->hosts[layout.node_of[rank]];
            if (only_host && !hosts_match(host, only_host))
                continue;
            int32_t status = processes->statuses[rank];
            table[count++] = (pmix_proc_info_t){
                .proc = pmix_info_proc(job->name, rank),
                .hostname = xstrdup(host),
                .executable_name = xstrdup((const char *)job->apps[app]->argv.data),
                .pid = (pid_t)processes->pids[rank],
                .exit_code = status > 0 ? status : 0,
                .state = state_of(processes->pids[rank], status, question->jobs->is_held)};
        }
    }
    layout_release(&layout);
    pmix_info_add_array(question->results, question->key, PMIX_PROC_INFO, table, count);
}

static void answer_process_table(const struct question *question)
{
    add_process_table(question, NULL);
}

static void answer_local_process_table(const struct question *question)
{
    char here[HOST_SIZE];
    local_host(here);
    const char *named = pmix_info_string(question->qualifiers, PMIX_HOSTNAME);
    add_process_table(question, named ? named : here);
}

static void answer_job_size(const struct question *question)
{
    uint32_t size = 0;
    for (size_t i = 0; question->job && i < question->job->n_apps; i++)
        size += question->job->apps[i]->size;
    if (size)
        pmix_info_add_uint32(question->results, question->key, size);
}

static void answer_set_count(const struct question *question)
{
    if (question->job)
        pmix_info_add(question->results, question->key, &question->job->n_sets, PMIX_SIZE);
}

static void answer_set_names(const struct question *question)
{
    struct buffer names = {0};
    if (!question->job)
        return;
    for (size_t i = 0; i < question->job->n_sets; i++)
        buffer_format(&names, "%s%s", i ? "," : "", question->job->sets[i]->name);
    add_text(question, &names);
}

static void answer_set_members(const struct question *question)
{
    const char *name = pmix_info_string(question->qualifiers, PMIX_PSET_NAME);
    for (size_t i = 0; question->job && i < question->job->n_sets; i++) {
        const Step__Set *set = question->job->sets[i];
        if (!text_equal(set->name, name))
            continue;
        struct buffer members = {0};
        for (size_t run = 0; run + 1 < set->n_runs; run += 2) {
            for (uint32_t offset = 0; offset < set->runs[run + 1]; offset++) {
                pmix_proc_t member = pmix_info_proc(question->job->name, set->runs[run] + offset);
                check_oom_status(buffer_append(&members, &member, sizeof member));
            }
        }
        pmix_info_add_array(question->results, question->key, PMIX_PROC, members.data,
                            members.size / sizeof(pmix_proc_t));
    }
}

static void answer_spawn_support(const struct question *question)
{
    pmix_info_add_string(question->results, question->key,
                         PMIX_HOST "," PMIX_HOSTFILE "," PMIX_ADD_HOST "," PMIX_ADD_HOSTFILE
                                   "," PMIX_WDIR "," PMIX_MAPBY "," PMIX_PPR "," PMIX_BINDTO
                                   "," PMIX_SET_ENVAR "," PMIX_ADD_ENVAR "," PMIX_UNSET_ENVAR
                                   "," PMIX_PREPEND_ENVAR "," PMIX_APPEND_ENVAR);
}

static const struct query_key {
    const char *key;
    enum pmix_query_need need;
    void (*answer)(const struct question *question);
} query_keys[] = {
    {PMIX_QUERY_NAMESPACES, QUERY_NEEDS_JOBS, answer_namespaces},
    {PMIX_QUERY_NAMESPACE_INFO, QUERY_NEEDS_JOBS, answer_namespace_info},
    {PMIX_QUERY_PROC_TABLE, QUERY_NEEDS_PROCESSES, answer_process_table},
    {PMIX_QUERY_LOCAL_PROC_TABLE, QUERY_NEEDS_PROCESSES, answer_local_process_table},
    {PMIX_JOB_SIZE, QUERY_NEEDS_OWN_JOB, answer_job_size},
    {PMIX_QUERY_NUM_PSETS, QUERY_NEEDS_OWN_JOB, answer_set_count},
    {PMIX_QUERY_PSET_NAMES, QUERY_NEEDS_OWN_JOB, answer_set_names},
    {PMIX_QUERY_PSET_MEMBERSHIP, QUERY_NEEDS_OWN_JOB, answer_set_members},
    {PMIX_QUERY_SPAWN_SUPPORT, QUERY_NEEDS_OWN_JOB, answer_spawn_support},
};

static const struct query_key *find_key(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(query_keys); i++)
        if (strcmp(query_keys[i].key, key) == 0)
            return &query_keys[i];
    return NULL;
}

static struct info_list qualifiers_of(const pmix_query_t *one)
{
    return (struct info_list){one->qualifiers, one->nqual};
}

static const char *job_asked_about(const struct query_call *query, const pmix_query_t *one)
{
    const char *named = pmix_info_string(qualifiers_of(one), PMIX_NSPACE);
    return named && *named ? named : query->own_job;
}

enum pmix_query_need pmix_query_need(const struct query_call *query)
{
    enum pmix_query_need need = QUERY_NEEDS_OWN_JOB;
    for (const pmix_query_t *one = query->queries; one < query->queries + query->count; one++) {
        if (need < QUERY_NEEDS_JOBS && strcmp(job_asked_about(query, one), query->own_job) != 0)
            need = QUERY_NEEDS_JOBS;
        for (char **key = one->keys; key && *key; key++) {
            const struct query_key *known = find_key(*key);
            if (known && known->need > need)
                need = known->need;
        }
    }
    return need;
}

const char *pmix_query_unserved_key(const struct query_call *query)
{
    for (const pmix_query_t *one = query->queries; one < query->queries + query->count; one++)
        for (char **key = one->keys; key && *key; key++)
            if (!find_key(*key))
                return *key;
    return NULL;
}

static void free_results(void *results)
{
    pmix_info_release(results);
    free(results);
}

/* Returns how many keys it has. */
static size_t answer_one(const struct query_call *query, const pmix_query_t *one,
                         const Step__Answer *jobs, struct buffer *results)
{
    struct question question = {.qualifiers = qualifiers_of(one), .jobs = jobs, .results = results};
    for (size_t i = 0; i < jobs->n_jobs; i++) {
        if (strcmp(jobs->jobs[i]->name, job_asked_about(query, one)) == 0) {
            question.job = jobs->jobs[i];
            question.processes = i < jobs->n_processes ? jobs->processes[i] : NULL;
        }
    }
    size_t count = 0;
    for (; one->keys && one->keys[count]; count++) {
        const struct query_key *known = find_key(one->keys[count]);
        question.key = one->keys[count];
        if (known)
            known->answer(&question);
    }
    return count;
}

void pmix_query_answer(const struct query_call *query, const Step__Answer *jobs)
{
    struct buffer *results = xcalloc(1, sizeof *results);
    size_t asked = 0;
    for (size_t i = 0; i < query->count && jobs->result == STEP__RESULT__OK; i++)
        asked += answer_one(query, &query->queries[i], jobs, results);
    pmix_data_array_t list = pmix_info_array(results);
    pmix_status_t status = list.size == asked ? PMIX_SUCCESS : PMIX_ERR_PARTIAL_SUCCESS;
    if (list.size == 0)
        status = pmix_query_unserved_key(query) ? PMIX_ERR_NOT_SUPPORTED : PMIX_ERR_NOT_FOUND;
    query->done(status, list.array, list.size, query->cbdata, free_results, results);
}

/* Answers PMIx_Query, for ranks and tools alike, from a list of the launch's jobs. */
#pragma once

#include "daemon/step/pmix/pmix_info.h"

/* libpmix keeps the queries until `done` is called. */
struct query_call {
    const pmix_query_t *queries;
    size_t count;
    const char *own_job; /* the asker's, or for a tool the launch's first */
    pmix_info_cbfunc_t done;
    void *cbdata;
};

enum pmix_query_need {
    QUERY_NEEDS_OWN_JOB,
    QUERY_NEEDS_JOBS,
    QUERY_NEEDS_PROCESSES,
};

enum pmix_query_need pmix_query_need(const struct query_call *query);
/* Returns the first key that we can't answer, or NULL. */
const char *pmix_query_unserved_key(const struct query_call *query);
/* Calls `done`. `jobs` is an answer to list_jobs, with at least what the query needs. */
void pmix_query_answer(const struct query_call *query, const Step__Answer *jobs);

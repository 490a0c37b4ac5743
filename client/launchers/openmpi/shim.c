/* Adds to the PMIx_Spawn by which a job starts under PRRTE.
 *
 * prun and prterun give a rank no size or local rank, but their PMIx sets Open MPI's variables for
 * a job of that programming model. So they are borrowed, and the hook takes them out again.
 *
 * A DVM passes no agent on to what a rank spawns, so the rank's own request has to name it. */
#include "client/launchers/shim.h"

#include <pmix.h>
#include <stdlib.h>
#include <string.h>

struct spawn_request {
    pmix_info_t *info;
    size_t info_count;
    pmix_app_t *apps;
    size_t app_count;
};

static const pmix_info_t *find_info(const pmix_info_t *info, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(info[i].key, key) == 0)
            return &info[i];
    return NULL;
}

static bool in_launcher(void)
{
    return getenv(SHIM_DAEMONS_VARIABLE) != NULL;
}

static bool lacks_facts(const struct spawn_request *request)
{
    const pmix_info_t *personality =
        find_info(request->info, request->info_count, PMIX_PERSONALITY);
    /* PMIx_Spawn goes on to call PMIx_Spawn_nb, so a request may get here twice. */
    return in_launcher() && personality && personality->value.type == PMIX_STRING &&
           strcmp(personality->value.data.string, "prte") == 0 &&
           !find_info(request->info, request->info_count, PMIX_PROGRAMMING_MODEL);
}

/* Returns the agent that a rank's request must name, or NULL. */
static char *missing_agent(const struct spawn_request *request)
{
    bool is_rank = !in_launcher() && getenv("PRTE_LAUNCHED");
    if (!is_rank || find_info(request->info, request->info_count, PMIX_EXEC_AGENT))
        return NULL;
    return getenv("PRTE_MCA_odls_base_exec_agent");
}

/* Nothing here is freed: PMIx_Spawn_nb may read it later, and a process spawns seldom. */
static void *copy_with_room(const void *items, size_t count, size_t more, size_t size)
{
    void *copy = calloc(count + more, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

static bool add_info(struct spawn_request *request, const char *key, char *text)
{
    pmix_info_t *info = copy_with_room(request->info, request->info_count, 1, sizeof *info);
    if (!info)
        return false;
    if (request->info_count > 0)
        info[request->info_count - 1].flags &= ~(pmix_info_directives_t)PMIX_INFO_ARRAY_END;
    pmix_info_t *added = &info[request->info_count++];
    *added = (pmix_info_t){.flags = PMIX_INFO_ARRAY_END,
                           .value = {.type = PMIX_STRING, .data.string = text}};
    memcpy(added->key, key, strlen(key));
    request->info = info;
    return true;
}

static bool mark_borrowed(struct spawn_request *request)
{
    request->apps = copy_with_room(request->apps, request->app_count, 1, sizeof *request->apps);
    for (size_t i = 0; request->apps && i < request->app_count; i++) {
        size_t count = shim_count_words(request->apps[i].env);
        request->apps[i].env = copy_with_room(request->apps[i].env, count, 2, sizeof(char *));
        if (!request->apps[i].env)
            return false;
        request->apps[i].env[count] = PRRTE_BORROWED_VARIABLE "=1";
    }
    return request->apps != NULL;
}

/* Returns false if memory runs out. */
static bool complete_request(struct spawn_request *request)
{
    shim_start();
    if (!shim_is_on(environ))
        return true;
    if (lacks_facts(request))
        return add_info(request, PMIX_PROGRAMMING_MODEL, "ompi") && mark_borrowed(request);
    char *agent = missing_agent(request);
    return !agent || add_info(request, PMIX_EXEC_AGENT, agent);
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc)
EXPORTED pmix_status_t PMIx_Spawn(const pmix_info_t job_info[], size_t ninfo,
                                  const pmix_app_t apps[], size_t napps, pmix_nspace_t nspace)
{
    struct spawn_request request = {(pmix_info_t *)job_info, ninfo, (pmix_app_t *)apps, napps};
    __typeof__(PMIx_Spawn) *spawn = shim_find_next("PMIx_Spawn", __builtin_return_address(0));
    if (!spawn)
        return PMIX_ERR_NOT_SUPPORTED;
    if (!complete_request(&request))
        return PMIX_ERR_NOMEM;
    return spawn(request.info, request.info_count, request.apps, napps, nspace);
}

EXPORTED pmix_status_t PMIx_Spawn_nb(const pmix_info_t job_info[], size_t ninfo,
                                     const pmix_app_t apps[], size_t napps,
                                     pmix_spawn_cbfunc_t cbfunc, void *cbdata)
{
    struct spawn_request request = {(pmix_info_t *)job_info, ninfo, (pmix_app_t *)apps, napps};
    __typeof__(PMIx_Spawn_nb) *spawn = shim_find_next("PMIx_Spawn_nb", __builtin_return_address(0));
    if (!spawn)
        return PMIX_ERR_NOT_SUPPORTED;
    if (!complete_request(&request))
        return PMIX_ERR_NOMEM;
    return spawn(request.info, request.info_count, request.apps, napps, cbfunc, cbdata);
}
// NOLINTEND(clang-analyzer-unix.Malloc)

/* Adds to the PMIx_Spawn by which a job starts under PRRTE.
 *
 * prun and prterun give a rank no size or local rank, but their PMIx sets Open MPI's variables for
 * a job of that programming model. So they are borrowed, and the hook takes them out again.
 *
 * A DVM passes no agent on to what a rank spawns, so the rank's own request has to name it. */
#include "client/launchers/shim.h"

#include <dlfcn.h>
#include <pmix.h>
#include <stdlib.h>
#include <string.h>

struct job {
    pmix_info_t *info;
    size_t info_count;
    pmix_app_t *apps;
    size_t app_count;
};

static const pmix_info_t *find(const pmix_info_t *info, size_t count, const char *key)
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

static bool lacks_facts(const struct job *job)
{
    const pmix_info_t *personality = find(job->info, job->info_count, PMIX_PERSONALITY);
    /* PMIx_Spawn goes on to call PMIx_Spawn_nb, so a job may come by twice. */
    return in_launcher() && personality && personality->value.type == PMIX_STRING &&
           strcmp(personality->value.data.string, "prte") == 0 &&
           !find(job->info, job->info_count, PMIX_PROGRAMMING_MODEL);
}

static char *missing_agent(const struct job *job)
{
    bool is_rank = !in_launcher() && getenv("PRTE_LAUNCHED");
    return is_rank && !find(job->info, job->info_count, PMIX_EXEC_AGENT)
               ? getenv("PRTE_MCA_odls_base_exec_agent")
               : NULL;
}

/* Nothing here is freed: PMIx_Spawn_nb may read it later, and a process spawns seldom. */
static void *lengthen(const void *items, size_t count, size_t more, size_t size)
{
    void *longer = calloc(count + more, size);
    return longer && count ? memcpy(longer, items, count * size) : longer;
}

static bool add_info(struct job *job, const char *key, char *text)
{
    pmix_info_t *info = lengthen(job->info, job->info_count, 1, sizeof *info);
    if (!info)
        return false;
    if (job->info_count > 0)
        info[job->info_count - 1].flags &= ~(pmix_info_directives_t)PMIX_INFO_ARRAY_END;
    pmix_info_t *added = &info[job->info_count++];
    *added = (pmix_info_t){.flags = PMIX_INFO_ARRAY_END,
                           .value = {.type = PMIX_STRING, .data.string = text}};
    memcpy(added->key, key, strlen(key));
    job->info = info;
    return true;
}

static bool mark_borrowed(struct job *job)
{
    job->apps = lengthen(job->apps, job->app_count, 1, sizeof *job->apps);
    for (size_t i = 0; job->apps && i < job->app_count; i++) {
        size_t count = shim_count_words(job->apps[i].env);
        job->apps[i].env = lengthen(job->apps[i].env, count, 2, sizeof(char *));
        if (!job->apps[i].env)
            return false;
        job->apps[i].env[count] = PRRTE_BORROWED_VARIABLE "=1";
    }
    return job->apps != NULL;
}

static bool complete(struct job *job)
{
    shim_start();
    if (!shim_is_on(environ))
        return true;
    if (lacks_facts(job))
        return add_info(job, PMIX_PROGRAMMING_MODEL, "ompi") && mark_borrowed(job);
    char *agent = missing_agent(job);
    return !agent || add_info(job, PMIX_EXEC_AGENT, agent);
}

/* Python loads MPI, and so PMIx, out of the sight of RTLD_NEXT; but the caller sees it. */
static void *find_real(const char *name, void *caller)
{
    Dl_info place;
    void *real = dlsym(RTLD_NEXT, name);
    void *library = !real && dladdr(caller, &place) && place.dli_fname
                        ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                        : NULL;
    return library ? dlsym(library, name) : real;
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc)
EXPORTED pmix_status_t PMIx_Spawn(const pmix_info_t job_info[], size_t ninfo,
                                  const pmix_app_t apps[], size_t napps, pmix_nspace_t nspace)
{
    struct job job = {(pmix_info_t *)job_info, ninfo, (pmix_app_t *)apps, napps};
    __typeof__(PMIx_Spawn) *spawn = find_real("PMIx_Spawn", __builtin_return_address(0));
    if (!spawn || !complete(&job))
        return spawn ? PMIX_ERR_NOMEM : PMIX_ERR_NOT_SUPPORTED;
    return spawn(job.info, job.info_count, job.apps, napps, nspace);
}

EXPORTED pmix_status_t PMIx_Spawn_nb(const pmix_info_t job_info[], size_t ninfo,
                                     const pmix_app_t apps[], size_t napps,
                                     pmix_spawn_cbfunc_t cbfunc, void *cbdata)
{
    struct job job = {(pmix_info_t *)job_info, ninfo, (pmix_app_t *)apps, napps};
    __typeof__(PMIx_Spawn_nb) *spawn = find_real("PMIx_Spawn_nb", __builtin_return_address(0));
    if (!spawn || !complete(&job))
        return spawn ? PMIX_ERR_NOMEM : PMIX_ERR_NOT_SUPPORTED;
    return spawn(job.info, job.info_count, job.apps, napps, cbfunc, cbdata);
}
// NOLINTEND(clang-analyzer-unix.Malloc)

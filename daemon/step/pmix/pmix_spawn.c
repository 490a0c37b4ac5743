/* A directive of the job counts for each of its programs, before that program's own. */
#include "daemon/step/pmix/pmix_spawn.h"

#include <string.h>

#include "daemon/step/pmix/pmix_upcall.h"
#include "proto/step/spawn.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

/* A program's `env` is a list of settings, but a runtime may copy its own variables into it. Open
 * MPI copies those of OMPI_MCA_, and others copy all, which PMIX_NAMESPACE gives away. A name that
 * comes twice was asked for as well. */
static void add_environment(struct spawn_builder *builder, char **variables)
{
    bool is_whole_copy = false;
    for (char **variable = variables; variable && *variable; variable++)
        is_whole_copy |= text_after(*variable, "PMIX_NAMESPACE=") != NULL;
    struct table seen = {0};
    for (char **variable = variables; variable && *variable; variable++) {
        char *name = check_oom(arena_copy(builder->arena, *variable, strcspn(*variable, "=")));
        bool is_copy = (is_whole_copy || text_after(name, "OMPI_MCA_")) && !table_get(&seen, name);
        check_oom_status(table_put(&seen, name, name));
        spawn_add_setting(builder, is_copy ? STEP__CHANGE__KIND__INHERIT : STEP__CHANGE__KIND__SET,
                          *variable);
    }
    table_release(&seen);
}

/* Returns 1 if it is an environment directive, 0 if it is another, or -1 if it is malformed. */
static int add_change(struct spawn_builder *builder, const pmix_info_t *info)
{
    static const struct {
        const char *key;
        Step__Change__Kind kind;
    } directives[] = {
        {PMIX_SET_ENVAR, STEP__CHANGE__KIND__SET},
        {PMIX_ADD_ENVAR, STEP__CHANGE__KIND__ADD},
        {PMIX_UNSET_ENVAR, STEP__CHANGE__KIND__UNSET},
        {PMIX_PREPEND_ENVAR, STEP__CHANGE__KIND__PREPEND},
        {PMIX_FIRST_ENVAR, STEP__CHANGE__KIND__PREPEND},
        {PMIX_APPEND_ENVAR, STEP__CHANGE__KIND__APPEND},
    };
    for (size_t i = 0; i < COUNT_OF(directives); i++) {
        if (strcmp(info->key, directives[i].key) != 0)
            continue;
        pmix_envar_t variable = {0};
        if (info->value.type == PMIX_ENVAR)
            variable = info->value.data.envar;
        else if (info->value.type == PMIX_STRING && directives[i].kind == STEP__CHANGE__KIND__UNSET)
            variable.envar = info->value.data.string;
        return spawn_add_change(builder, directives[i].kind, variable.envar, variable.value,
                                variable.separator)
                   ? 1
                   : -1;
    }
    return 0;
}

/* Returns false unless the directive is served, or asks for nothing that we could fail to do. */
static bool add_directive(struct spawn_builder *builder, const pmix_info_t *info)
{
    static const struct {
        const char *key;
        const char *mpi_key;
    } options[] = {
        {PMIX_HOST, "host"},      {PMIX_ADD_HOST, "host"}, {PMIX_HOSTFILE, "hostfile"},
        {PMIX_WDIR, "wdir"},      {PMIX_MAPBY, "map_by"},  {PMIX_ADD_HOSTFILE, "hostfile"},
        {PMIX_BINDTO, "bind_to"}, {PMIX_PPR, "ppr"},
    };
    static const char *const unserved[] = {PMIX_PRELOAD_BIN,
                                           PMIX_PRELOAD_FILES,
                                           PMIX_RANKBY,
                                           PMIX_DEBUG_STOP_ON_EXEC,
                                           PMIX_DEBUG_STOP_IN_INIT,
                                           PMIX_DEBUG_STOP_IN_APP,
                                           PMIX_DEBUGGER_DAEMONS,
                                           PMIX_CPU_LIST,
                                           PMIX_CPUS_PER_PROC,
                                           PMIX_JOB_TIMEOUT,
                                           NULL};
    int is_change = add_change(builder, info);
    if (is_change)
        return is_change > 0;
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (strcmp(info->key, options[i].key) == 0)
            return info->value.type == PMIX_STRING && info->value.data.string &&
                   spawn_set_option(builder, options[i].mpi_key, info->value.data.string);
    if (info->value.type == PMIX_BOOL && !info->value.data.flag)
        return true;
    return !text_is_one_of(info->key, unserved) && !(info->flags & PMIX_INFO_REQD);
}

/* Returns the first that is refused, or NULL. */
static const pmix_info_t *add_directives(struct spawn_builder *builder, struct info_list info)
{
    for (size_t i = 0; i < info.count; i++)
        if (!add_directive(builder, &info.items[i]))
            return &info.items[i];
    return NULL;
}

static const pmix_info_t *add_app(struct spawn_builder *builder, const pmix_app_t *app,
                                  struct info_list job_info)
{
    spawn_begin_app(builder, app->cmd, (uint32_t)app->maxprocs);
    for (char **word = app->argv; word && word[0] && word[1]; word++)
        spawn_add_argument(builder, word[1]);
    if (app->cwd)
        spawn_set_option(builder, "wdir", app->cwd);
    add_environment(builder, app->env);
    const pmix_info_t *refused = add_directives(builder, job_info);
    return refused ? refused : add_directives(builder, (struct info_list){app->info, app->ninfo});
}

static void complete_spawn(struct upcall *upcall, const Step__Answer *answer)
{
    pmix_proc_t job = pmix_info_proc(answer->n_jobs ? answer->jobs[0]->name : "", 0);
    upcall->done.spawn(pmix_upcall_status(answer), job.nspace, upcall->cbdata);
    pmix_upcall_destroy(upcall);
}

static pmix_status_t on_spawn(const pmix_proc_t *proc, const pmix_info_t *items, size_t count,
                              const pmix_app_t *apps, size_t app_count, pmix_spawn_cbfunc_t done,
                              void *cbdata)
{
    for (size_t i = 0; i < app_count; i++)
        if (!apps[i].cmd || apps[i].maxprocs < 0)
            return PMIX_ERR_BAD_PARAM;
    /* A timeout would leave a job running that its parent has never heard of. */
    struct upcall *upcall = pmix_upcall_create(proc->rank, (struct info_list){0}, cbdata);
    struct spawn_builder builder = {.arena = &upcall->arena};
    const pmix_info_t *refused = NULL;
    for (size_t i = 0; i < app_count && !refused; i++)
        refused = add_app(&builder, &apps[i], (struct info_list){items, count});
    upcall->request.body_case = STEP__ROUTED__BODY_SPAWN;
    upcall->request.spawn = spawn_finish(&builder, proc->rank);
    if (refused) {
        bool has_text = refused->value.type == PMIX_STRING && refused->value.data.string;
        pmix_upcall_destroy(upcall);
        return pmix_upcall_refuse("a spawn with %s%s%.80s", refused->key, has_text ? "=" : "",
                                  has_text ? refused->value.data.string : "");
    }
    upcall->complete = complete_spawn;
    upcall->done.spawn = done;
    return pmix_upcall_post_request(upcall);
}

void pmix_spawn_fill(pmix_server_module_t *module)
{
    module->spawn = on_spawn;
}

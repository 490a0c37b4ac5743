/* It asks the CLI on the launch's own socket, as rankenv status does. Those calls block, which can
 * delay only this tool. */
#include "daemon/step/pmix/pmix_tool.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/pmix/pmix_library.h"
#include "daemon/step/pmix/pmix_query.h"
#include "proto/step/inspection.h"
#include "proto/step/session_folder.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    LAST_EVENT_MS = 100 /* for libpmix to pass on that the job has ended */
};

static struct {
    const char *launch;
    struct channel channel;
} tool;

static void tell_user(void *what)
{
    char *text = xasprintf("a tool asked PMIx for %s, which rankenv doesn't serve", (char *)what);
    inspection_send(&tool.channel, STEP_MESSAGE(NOTICE, notice, text));
    free(text);
    free(what);
}

static pmix_status_t refuse(const char *what, const char *detail)
{
    loop_post(tell_user, xasprintf("%s%s", what, detail));
    return PMIX_ERR_NOT_SUPPORTED;
}

static void serve_query(void *arg)
{
    struct query_call *query = arg;
    struct arena arena = {0};
    Step__Answer gone = STEP__ANSWER__INIT;
    gone.result = STEP__RESULT__UNREACHABLE;
    const Step__Answer *jobs = inspection_list_jobs(&tool.channel, &arena);
    pmix_query_answer(query, jobs ? jobs : &gone);
    arena_release(&arena);
    free(query);
}

static pmix_status_t on_query(pmix_proc_t *proc, pmix_query_t *queries, size_t count,
                              pmix_info_cbfunc_t done, void *cbdata)
{
    struct query_call *query = xcalloc(1, sizeof *query);
    *query = (struct query_call){queries, count, tool.launch, done, cbdata};
    if (pmix_query_unserved_key(query))
        refuse("the query ", pmix_query_unserved_key(query));
    loop_post(serve_query, query);
    return PMIX_SUCCESS;
}

static void send_resume(void *unused)
{
    Step__Routed request = STEP__ROUTED__INIT;
    request.body_case = STEP__ROUTED__BODY_RESUME;
    inspection_send(&tool.channel, STEP_MESSAGE(ROUTED, routed, &request));
}

static pmix_status_t on_notify(pmix_status_t code, const pmix_proc_t *source,
                               pmix_data_range_t range, pmix_info_t *items, size_t count,
                               pmix_op_cbfunc_t done, void *cbdata)
{
    bool is_own = strcmp(source->nspace, INSPECTION_SERVER_NAME) == 0;
    if (code == PMIX_DEBUGGER_RELEASE)
        loop_post(send_resume, NULL);
    else if (!is_own && range != PMIX_RANGE_LOCAL && range != PMIX_RANGE_PROC_LOCAL)
        return refuse("an event to the ranks", "");
    return PMIX_OPERATION_SUCCEEDED;
}

static pmix_status_t on_job_control(const pmix_proc_t *proc, const pmix_proc_t *targets,
                                    size_t count, const pmix_info_t *directives,
                                    size_t directive_count, pmix_info_cbfunc_t done, void *cbdata)
{
    return refuse("the job control ", directive_count ? directives[0].key : "");
}

static pmix_status_t on_spawn(const pmix_proc_t *proc, const pmix_info_t *items, size_t count,
                              const pmix_app_t *apps, size_t app_count, pmix_spawn_cbfunc_t done,
                              void *cbdata)
{
    return refuse("a spawn", "");
}

struct arrival {
    pmix_proc_t tool;
    pmix_tool_connection_cbfunc_t done;
    void *cbdata;
};

/* A tool of libpmix 4.2 fails to start unless its own job has some keys. */
static void admit_tool(void *arg)
{
    struct arrival *arrival = arg;
    struct buffer keys = {0};
    pmix_info_add_string(&keys, PMIX_JOBID, arrival->tool.nspace);
    pmix_info_add_uint32(&keys, PMIX_JOB_SIZE, 1);
    pmix_data_array_t list = pmix_info_array(&keys);
    libpmix.server_register_nspace(arrival->tool.nspace, 1, list.array, list.size, NULL, NULL);
    arrival->done(PMIX_SUCCESS, &arrival->tool, arrival->cbdata);
    pmix_info_release(&keys);
    free(arrival);
}

/* A tool that has a name of its own keeps it. */
static void on_tool_connected(pmix_info_t *items, size_t count, pmix_tool_connection_cbfunc_t done,
                              void *cbdata)
{
    const char *name = pmix_info_string((struct info_list){items, count}, PMIX_NSPACE);
    const pmix_value_t *rank = pmix_info_find((struct info_list){items, count}, PMIX_RANK);
    pmix_proc_t proc = pmix_info_proc(name ? name : "rankenv-tool", rank ? rank->data.rank : 0);
    struct arrival *arrival = xcalloc(1, sizeof *arrival);
    *arrival = (struct arrival){proc, done, cbdata};
    loop_post(admit_tool, arrival);
}

static void on_tool_gone(void *arg, int events)
{
    /* What the tool said last may still be on its way through libpmix. */
    io_sleep_ms(LAST_EVENT_MS);
    loop_run_posted();
    _exit(0);
}

/* The CLI sends nothing unasked, so this is the end of the stream. */
static void on_launch_gone(void *arg, int events)
{
    struct buffer list = {0};
    pmix_proc_t job = pmix_info_proc(tool.launch, PMIX_RANK_WILDCARD);
    pmix_info_add(&list, PMIX_EVENT_AFFECTED_PROC, &job, PMIX_PROC);
    libpmix.Notify_event(PMIX_EVENT_JOB_END, NULL, PMIX_RANGE_LOCAL,
                         (pmix_info_t *)(void *)list.data, 1, NULL, NULL);
    io_sleep_ms(LAST_EVENT_MS);
    _exit(0);
}

int pmix_tool_main(char **args)
{
    if (!args[0] || !args[1] || !args[2] || !args[3])
        return log_error("rankenv-step is started by rankenv launch, not by hand");
    tool.launch = args[0];
    tool.channel.fd = INSPECTION_LAUNCH_FD;
    pmix_server_module_t module = {.tool_connected = on_tool_connected,
                                   .query = on_query,
                                   .notify_event = on_notify,
                                   .job_control = on_job_control,
                                   .spawn = on_spawn};
    char *folder = xasprintf("%s/tool.%d", args[1], (int)getpid());
    mkdir(folder, 0700);
    struct pmix_library_start start = {.folder = folder,
                                       .number = (uint32_t)text_number(args[2], INT_MAX),
                                       .client_inode = strtoul(args[3], NULL, 10),
                                       .module = &module,
                                       .serves_tools = true};
    struct error error;
    int result = pmix_library_start(&start, &error);
    /* Other tools must not find this server's own rendezvous files. */
    session_folder_remove(folder);
    if (result < 0) {
        inspection_send(&tool.channel, STEP_MESSAGE(NOTICE, notice, error.text));
        return EXIT_OWN_FAILURE;
    }
    loop_watch_set(loop_watch_create(INSPECTION_TOOL_FD, on_tool_gone, NULL), UV_DISCONNECT);
    loop_watch_set(loop_watch_create(tool.channel.fd, on_launch_gone, NULL), UV_DISCONNECT);
    pmix_library_adopt(dup(INSPECTION_TOOL_FD));
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

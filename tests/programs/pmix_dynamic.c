/* A plain PMIx client or tool. The first argument says what it does:
 *
 *   spawn N [DIRECTIVE]... -- PROGRAM...  rank 0 spawns N ranks, and prints how that went
 *   event RANGE                           rank 0 sends an event, and the others wait for it
 *   death [fork]                          waits to hear of a death, and then enters a fence
 *   group                                 the even and the odd ranks each construct a group
 *   sets                                  prints the process sets and their members
 *   table                                 prints the process table
 *   unserved                              asks for things that the server lacks
 *   tool PID [release | stay | crash]     prints the table of the launch with that pid
 *
 * A directive is host=H, wdir=D, required=KEY, copy, or set, add, unset, prepend or append with
 * "=NAME=VALUE". */
#include <pmix.h>
#include <pmix_tool.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_DIRECTIVES = 16,
    MAX_RANKS = 64,
    OWN_EVENT = PMIX_EXTERNAL_ERR_BASE - 1,
};

static pmix_proc_t self;
static sem_t event_came;

static void check(pmix_status_t status, const char *what)
{
    if (status == PMIX_SUCCESS)
        return;
    fprintf(stderr, "%s: %d\n", what, status);
    exit(1);
}

static pmix_proc_t proc_of(pmix_rank_t rank)
{
    pmix_proc_t proc = self;
    proc.rank = rank;
    return proc;
}

static const pmix_value_t *find(const pmix_info_t *info, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(info[i].key, key) == 0)
            return &info[i].value;
    check(PMIX_ERR_NOT_FOUND, key);
    abort();
}

static void load_directive(pmix_info_t *info, char *text)
{
    static const char *const keys[][2] = {
        {"host", PMIX_HOST},          {"wdir", PMIX_WDIR},     {"unset", PMIX_UNSET_ENVAR},
        {"set", PMIX_SET_ENVAR},      {"add", PMIX_ADD_ENVAR}, {"prepend", PMIX_PREPEND_ENVAR},
        {"append", PMIX_APPEND_ENVAR}};
    const char *kind = strsep(&text, "=");
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        if (strcmp(kind, keys[i][0]) != 0)
            continue;
        char *name = strsep(&text, "=");
        if (text)
            PMIx_Info_load(info, keys[i][1], &(pmix_envar_t){name, text, ':'}, PMIX_ENVAR);
        else
            PMIx_Info_load(info, keys[i][1], name, PMIX_STRING);
        return;
    }
    PMIx_Info_load(info, text, &(bool){true}, PMIX_BOOL);
    info->flags |= PMIX_INFO_REQD;
}

static void spawn(char **args)
{
    static pmix_info_t info[MAX_DIRECTIVES];
    pmix_app_t app = {.maxprocs = (int)strtol(*args++, NULL, 10)};
    for (; strcmp(*args, "--") != 0; args++) {
        if (strcmp(*args, "copy") == 0)
            app.env = environ;
        else
            load_directive(&info[app.ninfo++], *args);
    }
    app.info = app.ninfo ? info : NULL;
    app.argv = args + 1;
    app.cmd = app.argv[0];
    pmix_nspace_t job;
    if (self.rank == 0)
        puts(PMIx_Spawn(NULL, 0, &app, 1, job) == PMIX_SUCCESS ? "spawned" : "not spawned");
}

static void on_event(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t *info,
                     size_t count, pmix_info_t *results, size_t result_count,
                     pmix_event_notification_cbfunc_fn_t done, void *cbdata)
{
    if (code == OWN_EVENT)
        printf("%u heard %s from %u\n", self.rank, find(info, count, "word")->data.string,
               source->rank);
    else if (code == PMIX_EVENT_JOB_END)
        puts("the job has ended");
    else
        printf("%u heard of %u with %d\n", self.rank,
               find(info, count, PMIX_EVENT_AFFECTED_PROC)->data.proc->rank,
               find(info, count, PMIX_EXIT_CODE)->data.integer);
    fflush(stdout);
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, cbdata);
    sem_post(&event_came);
}

static void listen_for_events(void)
{
    static pmix_status_t codes[] = {OWN_EVENT, PMIX_ERR_PROC_ABORTED_BY_SIG,
                                    PMIX_ERR_PROC_TERM_WO_SYNC, PMIX_EVENT_JOB_END};
    PMIx_Register_event_handler(codes, 4, NULL, 0, on_event, NULL, NULL);
}

static void on_sent(pmix_status_t status, void *unused)
{
    check(status, "notify");
    sem_post(&event_came);
}

/* With the range "last", only the last rank is to hear it. */
static void send_or_await_event(const char *range, uint32_t size)
{
    static pmix_info_t info[2];
    bool is_custom = strcmp(range, "last") == 0;
    pmix_proc_t last = proc_of(size - 1);
    pmix_data_range_t code = strcmp(range, "job") == 0 ? PMIX_RANGE_NAMESPACE : PMIX_RANGE_SESSION;
    PMIx_Info_load(&info[0], "word", "hello", PMIX_STRING);
    PMIx_Info_load(&info[1], PMIX_EVENT_CUSTOM_RANGE, &last, PMIX_PROC);
    /* libpmix 6 may lose or repeat an event that comes while a rank registers for it. */
    if (self.rank != 0)
        listen_for_events();
    check(PMIx_Fence(NULL, 0, NULL, 0), "fence");
    if (self.rank == 0)
        check(PMIx_Notify_event(OWN_EVENT, &self, is_custom ? PMIX_RANGE_CUSTOM : code, info,
                                is_custom ? 2 : 1, on_sent, NULL),
              "notify");
    if (!is_custom || self.rank == 0 || self.rank == last.rank)
        sem_wait(&event_came);
    check(PMIx_Fence(NULL, 0, NULL, 0), "fence");
}

/* With `forks`, a child of the dead rank keeps its connection open. */
static void outlive_last_rank(uint32_t size, bool forks)
{
    listen_for_events();
    check(PMIx_Fence(NULL, 0, NULL, 0), "first fence");
    if (self.rank == size - 1) {
        if (forks && fork() == 0)
            pause();
        _exit(5);
    }
    sem_wait(&event_came);
    check(PMIx_Fence(NULL, 0, NULL, 0), "fence of the survivors");
}

static void construct_group(uint32_t size)
{
    static pmix_proc_t members[MAX_RANKS];
    size_t count = 0;
    for (uint32_t rank = self.rank % 2; rank < size; rank += 2)
        members[count++] = proc_of(rank);
    const char *name = self.rank % 2 ? "odd" : "even";
    pmix_info_t wish = {0};
    pmix_info_t *results;
    size_t result_count;
    PMIx_Info_load(&wish, PMIX_GROUP_ASSIGN_CONTEXT_ID, &(bool){true}, PMIX_BOOL);
    check(PMIx_Group_construct(name, members, count, &wish, 1, &results, &result_count), name);
    printf("%s %zu\n", name, find(results, result_count, PMIX_GROUP_CONTEXT_ID)->data.size);
    check(PMIx_Group_destruct(name, NULL, 0), "destruct");
}

/* Returns NULL if the server has no answer. */
static const pmix_value_t *query(char *key, const char *qualifier, const char *text)
{
    pmix_info_t qualifiers[2] = {0};
    pmix_query_t question = {(char *[]){key, NULL}, qualifiers, qualifier ? 2 : 1};
    pmix_info_t *results = NULL;
    size_t count = 0;
    PMIx_Info_load(&qualifiers[0], PMIX_QUERY_REFRESH_CACHE, &(bool){true}, PMIX_BOOL);
    if (qualifier)
        PMIx_Info_load(&qualifiers[1], qualifier, text, PMIX_STRING);
    if (PMIx_Query_info(&question, 1, &results, &count) != PMIX_SUCCESS)
        return NULL;
    return find(results, count, key);
}

static void print_sets(void)
{
    char *names = query(PMIX_QUERY_PSET_NAMES, NULL, NULL)->data.string;
    while (names && self.rank == 0) {
        const char *name = strsep(&names, ",");
        const pmix_data_array_t *members =
            query(PMIX_QUERY_PSET_MEMBERSHIP, PMIX_PSET_NAME, name)->data.darray;
        printf("%s:", name);
        for (size_t i = 0; i < members->size; i++)
            printf(" %u", ((pmix_proc_t *)members->array)[i].rank);
        puts("");
    }
}

static void print_table(void)
{
    char *jobs = query(PMIX_QUERY_NAMESPACES, NULL, NULL)->data.string;
    while (jobs) {
        const pmix_data_array_t *table =
            query(PMIX_QUERY_PROC_TABLE, PMIX_NSPACE, strsep(&jobs, ","))->data.darray;
        const pmix_proc_info_t *rows = table->array;
        for (size_t i = 0; i < table->size; i++)
            printf("%u %s %d %s\n", rows[i].proc.rank, rows[i].hostname, (int)rows[i].pid,
                   rows[i].executable_name);
    }
    fflush(stdout);
}

static void ask_for_unserved(void)
{
    pmix_info_t *results;
    size_t count;
    pmix_info_t nodes = {0};
    PMIx_Info_load(&nodes, PMIX_ALLOC_NUM_NODES, &(uint64_t){1}, PMIX_UINT64);
    printf("allocate %d query %d\n",
           PMIx_Allocation_request(PMIX_ALLOC_EXTEND, &nodes, 1, &results, &count) == PMIX_SUCCESS,
           query(PMIX_QUERY_QUEUE_LIST, NULL, NULL) != NULL);
}

static int be_tool(const char *pid, const char *then)
{
    pmix_info_t server = {0};
    PMIx_Info_load(&server, PMIX_SERVER_PIDINFO, &(pid_t){(pid_t)strtol(pid, NULL, 10)}, PMIX_PID);
    check(PMIx_tool_init(&self, &server, 1), "connect");
    listen_for_events();
    print_table();
    if (strcmp(then, "crash") == 0)
        raise(SIGKILL);
    if (strcmp(then, "release") == 0) {
        check(PMIx_Notify_event(PMIX_DEBUGGER_RELEASE, &self, PMIX_RANGE_SESSION, NULL, 0, on_sent,
                                NULL),
              "release");
        return PMIx_tool_finalize();
    }
    if (*then)
        sem_wait(&event_came);
    /* libpmix would end the tool itself once its server has gone. */
    _exit(0);
}

int main(int argc, char **argv)
{
    pmix_value_t *size;
    if (argc < 2)
        return 2;
    sem_init(&event_came, 0, 0);
    if (strcmp(argv[1], "tool") == 0)
        return be_tool(argv[2], argc > 3 ? argv[3] : "");
    check(PMIx_Init(&self, NULL, 0), "init");
    pmix_proc_t job = proc_of(PMIX_RANK_WILDCARD);
    check(PMIx_Get(&job, PMIX_JOB_SIZE, NULL, 0, &size), "size");
    if (strcmp(argv[1], "spawn") == 0)
        spawn(argv + 2);
    else if (strcmp(argv[1], "event") == 0)
        send_or_await_event(argv[2], size->data.uint32);
    else if (strcmp(argv[1], "death") == 0)
        outlive_last_rank(size->data.uint32, argc > 2);
    else if (strcmp(argv[1], "group") == 0)
        construct_group(size->data.uint32);
    else if (strcmp(argv[1], "sets") == 0)
        print_sets();
    else if (strcmp(argv[1], "table") == 0)
        print_table();
    else
        ask_for_unserved();
    return PMIx_Finalize(NULL, 0);
}

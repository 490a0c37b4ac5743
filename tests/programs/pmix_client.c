/* pmix_client WHAT...: a plain PMIx client. For each word it prints a line "RANK WHAT RESULT". */
#include <err.h>
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static pmix_proc_t self;
static uint32_t size;

static void need(pmix_status_t status, const char *what)
{
    if (status != PMIX_SUCCESS)
        errx(2, "rank %u: %s: %s", self.rank, what, PMIx_Error_string(status));
}

static pmix_proc_t peer(pmix_rank_t rank)
{
    pmix_proc_t proc = self;
    proc.rank = rank;
    return proc;
}

static pmix_info_t directive(const char *key, const void *value, pmix_data_type_t type)
{
    pmix_info_t info = {0};
    PMIx_Info_load(&info, key, value, type);
    return info;
}

static const char *outcome(pmix_status_t status)
{
    switch (status) {
    case PMIX_SUCCESS:
        return "ok";
    case PMIX_ERR_TIMEOUT:
        return "timeout";
    case PMIX_ERR_NOT_FOUND:
        return "not-found";
    case PMIX_ERR_DUPLICATE_KEY:
        return "duplicate";
    default:
        return "error";
    }
}

static void print_value(pmix_rank_t rank, const char *key)
{
    pmix_proc_t proc = peer(rank);
    pmix_value_t *value = NULL;
    need(PMIx_Get(&proc, key, NULL, 0, &value), key);
    if (value->type == PMIX_STRING)
        printf(" %s", value->data.string);
    else
        printf(" %u", value->type == PMIX_UINT16 ? value->data.uint16 : value->data.uint32);
}

static void keys(void)
{
    print_value(PMIX_RANK_WILDCARD, PMIX_UNIV_SIZE);
    print_value(PMIX_RANK_WILDCARD, PMIX_NUM_NODES);
    print_value(PMIX_RANK_WILDCARD, PMIX_LOCAL_SIZE);
    print_value(PMIX_RANK_WILDCARD, PMIX_LOCAL_PEERS);
    print_value(self.rank, PMIX_LOCAL_RANK);
    print_value(self.rank, PMIX_NODEID);
    print_value(self.rank, PMIX_APPNUM);
    print_value(self.rank, PMIX_HOSTNAME);
}

static void last_rank(void)
{
    print_value(size - 1, PMIX_HOSTNAME);
    print_value(size - 1, PMIX_LOCAL_RANK);
    print_value(size - 1, PMIX_APPNUM);
}

static void map(void)
{
    print_value(PMIX_RANK_WILDCARD, "rankenv.map.id");
    print_value(PMIX_RANK_WILDCARD, "rankenv.map.version");
}

static void share(const char *key, const pmix_proc_t *procs, size_t count, bool collect)
{
    pmix_value_t value = {.type = PMIX_UINT32, .data.uint32 = self.rank + 100};
    pmix_info_t info = directive(PMIX_COLLECT_DATA, &collect, PMIX_BOOL);
    need(PMIx_Put(PMIX_GLOBAL, key, &value), "put");
    need(PMIx_Commit(), "commit");
    need(PMIx_Fence(procs, count, &info, 1), "fence");
}

static void fence(void)
{
    share("collected", NULL, 0, true);
    for (uint32_t rank = 0; rank < size; rank++)
        print_value(rank, "collected");
}

static void modex(void)
{
    share("fetched", NULL, 0, false);
    for (uint32_t rank = 0; rank < size; rank++)
        print_value(rank, "fetched");
}

/* The last rank comes late, and leaves a mark in the working directory as it does. */
static void barrier(void)
{
    if (self.rank == size - 1) {
        sleep(1);
        if (mkdir("came", 0700) < 0)
            err(2, "came");
    }
    need(PMIx_Fence(NULL, 0, NULL, 0), "barrier");
    printf(access("came", F_OK) == 0 ? " waited" : " did not wait");
}

/* Only the first and the last rank meet. */
static void pair(void)
{
    pmix_proc_t ends[] = {peer(0), peer(size - 1)};
    if (self.rank != 0 && self.rank != size - 1)
        return;
    share("paired", ends, 2, true);
    print_value(size - 1 - self.rank, "paired");
}

static pmix_status_t look_up(const char *key, bool wait, int seconds, pmix_pdata_t *found)
{
    pmix_info_t info[] = {directive(PMIX_TIMEOUT, &seconds, PMIX_INT),
                          directive(PMIX_WAIT, &wait, PMIX_BOOL)};
    snprintf(found->key, sizeof found->key, "%s", key);
    return PMIx_Lookup(found, 1, info, wait ? 2 : 0);
}

static void names(void)
{
    pmix_info_t service = directive("service", "at the last rank", PMIX_STRING);
    pmix_pdata_t found = {0};
    if (self.rank == size - 1)
        need(PMIx_Publish(&service, 1), "publish");
    need(look_up("service", true, 60, &found), "lookup");
    printf(" %s, %u; %s", found.value.data.string, found.proc.rank,
           outcome(PMIx_Publish(&service, 1)));
    need(PMIx_Fence(NULL, 0, NULL, 0), "fence");
    if (self.rank == size - 1)
        need(PMIx_Unpublish((char *[]){"service", NULL}, NULL, 0), "unpublish");
    need(PMIx_Fence(NULL, 0, NULL, 0), "fence");
    printf("; %s", outcome(look_up("service", false, 0, &(pmix_pdata_t){0})));
}

static void never(void)
{
    printf(" %s", outcome(look_up("never", true, 1, &(pmix_pdata_t){0})));
}

static void stranger(void)
{
    pmix_proc_t strangers[] = {self, {.nspace = "another-job"}};
    pmix_value_t *value = NULL;
    pmix_info_t timeout = directive(PMIX_TIMEOUT, &(int){2}, PMIX_INT);
    printf(" %s", PMIx_Fence(strangers, 2, &timeout, 1) ? "error" : "ok");
    printf(" %s", PMIx_Get(&strangers[1], "key", &timeout, 1, &value) ? "error" : "ok");
}

static void abort_job(void)
{
    if (self.rank == size - 1) {
        PMIx_Abort(7, "gave up", NULL, 0);
        exit(7);
    }
    PMIx_Fence(NULL, 0, NULL, 0);
}

static void vanish(void)
{
    if (self.rank == size - 1)
        exit(0);
    PMIx_Fence(NULL, 0, NULL, 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } actions[] = {{"keys", keys},         {"last", last_rank}, {"map", map},
                   {"fence", fence},       {"modex", modex},    {"pair", pair},
                   {"names", names},       {"never", never},    {"abort", abort_job},
                   {"stranger", stranger}, {"vanish", vanish},  {"barrier", barrier}};
    need(PMIx_Init(&self, NULL, 0), "init");
    pmix_proc_t job = peer(PMIX_RANK_WILDCARD);
    pmix_value_t *value = NULL;
    need(PMIx_Get(&job, PMIX_JOB_SIZE, NULL, 0, &value), "job size");
    size = value->data.uint32;
    for (int i = 1; i < argc; i++) {
        printf("%u %s", self.rank, argv[i]);
        for (size_t k = 0; k < sizeof actions / sizeof *actions; k++)
            if (strcmp(argv[i], actions[k].name) == 0)
                actions[k].run();
        putchar('\n');
    }
    need(PMIx_Finalize(NULL, 0), "finalize");
    return 0;
}

/* pmix_store FOLDER: a PMIx server that stands in for prte where no PRRTE is packaged for a
 * libpmix. It takes tools from any node, keeps what they publish, and prints its counts at each
 * change. With STORE_IS_OLD set, it answers the first lookup as PRRTE before 3.0.9 does. With
 * STORE_DOZES, a waiting lookup is answered only at the next unpublish, as when libpmix leaves an
 * answer queued. */
#include <pmix_server.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A published value, or with `answer` a lookup that waits. Only libpmix's thread touches these. */
struct entry {
    pmix_pdata_t data;
    bool once;
    pmix_lookup_cbfunc_t answer;
    void *arg;
    struct entry *next;
};

static struct entry *entries;

static struct entry *add(const char *key)
{
    struct entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        abort();
    snprintf(entry->data.key, sizeof entry->data.key, "%s", key);
    entry->next = entries;
    return entries = entry;
}

static struct entry *find(const char *key, bool lookup)
{
    struct entry *entry = entries;
    while (entry && (strcmp(entry->data.key, key) != 0 || (entry->answer != NULL) != lookup))
        entry = entry->next;
    return entry;
}

static void drop(struct entry *entry)
{
    struct entry **place = &entries;
    while (*place && *place != entry)
        place = &(*place)->next;
    *place = entry->next;
    free(entry->data.value.data.bo.bytes);
    free(entry);
}

static void print_counts(void)
{
    int counts[2] = {0};
    for (struct entry *entry = entries; entry; entry = entry->next)
        counts[entry->answer != NULL]++;
    dprintf(STDOUT_FILENO, "%d values, %d lookups\n", counts[0], counts[1]);
}

static void match(const char *key)
{
    struct entry *value = find(key, false);
    struct entry *lookup = find(key, true);
    if (value && lookup) {
        lookup->answer(PMIX_SUCCESS, &value->data, 1, lookup->arg);
        drop(lookup);
        if (value->once)
            drop(value);
    }
    print_counts();
}

static const pmix_value_t *directive(const pmix_info_t *info, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(info[i].key, key) == 0)
            return &info[i].value;
    return NULL;
}

static pmix_status_t publish(const pmix_proc_t *tool, const pmix_info_t info[], size_t count,
                             pmix_op_cbfunc_t done, void *arg)
{
    const pmix_value_t *persistence = directive(info, count, PMIX_PERSISTENCE);
    struct entry *entry = add(info[0].key);
    entry->data.proc = *tool;
    entry->once = persistence && persistence->data.persist == PMIX_PERSIST_FIRST_READ;
    PMIx_Value_xfer(&entry->data.value, &info[0].value);
    if (!getenv("STORE_DOZES"))
        match(info[0].key);
    done(PMIX_SUCCESS, arg);
    return PMIX_SUCCESS;
}

static pmix_status_t look_up(const pmix_proc_t *tool, char **keys, const pmix_info_t info[],
                             size_t count, pmix_lookup_cbfunc_t answer, void *arg)
{
    if (getenv("STORE_IS_OLD"))
        return PMIX_ERR_PARTIAL_SUCCESS;
    if (!find(keys[0], false) && !directive(info, count, PMIX_WAIT))
        return PMIX_ERR_NOT_FOUND;
    struct entry *entry = add(keys[0]);
    entry->answer = answer;
    entry->arg = arg;
    match(keys[0]);
    return PMIX_SUCCESS;
}

static void wake(void)
{
    for (struct entry *entry = entries; entry;) {
        if (entry->answer && find(entry->data.key, false)) {
            match(entry->data.key);
            entry = entries;
        } else {
            entry = entry->next;
        }
    }
}

static pmix_status_t unpublish(const pmix_proc_t *tool, char **keys, const pmix_info_t info[],
                               size_t count, pmix_op_cbfunc_t done, void *arg)
{
    wake();
    for (; keys && *keys; keys++)
        for (struct entry *entry; (entry = find(*keys, false));)
            drop(entry);
    print_counts();
    done(PMIX_SUCCESS, arg);
    return PMIX_SUCCESS;
}

static void connected(pmix_info_t *info, size_t count, pmix_tool_connection_cbfunc_t done,
                      void *arg)
{
    pmix_proc_t tool = {.nspace = "prte-test@0"};
    done(PMIX_SUCCESS, &tool, arg);
}

int main(int argc, char **argv)
{
    /* Newer libraries copy a longer table. */
    static union {
        pmix_server_module_t calls;
        void *room[64];
    } host = {.calls = {.publish = publish,
                        .lookup = look_up,
                        .unpublish = unpublish,
                        .tool_connected = connected}};
    pmix_info_t info[5] = {0};
    if (argc != 2)
        return 2;
    setenv("PMIX_MCA_gds", "hash", 1);
    setenv("PMIX_MCA_psec", "native", 1);
    PMIx_Info_load(&info[0], PMIX_SERVER_TMPDIR, argv[1], PMIX_STRING);
    PMIx_Info_load(&info[1], PMIX_SERVER_NSPACE, "prte-test@0", PMIX_STRING);
    PMIx_Info_load(&info[2], PMIX_SERVER_RANK, &(pmix_rank_t){0}, PMIX_PROC_RANK);
    PMIx_Info_load(&info[3], PMIX_SERVER_TOOL_SUPPORT, &(bool){true}, PMIX_BOOL);
    PMIx_Info_load(&info[4], PMIX_SERVER_REMOTE_CONNECTIONS, &(bool){true}, PMIX_BOOL);
    if (PMIx_server_init(&host.calls, info, 5) != PMIX_SUCCESS)
        return 1;
    dprintf(STDOUT_FILENO, "ready\n");
    pause();
    _exit(0);
}

/* pmix_store FOLDER: a PMIx server that stands in for prte where no PRRTE is packaged for a
 * libpmix. It takes tools from any node, keeps what they publish, and prints its counts at each
 * change. It aborts if a key is published that has a value or has been awaited, which some PRRTE
 * can't bear. With STORE_DOZES set, a waiting lookup is answered only at the next unpublish, as
 * when libpmix leaves an answer queued. With STORE_LOSES=N, the first N values that are there when
 * they are looked up reach nobody, as when their reader dies. */
#include <pmix_server.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A published value, or with `answer` a lookup that waits. Only libpmix's thread touches these. */
struct item {
    pmix_pdata_t data;
    bool once;
    pmix_lookup_cbfunc_t answer;
    void *arg;
    struct item *next;
};

static struct item *items;
static void *published_keys; /* a tsearch tree */
static void *awaited_keys;
static long values_to_lose;

static int compare_keys(const void *first, const void *second)
{
    return strcmp(first, second);
}

static bool has_key(void **tree, const char *key)
{
    return tfind(key, tree, compare_keys) != NULL;
}

static void add_key(void **tree, const char *key)
{
    if (!has_key(tree, key))
        tsearch(strdup(key), tree, compare_keys);
}

static struct item *add(const char *key)
{
    struct item *item = calloc(1, sizeof *item);
    if (!item)
        abort();
    snprintf(item->data.key, sizeof item->data.key, "%s", key);
    item->next = items;
    return items = item;
}

static struct item *find(const char *key, bool lookup)
{
    struct item *item = items;
    while (item && (strcmp(item->data.key, key) != 0 || (item->answer != NULL) != lookup))
        item = item->next;
    return item;
}

static void drop(struct item *item)
{
    struct item **place = &items;
    while (*place && *place != item)
        place = &(*place)->next;
    *place = item->next;
    free(item->data.value.data.bo.bytes);
    free(item);
}

static void print_counts(void)
{
    int counts[2] = {0};
    for (struct item *item = items; item; item = item->next)
        counts[item->answer != NULL]++;
    dprintf(STDOUT_FILENO, "%d values, %d lookups\n", counts[0], counts[1]);
}

static void match(const char *key)
{
    struct item *value = find(key, false);
    struct item *lookup = find(key, true);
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
    const char *key = info[0].key;
    if (find(key, false) || (has_key(&published_keys, key) && has_key(&awaited_keys, key)))
        abort();
    add_key(&published_keys, key);
    struct item *item = add(key);
    item->data.proc = *tool;
    item->once = persistence && persistence->data.persist == PMIX_PERSIST_FIRST_READ;
    PMIx_Value_xfer(&item->data.value, &info[0].value);
    if (!getenv("STORE_DOZES"))
        match(key);
    done(PMIX_SUCCESS, arg);
    return PMIX_SUCCESS;
}

static pmix_status_t look_up(const pmix_proc_t *tool, char **keys, const pmix_info_t info[],
                             size_t count, pmix_lookup_cbfunc_t answer, void *arg)
{
    struct item *value = find(keys[0], false);
    if (directive(info, count, PMIX_WAIT)) {
        add_key(&awaited_keys, keys[0]);
    } else if (!value) {
        return PMIX_ERR_NOT_FOUND;
    } else if (values_to_lose > 0) {
        drop(value);
        dprintf(STDOUT_FILENO, "%ld left to lose\n", --values_to_lose);
        return PMIX_ERR_NOT_FOUND;
    }
    struct item *item = add(keys[0]);
    item->answer = answer;
    item->arg = arg;
    match(keys[0]);
    return PMIX_SUCCESS;
}

static void wake(void)
{
    for (struct item *item = items; item;) {
        if (item->answer && find(item->data.key, false)) {
            match(item->data.key);
            item = items;
        } else {
            item = item->next;
        }
    }
}

static pmix_status_t unpublish(const pmix_proc_t *tool, char **keys, const pmix_info_t info[],
                               size_t count, pmix_op_cbfunc_t done, void *arg)
{
    wake();
    for (; keys && *keys; keys++)
        for (struct item *item; (item = find(*keys, false));)
            drop(item);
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
    const char *loses = getenv("STORE_LOSES");
    values_to_lose = loses ? strtol(loses, NULL, 10) : 0;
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

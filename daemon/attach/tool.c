/* Only calls that OpenPMIx 4.2, 5 and 6 all export are used, since any of them may be loaded.
 * Callbacks come on libpmix's thread. No event is listened to: the server replays "lost connection"
 * for every earlier tool, and its own end shows as a call that fails. */
#include "daemon/attach/tool.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pmix_tool.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/attach/parent.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/wire/ticket.h"

enum {
    MAX_DESCRIPTORS = 64,
    /* From 5.0.9 on, a server puts a tool into a namespace that it has already, and does so only
     * for one that has its name from the environment, as a client does. */
    SHARES_NAMESPACES = 5 * PRRTE_SERVER_MAJOR + 9,
};

/* Unlike the session's range, this one stays in the DVM even if it has an outside data server. */
static const pmix_data_range_t range = PMIX_RANGE_GLOBAL;

/* Sets of keys, each its own value. The server removes nothing by itself when a tool leaves. */
static struct table kept, sent_lately, sent_earlier, awaited;
static pthread_mutex_t awaited_lock = PTHREAD_MUTEX_INITIALIZER;

static int server_socket = -1;

static void remember(struct table *set, const char *key)
{
    if (!table_get(set, key)) {
        char *copy = xstrdup(key);
        check_oom_status(table_put(set, copy, copy));
    }
}

static void check(pmix_status_t status, const char *what)
{
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED)
        parent_fail("%s: %s", what, PMIx_Error_string(status));
}

static void find_server_socket(void)
{
    for (int fd = 0; fd < MAX_DESCRIPTORS && server_socket < 0; fd++)
        if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0)
            server_socket = fd;
}

/* The server's socket holds back a reply until the one before is acknowledged, which would take
 * 40 ms whenever we have nothing to say. */
static void acknowledge(void)
{
    setsockopt(server_socket, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
}

/* A newer tool is refused, with noise in the launcher's output. An older one is understood, but a
 * server that shares its namespace with the tool would take over its way of packing data. */
static void check_versions(uint32_t server)
{
    uint32_t own = prrte_server_version(PMIx_Get_version());
    if (own / PRRTE_SERVER_MAJOR > server / PRRTE_SERVER_MAJOR ||
        (own / PRRTE_SERVER_MAJOR < server / PRRTE_SERVER_MAJOR && server >= SHARES_NAMESPACES))
        parent_fail("it has PMIx %u, and only libpmix %u could be loaded",
                    server / PRRTE_SERVER_MAJOR, own / PRRTE_SERVER_MAJOR);
}

/* The tool goes by the name of the server's own daemon. Under any other, PRRTE counts it as a job
 * that never ends: mpirun would wait for it for ever, and a DVM would keep it. Returns how many of
 * `info` it used. */
static size_t take_name(const struct prrte_server *server, pmix_info_t info[2])
{
    if (server->version < SHARES_NAMESPACES) {
        PMIx_Info_load(&info[0], PMIX_TOOL_NSPACE, server->dvm, PMIX_STRING);
        PMIx_Info_load(&info[1], PMIX_TOOL_RANK, &server->rank, PMIX_PROC_RANK);
        return 2;
    }
    char rank[16];
    snprintf(rank, sizeof rank, "%u", server->rank);
    setenv("PMIX_NAMESPACE", server->dvm, 1);
    setenv("PMIX_RANK", rank, 1);
    return 0;
}

void tool_attach(const struct prrte_server *server)
{
    pmix_proc_t self;
    pmix_info_t info[4] = {0};
    check_versions(server->version);
    PMIx_Info_load(&info[0], PMIX_SERVER_URI, server->uri, PMIX_STRING);
    PMIx_Info_load(&info[1], PMIX_IOF_LOCAL_OUTPUT, &(bool){false}, PMIX_BOOL);
    size_t count = 2 + take_name(server, &info[2]);

    /* A tool that goes away in the middle of the handshake crashes the server. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pmix_status_t status = PMIx_tool_init(&self, info, count);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    check(status, "it can't be attached to");

    find_server_socket();
}

static void published(pmix_status_t status, void *arg)
{
    acknowledge();
    check(status, "it has ended, or takes no data");
}

static void publish(const char *key, ProtobufCBinaryData value, pmix_persistence_t persistence,
                    bool wait)
{
    pmix_info_t info[3] = {0};
    text_copy(info[0].key, sizeof info[0].key, key);
    info[0].value.type = PMIX_BYTE_OBJECT;
    info[0].value.data.bo = (pmix_byte_object_t){.bytes = (char *)value.data, .size = value.len};
    PMIx_Info_load(&info[1], PMIX_RANGE, &range, PMIX_DATA_RANGE);
    PMIx_Info_load(&info[2], PMIX_PERSISTENCE, &persistence, PMIX_PERSIST);
    if (wait)
        published(PMIx_Publish(info, COUNT_OF(info)), NULL);
    else
        check(PMIx_Publish_nb(info, COUNT_OF(info), published, NULL),
              "it has ended, or takes no data");
}

static void send_once(const char *key, ProtobufCBinaryData value)
{
    free(table_remove(&sent_earlier, key));
    remember(&sent_lately, key);
    publish(key, value, PMIX_PERSIST_FIRST_READ, false);
}

static void looked_up(pmix_status_t status, pmix_pdata_t *found, size_t count, void *key)
{
    acknowledge();
    pthread_mutex_lock(&awaited_lock);
    free(table_remove(&awaited, key));
    pthread_mutex_unlock(&awaited_lock);
    pmix_byte_object_t value = {0};
    if (status != PMIX_ERR_NOT_FOUND)
        check(status, "it has ended, or gives no data");
    if (found && count == 1 && found->value.type == PMIX_BYTE_OBJECT)
        value = found->value.data.bo;
    parent_tell(WIRE__POST__KIND__FOUND, key, value.bytes, value.size);
    free(key);
}

static void look_up(const char *key, bool wait)
{
    pmix_info_t info[2] = {0};
    PMIx_Info_load(&info[0], PMIX_RANGE, &range, PMIX_DATA_RANGE);
    PMIx_Info_load(&info[1], PMIX_WAIT, &(int){0}, PMIX_INT);
    pthread_mutex_lock(&awaited_lock);
    if (wait)
        remember(&awaited, key);
    pthread_mutex_unlock(&awaited_lock);
    check(
        PMIx_Lookup_nb((char *[]){(char *)key, NULL}, info, wait ? 2 : 1, looked_up, xstrdup(key)),
        "it has ended, or gives no data");
}

/* A lookup can't be called off, and would wait in the server for good. So it is given nothing. */
static void cancel(const char *key)
{
    pthread_mutex_lock(&awaited_lock);
    char *waiting = table_remove(&awaited, key);
    pthread_mutex_unlock(&awaited_lock);
    if (waiting)
        send_once(waiting, (ProtobufCBinaryData){0});
    free(waiting);
}

static void unpublished(pmix_status_t status, void *arg)
{
    acknowledge();
}

static void unpublish(char **keys, bool wait)
{
    pmix_info_t info = {0};
    PMIx_Info_load(&info, PMIX_RANGE, &range, PMIX_DATA_RANGE);
    if (wait)
        PMIx_Unpublish(keys, &info, 1);
    else
        PMIx_Unpublish_nb(keys, &info, 1, unpublished, NULL);
}

/* Empties the set. Returns its keys, ended by NULL. */
static char **take_keys(struct table *set)
{
    char **keys = xcalloc(set->count + 1, sizeof *keys);
    size_t cursor = 0;
    for (char **next = keys; (*next = table_next(set, &cursor));)
        next++;
    table_release(set);
    return keys;
}

static void unpublish_all(struct table *set, bool wait)
{
    char **keys = take_keys(set);
    if (*keys)
        unpublish(keys, wait);
    for (char **key = keys; *key; key++)
        free(*key);
    free(keys);
}

/* PRRTE before 3.0.9 never forgets a waiting lookup, and answers it again, to whichever request has
 * its number by then. It can be told without harm: it gives all the values of a key at once. */
void tool_check_store(void)
{
    struct error error;
    char id[MAP_ID_LENGTH + 1];
    pmix_pdata_t found = {0};
    pmix_info_t info = {0};
    if (ticket_new_id(id, &error) < 0)
        parent_fail("%s", error.text);
    snprintf(found.key, sizeof found.key, "rankenv.probe.%s", id);
    ProtobufCBinaryData byte = {.len = 1, .data = (uint8_t *)"?"};
    send_once(found.key, byte);
    /* Waited for, because nobody would nudge the server during the lookup. */
    publish(found.key, byte, PMIX_PERSIST_FIRST_READ, true);
    PMIx_Info_load(&info, PMIX_RANGE, &range, PMIX_DATA_RANGE);
    pmix_status_t status = PMIx_Lookup(&found, 1, &info, 1);
    acknowledge();
    if (status == PMIX_SUCCESS)
        return;
    if (status == PMIX_ERR_UNREACH || status == PMIX_ERR_LOST_CONNECTION)
        check(status, "it has ended");
    tool_leave();
    parent_fail("its data store is unfit; PRRTE 3.0.9 or later is needed");
}

void tool_do(const Wire__Post *order)
{
    switch (order->kind) {
    case WIRE__POST__KIND__SEND:
        send_once(order->key, order->value);
        break;
    case WIRE__POST__KIND__KEEP:
        remember(&kept, order->key);
        publish(order->key, order->value, PMIX_PERSIST_SESSION, false);
        break;
    case WIRE__POST__KIND__REMOVE:
        free(table_remove(&kept, order->key));
        unpublish((char *[]){order->key, NULL}, false);
        break;
    case WIRE__POST__KIND__AWAIT:
    case WIRE__POST__KIND__FETCH:
        look_up(order->key, order->kind == WIRE__POST__KIND__AWAIT);
        break;
    case WIRE__POST__KIND__CANCEL:
        cancel(order->key);
        break;
    default:
        parent_fail("rankenv-pmix is older than rankenvd");
    }
}

/* Any reply will do. This request changes nothing, and doesn't leave the node. */
void tool_nudge(void)
{
    pmix_info_t info = {0};
    PMIx_Info_load(&info, PMIX_RANGE, &(pmix_data_range_t){PMIX_RANGE_LOCAL}, PMIX_DATA_RANGE);
    PMIx_Unpublish_nb((char *[]){"rankenv.nudge", NULL}, &info, 1, unpublished, NULL);
}

void tool_sweep(void)
{
    unpublish_all(&sent_earlier, false);
    sent_earlier = sent_lately;
    sent_lately = (struct table){0};
}

void tool_leave(void)
{
    pthread_mutex_lock(&awaited_lock);
    char **waiting = take_keys(&awaited);
    pthread_mutex_unlock(&awaited_lock);
    for (char **key = waiting; *key; key++) {
        send_once(*key, (ProtobufCBinaryData){0});
        free(*key);
    }
    free(waiting);
    unpublish_all(&kept, true);
    unpublish_all(&sent_earlier, true);
    unpublish_all(&sent_lately, true);
    PMIx_tool_finalize();
}

/* The helper is never killed, since that may crash its server. It ends when its input does. */
#include "daemon/net/pmix/dvm_kvs.h"

#include <event2/buffer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/child.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/stream.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/wire/dvm_kvs.pb-c.h"

struct dvm_kvs {
    struct prrte_server server;
    struct bufferevent *helper; /* NULL once it has ended */
    bool uses_servers_library;
    bool attached;
    bool closing;
    struct evbuffer *held_commands; /* until a helper has attached */
    struct table lookups;           /* each key's list */
    struct event *failure_timer;
    struct error error; /* why the helper ended */
    void (*on_failure)(void *arg, const char *why);
    void *arg;
};

/* Returns "LD_LIBRARY_PATH=" and the folder of the libpmix that the server has loaded, for the
 * caller to free, or NULL. A tool is only sure to be understood by a server of its own version. */
static char *find_library_setting(pid_t server)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", (int)server);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return NULL;
    char *line = NULL;
    size_t size = 0;
    char *setting = NULL;
    while (!setting && getline(&line, &size, maps) > 0) {
        const char *folder = strchr(line, '/');
        /* These characters have a meaning in LD_LIBRARY_PATH. */
        if (!folder || strpbrk(folder, ":;$"))
            continue;
        const char *name = strstr(folder, "/libpmix.so");
        if (name && name > folder)
            setting = xasprintf("LD_LIBRARY_PATH=%.*s", (int)(name - folder), folder);
    }
    free(line);
    fclose(maps);
    return setting;
}

/* Returns our end of the helper's socket, or -1. `library_setting` may be NULL. */
static int spawn_helper(struct dvm_kvs *kvs, char *library_setting)
{
    char path[PATH_MAX];
    int ends[2];
    if (install_path(INSTALL_HELPERS "/rankenv-pmix", path, &kvs->error) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(&kvs->error, "can't start rankenv-pmix: %m");
    char version[16];
    snprintf(version, sizeof version, "%u", kvs->server.version);
    char *argv[] = {path, kvs->server.uri, version, NULL};
    char *envp[] = {"PMIX_MCA_psec=native", "PMIX_MCA_gds=hash", library_setting, NULL};
    pid_t pid = child_spawn(argv, envp, ends[1], STDERR_FILENO, &kvs->error);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return -1;
    }
    child_adopt(pid, NULL, NULL);
    evutil_make_socket_nonblocking(ends[0]);
    return ends[0];
}

static void disconnect_helper(struct dvm_kvs *kvs)
{
    if (kvs->helper)
        bufferevent_free(kvs->helper);
    kvs->helper = NULL;
}

static void on_helper_end(struct bufferevent *helper, short what, void *arg)
{
    struct dvm_kvs *kvs = arg;
    disconnect_helper(kvs);
    timer_start(kvs->failure_timer, 0);
}

static void stop_timer(struct dvm_kvs_lookup *lookup)
{
    if (lookup->timer)
        event_free(lookup->timer);
    lookup->timer = NULL;
}

/* Gives the value to one of the key's lookups. */
static void complete_lookup(struct dvm_kvs *kvs, const char *key, const uint8_t *value, size_t size)
{
    struct dvm_kvs_lookup *lookup = table_remove(&kvs->lookups, key);
    if (!lookup)
        return;
    if (lookup->next)
        check_oom_status(table_put(&kvs->lookups, lookup->next->key, lookup->next));
    stop_timer(lookup);
    lookup->on_value(lookup->arg, value, size);
}

static void handle_helper_message(struct dvm_kvs *kvs, const Wire__KvsMessage *message)
{
    const ProtobufCBinaryData *value = &message->value;
    if (message->kind == WIRE__KVS_MESSAGE__KIND__FOUND) {
        complete_lookup(kvs, message->key, value->data, value->len);
    } else if (message->kind == WIRE__KVS_MESSAGE__KIND__ATTACHED) {
        kvs->attached = true;
        log_line(LOG_DEBUG, "attached to %s", kvs->server.uri);
        check_oom_status(bufferevent_write_buffer(kvs->helper, kvs->held_commands));
    } else if (value->len) {
        error_set(&kvs->error, "%.*s", (int)value->len, (const char *)value->data);
    }
}

static void on_helper_readable(struct bufferevent *helper, void *arg)
{
    struct dvm_kvs *kvs = arg;
    int found;
    do {
        struct arena arena = {0};
        void *message = NULL;
        found = stream_receive_as(&wire__kvs_message__descriptor, helper, FRAME_MAX_BYTES, &arena,
                                  &message, &kvs->error);
        if (found > 0)
            handle_helper_message(kvs, message);
        arena_release(&arena);
    } while (found > 0);
    if (found < 0)
        on_helper_end(helper, 0, kvs);
}

static void start_helper(struct dvm_kvs *kvs, bool try_servers_library)
{
    char *setting = try_servers_library ? find_library_setting(kvs->server.process.pid) : NULL;
    kvs->uses_servers_library = setting != NULL;
    /* This stands unless the helper gives a reason of its own. */
    error_set(&kvs->error, "rankenv-pmix ended without a word");
    int fd = spawn_helper(kvs, setting);
    free(setting);
    if (fd < 0) {
        timer_start(kvs->failure_timer, 0);
        return;
    }
    kvs->helper = check_oom(bufferevent_socket_new(node.base, fd, BEV_OPT_CLOSE_ON_FREE));
    bufferevent_setcb(kvs->helper, on_helper_readable, NULL, on_helper_end, kvs);
    bufferevent_enable(kvs->helper, EV_READ | EV_WRITE);
}

void dvm_kvs_close(struct dvm_kvs *kvs)
{
    kvs->closing = true;
    disconnect_helper(kvs);
    /* A callback may change the table, so each round starts from its beginning. */
    while (dvm_kvs_has_lookups(kvs)) {
        size_t cursor = 0;
        const struct dvm_kvs_lookup *lookup = table_next(&kvs->lookups, &cursor);
        complete_lookup(kvs, lookup->key, NULL, 0);
    }
    table_release(&kvs->lookups);
    evbuffer_free(kvs->held_commands);
    event_free(kvs->failure_timer);
    free(kvs);
}

static void on_helper_failure(evutil_socket_t unused, short what, void *arg)
{
    struct dvm_kvs *kvs = arg;
    log_line(LOG_DEBUG, "left %s: %s", kvs->server.uri, kvs->error.text);
    /* The server's libpmix may need more of the user's environment than we have. Try our own. */
    if (!kvs->attached && kvs->uses_servers_library && prrte_server_is_running(&kvs->server)) {
        start_helper(kvs, false);
        return;
    }
    struct dvm_kvs ended = *kvs;
    dvm_kvs_close(kvs);
    ended.on_failure(ended.arg, ended.error.text);
}

struct dvm_kvs *dvm_kvs_open(const struct prrte_server *server,
                             void (*on_failure)(void *arg, const char *why), void *arg)
{
    struct dvm_kvs *kvs = xcalloc(1, sizeof *kvs);
    *kvs = (struct dvm_kvs){.server = *server,
                            .held_commands = check_oom(evbuffer_new()),
                            .failure_timer = timer_new(on_helper_failure, kvs),
                            .on_failure = on_failure,
                            .arg = arg};
    start_helper(kvs, true);
    return kvs;
}

bool dvm_kvs_is_attached(const struct dvm_kvs *kvs)
{
    return kvs->attached;
}

bool dvm_kvs_has_lookups(const struct dvm_kvs *kvs)
{
    return kvs->lookups.count > 0;
}

static void send_command(struct dvm_kvs *kvs, Wire__KvsMessage__Kind kind, const char *key,
                         const void *value, size_t size, const char *next_key)
{
    Wire__KvsMessage command = WIRE__KVS_MESSAGE__INIT;
    command.kind = kind;
    command.key = (char *)key;
    command.next_key = next_key ? (char *)next_key : "";
    command.value = (ProtobufCBinaryData){.len = size, .data = (uint8_t *)value};

    struct evbuffer *output = kvs->held_commands;
    if (kvs->attached && kvs->helper)
        output = bufferevent_get_output(kvs->helper);
    struct buffer frame = {0};
    struct error ignored;
    if (frame_pack(&command.base, &frame, &ignored) == 0)
        check_oom_status(evbuffer_add(output, frame.data, frame.size));
    buffer_release(&frame);
}

void dvm_kvs_send(struct dvm_kvs *kvs, const char *key, const void *value, size_t size,
                  const char *next_key)
{
    send_command(kvs, WIRE__KVS_MESSAGE__KIND__SEND, key, value, size, next_key);
}

void dvm_kvs_offer(struct dvm_kvs *kvs, const char *key, const char *awaited_key)
{
    send_command(kvs, WIRE__KVS_MESSAGE__KIND__OFFER, key, awaited_key, strlen(awaited_key), NULL);
}

void dvm_kvs_keep(struct dvm_kvs *kvs, const char *key, const void *value, size_t size)
{
    send_command(kvs, WIRE__KVS_MESSAGE__KIND__KEEP, key, value, size, NULL);
}

void dvm_kvs_remove(struct dvm_kvs *kvs, const char *key)
{
    send_command(kvs, WIRE__KVS_MESSAGE__KIND__REMOVE, key, NULL, 0, NULL);
}

static int add_lookup(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup)
{
    if (kvs->closing)
        return -1;
    lookup->kvs = kvs;
    lookup->next = table_remove(&kvs->lookups, lookup->key);
    check_oom_status(table_put(&kvs->lookups, lookup->key, lookup));
    return 0;
}

static int start_lookup(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup,
                        Wire__KvsMessage__Kind kind)
{
    if (add_lookup(kvs, lookup) < 0)
        return -1;
    send_command(kvs, kind, lookup->key, NULL, 0, NULL);
    return 0;
}

int dvm_kvs_await(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup)
{
    return start_lookup(kvs, lookup, WIRE__KVS_MESSAGE__KIND__AWAIT);
}

int dvm_kvs_fetch(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup)
{
    return start_lookup(kvs, lookup, WIRE__KVS_MESSAGE__KIND__FETCH);
}

static void on_sleep_over(evutil_socket_t unused, short what, void *arg)
{
    struct dvm_kvs_lookup *lookup = arg;
    complete_lookup(lookup->kvs, lookup->key, NULL, 0);
}

int dvm_kvs_sleep(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup, int64_t milliseconds)
{
    if (add_lookup(kvs, lookup) < 0)
        return -1;
    lookup->timer = timer_new(on_sleep_over, lookup);
    timer_start(lookup->timer, milliseconds);
    return 0;
}

void dvm_kvs_cancel(struct dvm_kvs *kvs, struct dvm_kvs_lookup *lookup)
{
    /* The table borrows its key from the first lookup, so the list is taken out and put back. */
    struct dvm_kvs_lookup *first = table_remove(&kvs->lookups, lookup->key);
    struct dvm_kvs_lookup **place = &first;
    while (*place && *place != lookup)
        place = &(*place)->next;
    if (*place)
        *place = lookup->next;
    stop_timer(lookup);
    if (first)
        check_oom_status(table_put(&kvs->lookups, first->key, first));
}

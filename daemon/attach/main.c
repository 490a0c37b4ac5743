/* rankenv-pmix URI VERSION: reads and writes the key-value store of PRRTE's PMIx server for
 * rankenvd, which doesn't load libpmix itself because that can crash or hang its host process.
 *
 * It attaches as a PMIx tool, and runs the commands of dvm_kvs.proto from standard input until that
 * or the server ends. It never sees a key or an unencrypted value. Any failure is sent to the
 * daemon and ends the process.
 *
 * It uses only calls that OpenPMIx 4.2 to 7 all export, since any of them may be loaded.
 * Callbacks come on libpmix's thread. It listens to no event, because the server replays "lost
 * connection" for every earlier tool; the server's own end shows as a call that fails. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pmix_tool.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/util/bundle.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/wire/dvm_kvs.pb-c.h"
#include "proto/wire/frame.h"
#include "proto/wire/prrte_server.h"

enum {
    /* A value for one reader is removed after one to two of these intervals. */
    EXPIRY_INTERVAL_MS = 15000,
    /* The pauses between flushes after the last activity, until one would reach the interval. */
    FIRST_FLUSH_MS = 25,
    FLUSH_BACKOFF = 4,
    DETACH_TIMEOUT_SECONDS = 5,
    /* libpmix's socket is among this many first descriptors. */
    MAX_DESCRIPTORS = 64,
    /* From 5.0.9 on, a server puts a tool into a namespace that it has already, and does so only
     * for one that has its name from the environment, as a client does. */
    FIRST_VERSION_TO_SHARE_NAMESPACES = 5 * PRRTE_SERVER_MAJOR + 9,
};

/* Unlike the session's range, this one stays in the DVM even if it has an outside data server. */
static const pmix_data_range_t range = PMIX_RANGE_GLOBAL;

/* Sets of keys, each its own value. The server removes nothing by itself when a tool leaves. */
static struct table kept_keys;
static struct table keys_sent_lately;
static struct table keys_sent_earlier;
static struct table promised_keys; /* a reader awaits these next */
static struct table token_keys;

static int activity_fd; /* an eventfd, by which libpmix's thread tells of an answer */
static int server_socket = -1;
static int daemon_fd;
static pthread_mutex_t daemon_lock = PTHREAD_MUTEX_INITIALIZER;

/* Talking to the daemon. */

/* libpmix prints on standard output what its server forwards, which would break our frames. */
static void take_over_stdout(void)
{
    daemon_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(null, STDOUT_FILENO);
    close(null);
}

static int read_exactly(uint8_t *into, size_t size)
{
    while (size > 0) {
        ssize_t count = TEMP_FAILURE_RETRY(read(STDIN_FILENO, into, size));
        if (count <= 0)
            return -1;
        into += count;
        size -= (size_t)count;
    }
    return 0;
}

/* Returns NULL once the daemon has closed its end. */
static const Wire__KvsMessage *read_command(struct arena *arena)
{
    struct error ignored;
    uint8_t header[FRAME_HEADER_SIZE];
    size_t size;
    if (read_exactly(header, sizeof header) < 0)
        return NULL;
    if (frame_read_header(header, sizeof header, FRAME_MAX_BYTES, &size, &ignored) <= 0)
        return NULL;
    uint8_t *body = check_oom(arena_alloc(arena, size + 1));
    if (read_exactly(body, size) < 0)
        return NULL;
    return frame_unpack(&wire__kvs_message__descriptor, body, size, arena, &ignored);
}

/* Any thread may call this. */
static void tell_daemon(Wire__KvsMessage__Kind kind, const char *key, const void *value,
                        size_t size)
{
    Wire__KvsMessage message = WIRE__KVS_MESSAGE__INIT;
    message.kind = kind;
    message.key = (char *)key;
    message.value = (ProtobufCBinaryData){.len = size, .data = (uint8_t *)value};

    struct buffer frame = {0};
    struct error ignored;
    if (frame_pack(&message.base, &frame, &ignored) < 0) {
        /* A value too large for a frame is none of ours. */
        message.value = (ProtobufCBinaryData){0};
        check_oom_status(frame_pack(&message.base, &frame, &ignored));
    }
    pthread_mutex_lock(&daemon_lock);
    io_write_all(daemon_fd, frame.data, frame.size);
    pthread_mutex_unlock(&daemon_lock);
    buffer_release(&frame);
}

/* The daemon puts the text after the server's name, so "it" means the server. */
__attribute__((format(printf, 1, 2))) static _Noreturn void exit_with_error(const char *format, ...)
{
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);
    tell_daemon(WIRE__KVS_MESSAGE__KIND__FAILED, "", error.text, strlen(error.text));
    _exit(EXIT_OWN_FAILURE);
}

static void check_status(pmix_status_t status, const char *what)
{
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED)
        exit_with_error("%s: %s", what, PMIx_Error_string(status));
}

/* Sets of keys. */

static void add_key(struct table *set, const char *key)
{
    if (!table_get(set, key)) {
        char *copy = xstrdup(key);
        check_oom_status(table_put(set, copy, copy));
    }
}

/* Empties the set. Returns its keys, ended by NULL, for free_keys. */
static char **take_keys(struct table *set)
{
    char **keys = xcalloc(set->count + 1, sizeof *keys);
    size_t cursor = 0;
    for (size_t i = 0; i < set->count; i++)
        keys[i] = table_next(set, &cursor);
    table_release(set);
    return keys;
}

static void free_keys(char **keys)
{
    for (char **key = keys; *key; key++)
        free(*key);
    free(keys);
}

/* The store. */

/* The server's socket holds back a reply until the one before is acknowledged, which would take
 * 40 ms whenever we have nothing to say. */
static void acknowledge_reply(void)
{
    setsockopt(server_socket, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
}

static void on_published(pmix_status_t status, void *unused)
{
    acknowledge_reply();
    check_status(status, "it has ended, or takes no data");
}

static void publish_value(const char *key, ProtobufCBinaryData value,
                          pmix_persistence_t persistence)
{
    pmix_info_t info[3] = {0};
    text_copy(info[0].key, sizeof info[0].key, key);
    info[0].value.type = PMIX_BYTE_OBJECT;
    info[0].value.data.bo = (pmix_byte_object_t){.bytes = (char *)value.data, .size = value.len};
    PMIx_Info_load(&info[1], PMIX_RANGE, &range, PMIX_DATA_RANGE);
    PMIx_Info_load(&info[2], PMIX_PERSISTENCE, &persistence, PMIX_PERSIST);
    pmix_status_t status = PMIx_Publish_nb(info, COUNT_OF(info), on_published, NULL);
    check_status(status, "it has ended, or takes no data");
}

static void publish_for_one_reader(const char *key, ProtobufCBinaryData value)
{
    free(table_remove(&promised_keys, key));
    add_key(&keys_sent_lately, key);
    publish_value(key, value, PMIX_PERSIST_FIRST_READ);
}

/* Returns what a lookup has found, which may be nothing. */
static pmix_byte_object_t read_answer(pmix_status_t status, const pmix_pdata_t *found, size_t count)
{
    acknowledge_reply();
    if (status != PMIX_ERR_NOT_FOUND)
        check_status(status, "it has ended, or gives no data");
    if (found && count == 1 && found->value.type == PMIX_BYTE_OBJECT)
        return found->value.data.bo;
    return (pmix_byte_object_t){0};
}

static void on_looked_up(pmix_status_t status, pmix_pdata_t *found, size_t count, void *key)
{
    pmix_byte_object_t value = read_answer(status, found, count);
    tell_daemon(WIRE__KVS_MESSAGE__KIND__FOUND, key, value.bytes, value.size);
    free(key);
    eventfd_write(activity_fd, 1);
}

/* With `await_value`, the server answers only once the key has a value. */
static void start_lookup(const char *key, bool await_value, pmix_lookup_cbfunc_t done, void *arg)
{
    pmix_info_t info[2] = {0};
    size_t count = 0;
    PMIx_Info_load(&info[count++], PMIX_RANGE, &range, PMIX_DATA_RANGE);
    if (await_value)
        PMIx_Info_load(&info[count++], PMIX_WAIT, &(int){0}, PMIX_INT);
    char *keys[] = {(char *)key, NULL};
    check_status(PMIx_Lookup_nb(keys, info, count, done, arg), "it has ended, or gives no data");
}

static void on_unpublished(pmix_status_t status, void *unused)
{
    acknowledge_reply();
}

static void unpublish_keys(char **keys, bool wait)
{
    pmix_info_t info = {0};
    PMIx_Info_load(&info, PMIX_RANGE, &range, PMIX_DATA_RANGE);
    if (wait)
        PMIx_Unpublish(keys, &info, 1);
    else
        PMIx_Unpublish_nb(keys, &info, 1, on_unpublished, NULL);
}

static void unpublish_set(struct table *set, bool wait)
{
    char **keys = take_keys(set);
    if (*keys)
        unpublish_keys(keys, wait);
    free_keys(keys);
}

/* Unpublishes what was sent before the previous call. Its reader has taken it, or has gone. */
static void expire_sent_values(void)
{
    unpublish_set(&keys_sent_earlier, false);
    keys_sent_earlier = keys_sent_lately;
    keys_sent_lately = (struct table){0};
}

/* Before 6.0, the server's libpmix queues a lookup's answer from PRRTE's thread, with no lock. If
 * its own thread is just finishing another reply, the answer stays queued until the next one. So we
 * cause a reply, with a request that changes nothing and doesn't leave the node. */
static void flush_server_replies(void)
{
    pmix_info_t info = {0};
    PMIx_Info_load(&info, PMIX_RANGE, &(pmix_data_range_t){PMIX_RANGE_LOCAL}, PMIX_DATA_RANGE);
    PMIx_Unpublish_nb((char *[]){"rankenv.nudge", NULL}, &info, 1, on_unpublished, NULL);
}

/* Returns whether a lookup has been answered since the last call, or is within the time. */
static bool await_activity(int timeout_ms)
{
    eventfd_t count;
    poll(&(struct pollfd){.fd = activity_fd, .events = POLLIN}, 1, timeout_ms);
    return eventfd_read(activity_fd, &count) == 0;
}

/* Attaching and detaching. */

/* libpmix doesn't tell us its socket, which is the only TCP socket of this process. */
static void find_server_socket(void)
{
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++) {
        if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0) {
            server_socket = fd;
            return;
        }
    }
}

/* A newer tool is refused, with noise in the launcher's output. An older one is understood, but a
 * server that shares its namespace with the tool would take over its way of packing data. */
static void check_versions(uint32_t server_version)
{
    uint32_t own_major = prrte_server_version(PMIx_Get_version()) / PRRTE_SERVER_MAJOR;
    uint32_t server_major = server_version / PRRTE_SERVER_MAJOR;
    if (own_major == server_major)
        return;
    if (own_major < server_major && server_version < FIRST_VERSION_TO_SHARE_NAMESPACES)
        return;
    exit_with_error("it has PMIx %u, and only libpmix %u could be loaded", server_major, own_major);
}

/* The tool goes by the name of the server's own daemon. Under any other, PRRTE counts it as a job
 * that never ends: mpirun would wait for it for ever, and a DVM would keep it. Returns how many of
 * `info` it used. */
static size_t set_tool_name(const struct prrte_server *server, pmix_info_t info[2])
{
    if (server->version < FIRST_VERSION_TO_SHARE_NAMESPACES) {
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

/* This waits for as long as the server lives and doesn't answer. */
static void attach_to_server(const struct prrte_server *server)
{
    pmix_proc_t self;
    pmix_info_t info[4] = {0};
    size_t count = 0;
    check_versions(server->version);
    PMIx_Info_load(&info[count++], PMIX_SERVER_URI, server->uri, PMIX_STRING);
    PMIx_Info_load(&info[count++], PMIX_IOF_LOCAL_OUTPUT, &(bool){false}, PMIX_BOOL);
    count += set_tool_name(server, &info[count]);

    /* A tool that goes away in the middle of the handshake crashes the server. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pmix_status_t status = PMIx_tool_init(&self, info, count);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    check_status(status, "it can't be attached to");

    find_server_socket();
}

struct token {
    pmix_key_t awaited_key; /* empty if somebody else has taken the token */
    atomic_bool answered;
};

static void on_token_taken_back(pmix_status_t status, pmix_pdata_t *found, size_t count, void *arg)
{
    struct token *token = arg;
    pmix_byte_object_t value = read_answer(status, found, count);
    if (value.size > 0 && value.size < sizeof token->awaited_key)
        memcpy(token->awaited_key, value.bytes, value.size);
    token->answered = true;
    eventfd_write(activity_fd, 1);
}

/* Only the holder of a token may publish under the key that it names. */
static void take_back_tokens(void)
{
    size_t count = token_keys.count;
    char **keys = take_keys(&token_keys);
    struct token *tokens = xcalloc(count + 1, sizeof *tokens);
    for (size_t i = 0; i < count; i++)
        start_lookup(keys[i], false, on_token_taken_back, &tokens[i]);
    for (size_t i = 0; i < count; i++) {
        while (!tokens[i].answered)
            if (!await_activity(FIRST_FLUSH_MS))
                flush_server_replies();
        if (*tokens[i].awaited_key)
            add_key(&promised_keys, tokens[i].awaited_key);
    }
    free(tokens);
    free_keys(keys);
}

/* PMIx can't cancel a lookup, which would wait in the server for good. So each that waits for us is
 * given an empty value, and our peers then do the same for ours. */
static void detach_from_server(void)
{
    take_back_tokens();
    char **promised = take_keys(&promised_keys);
    for (char **key = promised; *key; key++)
        publish_for_one_reader(*key, (ProtobufCBinaryData){0});
    free_keys(promised);
    unpublish_set(&kept_keys, true);
    unpublish_set(&keys_sent_earlier, true);
    unpublish_set(&keys_sent_lately, true);
    PMIx_tool_finalize();
}

/* The main loop. */

/* This never waits. Commands reach the server in the order in which they come. */
static void run_command(const Wire__KvsMessage *command)
{
    switch (command->kind) {
    case WIRE__KVS_MESSAGE__KIND__SEND:
        publish_for_one_reader(command->key, command->value);
        if (*command->next_key)
            add_key(&promised_keys, command->next_key);
        break;
    case WIRE__KVS_MESSAGE__KIND__OFFER:
        add_key(&token_keys, command->key);
        publish_value(command->key, command->value, PMIX_PERSIST_FIRST_READ);
        break;
    case WIRE__KVS_MESSAGE__KIND__KEEP:
        add_key(&kept_keys, command->key);
        publish_value(command->key, command->value, PMIX_PERSIST_SESSION);
        break;
    case WIRE__KVS_MESSAGE__KIND__REMOVE:
        free(table_remove(&kept_keys, command->key));
        unpublish_keys((char *[]){command->key, NULL}, false);
        break;
    case WIRE__KVS_MESSAGE__KIND__AWAIT:
        start_lookup(command->key, true, on_looked_up, xstrdup(command->key));
        break;
    case WIRE__KVS_MESSAGE__KIND__FETCH:
        start_lookup(command->key, false, on_looked_up, xstrdup(command->key));
        break;
    default:
        exit_with_error("rankenv-pmix and rankenvd are of different versions");
    }
}

/* Returns -1 once the daemon has gone. */
static int run_next_command(void)
{
    struct arena arena = {0};
    const Wire__KvsMessage *command = read_command(&arena);
    if (command)
        run_command(command);
    arena_release(&arena);
    return command ? 0 : -1;
}

static void serve_daemon(void)
{
    int64_t next_expiry_ms = io_now_ms() + EXPIRY_INTERVAL_MS;
    int pause_ms = EXPIRY_INTERVAL_MS;
    for (;;) {
        struct pollfd inputs[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                                  {.fd = activity_fd, .events = POLLIN}};
        if (poll(inputs, COUNT_OF(inputs), pause_ms) > 0) {
            if (inputs[0].revents && run_next_command() < 0)
                return;
            if (inputs[1].revents)
                await_activity(0);
            pause_ms = FIRST_FLUSH_MS;
        } else if (pause_ms < EXPIRY_INTERVAL_MS) {
            flush_server_replies();
            pause_ms *= FLUSH_BACKOFF;
            if (pause_ms > EXPIRY_INTERVAL_MS)
                pause_ms = EXPIRY_INTERVAL_MS;
        }
        if (io_now_ms() >= next_expiry_ms) {
            expire_sent_values();
            next_expiry_ms = io_now_ms() + EXPIRY_INTERVAL_MS;
        }
    }
}

int main(int argc, char **argv)
{
    struct prrte_server server;
    if (argc != 3 || !prrte_server_parse_uri(argv[1], &server))
        return log_error("rankenv-pmix is started by rankenvd, and only for PRRTE's PMIx server");
    server.version = (uint32_t)text_number(argv[2], INT32_MAX);
    signal(SIGPIPE, SIG_IGN);
    take_over_stdout();
    activity_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (activity_fd < 0)
        exit_with_error("rankenv-pmix can't make an eventfd: %m");
    /* With that variable, the daemon has chosen the server's libpmix, which knows its folders. */
    if (!getenv("LD_LIBRARY_PATH"))
        bundle_locate_pmix();
    attach_to_server(&server);
    tell_daemon(WIRE__KVS_MESSAGE__KIND__ATTACHED, "", NULL, 0);
    serve_daemon();
    alarm(DETACH_TIMEOUT_SECONDS);
    detach_from_server();
    /* Exit handlers are skipped, since libpmix leaks and its thread may still run. */
    _exit(0);
}

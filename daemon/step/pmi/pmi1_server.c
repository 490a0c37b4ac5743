/* One function serves each command. A barrier is a fence that carries the puts since the last one,
 * and published names go to the same kvs as PMIx's, under a prefix. */
#include "daemon/step/pmi/pmi1_server.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/job/first_error.h"
#include "daemon/step/kvs/collectives.h"
#include "proto/step/pmi1.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    MAX_STORED_BYTES = 256 * 1024 * 1024,
    /* A reply may repeat a value as long as a request, with some words of its own. */
    MAX_REPLY_LENGTH = PMI1_MAX_LINE_LENGTH + 128,
};

struct pmi1_client {
    struct pmi1_server *server;
    struct rank *rank;
    int fd;
    struct loop_watch *watch; /* NULL while it isn't connected */
    struct buffer unread;
    bool in_barrier;
};

struct pmi1_server {
    struct job *job;
    struct pmi1_client *clients; /* by local rank */
    struct table values;
    struct arena texts;     /* the keys and values */
    struct buffer new_puts; /* key, NUL, value, NUL, and so on, since the last barrier */
    uint32_t clients_in_barrier;
};

static void disconnect_client(struct pmi1_client *client)
{
    if (!client->watch)
        return;
    loop_watch_destroy(client->watch);
    close(client->fd);
    client->watch = NULL;
}

__attribute__((format(printf, 2, 3))) static void send_reply(struct pmi1_client *client,
                                                             const char *format, ...)
{
    if (!client->watch)
        return;
    char line[MAX_REPLY_LENGTH];
    va_list args;
    va_start(args, format);
    size_t length = (size_t)vsnprintf(line, sizeof line, format, args);
    va_end(args);
    if (length >= sizeof line)
        length = sizeof line - 1;
    line[length++] = '\n';
    /* A client waits for each reply, so the socket has room unless this is no PMI client. */
    if (send(client->fd, line, length, MSG_NOSIGNAL) < 0 && errno == EAGAIN)
        disconnect_client(client);
}

/* Returns 0, or -1 if there is no room. */
static int store_value(struct pmi1_server *server, const char *key, const char *value)
{
    char *kept_key = arena_strdup(&server->texts, key);
    char *kept_value = arena_strdup(&server->texts, value);
    if (!kept_key || !kept_value)
        return -1;
    return table_put(&server->values, kept_key, kept_value);
}

static void serve_init(struct pmi1_client *client, const struct pmi1_request *request)
{
    bool is_supported = strcmp(pmi1_field(request, "pmi_version"), "1") == 0;
    if (is_supported)
        client->rank->initialized = true;
    client->rank->finalized = false;
    send_reply(client, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=%d",
               is_supported ? 0 : -1);
}

static void serve_maxes(struct pmi1_client *client, const struct pmi1_request *request)
{
    send_reply(client, "cmd=maxes kvsname_max=%d keylen_max=%d vallen_max=%d rc=0",
               PMI1_MAX_NAME_LENGTH, PMI1_MAX_KEY_LENGTH, PMI1_MAX_VALUE_LENGTH);
}

static void serve_appnum(struct pmi1_client *client, const struct pmi1_request *request)
{
    send_reply(client, "cmd=appnum appnum=%u rc=0", client->rank->app);
}

static void serve_universe(struct pmi1_client *client, const struct pmi1_request *request)
{
    send_reply(client, "cmd=universe_size size=%u rc=0", client->server->job->layout.size);
}

static void serve_kvsname(struct pmi1_client *client, const struct pmi1_request *request)
{
    send_reply(client, "cmd=my_kvsname kvsname=%s rc=0", client->server->job->spec->name);
}

static int put_value(struct pmi1_server *server, const char *key, const char *value)
{
    if (store_value(server, key, value) < 0)
        return -1;
    if (buffer_append(&server->new_puts, key, strlen(key) + 1) < 0)
        return -1;
    return buffer_append(&server->new_puts, value, strlen(value) + 1);
}

static void serve_put(struct pmi1_client *client, const struct pmi1_request *request)
{
    if (put_value(client->server, pmi1_field(request, "key"), pmi1_field(request, "value")) < 0)
        send_reply(client, "cmd=put_result rc=-1 msg=no_room");
    else
        send_reply(client, "cmd=put_result rc=0 msg=success");
}

static void serve_get(struct pmi1_client *client, const struct pmi1_request *request)
{
    struct pmi1_server *server = client->server;
    const char *key = pmi1_field(request, "key");
    /* No rank puts this key. It is the launcher's, and we make it when it is first asked for. */
    if (strcmp(key, "PMI_process_mapping") == 0 && !table_get(&server->values, key)) {
        struct buffer mapping = {0};
        if (pmi1_process_mapping(&server->job->layout, &mapping) == 0)
            store_value(server, key, mapping.data);
        buffer_release(&mapping);
    }
    const char *value = table_get(&server->values, key);
    if (value)
        send_reply(client, "cmd=get_result rc=0 msg=success value=%s", value);
    else
        send_reply(client, "cmd=get_result rc=-1 msg=key_not_found value=unknown");
}

/* `puts` is every node's `new_puts`, one after the other. */
static void store_all_puts(struct pmi1_server *server, ProtobufCBinaryData puts)
{
    if (puts.len == 0 || puts.data[puts.len - 1] != '\0')
        return;
    const char *key = (const char *)puts.data;
    const char *end = key + puts.len;
    while (key < end) {
        const char *value = key + strlen(key) + 1;
        if (value == end)
            return;
        if (store_value(server, key, value) < 0)
            first_error_report(server->job, EXIT_OWN_FAILURE,
                               "the ranks put over 256 MiB into PMI");
        key = value + strlen(value) + 1;
    }
}

static void on_barrier_released(void *arg, const Step__Answer *answer)
{
    struct pmi1_server *server = arg;
    store_all_puts(server, answer->data);
    server->clients_in_barrier = 0;
    for (uint32_t i = 0; i < server->job->rank_count; i++) {
        server->clients[i].in_barrier = false;
        send_reply(&server->clients[i], "cmd=barrier_out rc=0");
    }
}

static void serve_barrier(struct pmi1_client *client, const struct pmi1_request *request)
{
    struct pmi1_server *server = client->server;
    if (client->in_barrier)
        return;
    client->in_barrier = true;
    server->clients_in_barrier++;
    if (server->clients_in_barrier < server->job->rank_count)
        return;
    Step__Fence part = STEP__FENCE__INIT;
    part.pmi1 = true;
    part.data = BYTES(server->new_puts.data, server->new_puts.size);
    struct collectives_callback callback = {.on_answer = on_barrier_released, .arg = server};
    collectives_fence(server->job->collectives, &part, callback);
    buffer_release(&server->new_puts);
}

static void serve_finalize(struct pmi1_client *client, const struct pmi1_request *request)
{
    client->rank->finalized = true;
    send_reply(client, "cmd=finalize_ack rc=0");
}

static void serve_abort(struct pmi1_client *client, const struct pmi1_request *request)
{
    int code = (int)strtol(pmi1_field(request, "exitcode"), NULL, 10);
    first_error_report_abort(client->rank, code, "", NULL, NULL);
}

static void send_kvs_request(struct pmi1_client *client, const struct pmi1_request *request,
                             Step__Routed__BodyCase kind,
                             void (*on_answer)(void *client, const Step__Answer *answer))
{
    const char *port = pmi1_field(request, "port");
    Step__Name name = STEP__NAME__INIT;
    name.key = xasprintf("pmi1 %s", pmi1_field(request, "service"));
    name.value = BYTES(port, strlen(port));
    Step__Names names = STEP__NAMES__INIT;
    names.names = (Step__Name *[]){&name};
    names.n_names = 1;
    names.rank = client->rank->number;
    Step__Routed routed = STEP__ROUTED__INIT;
    routed.body_case = kind;
    routed.publish = &names; /* `lookup` and `unpublish` are the same member */
    struct collectives_callback callback = {.on_answer = on_answer, .arg = client};
    collectives_request(client->server->job->collectives, &routed, callback);
    free(name.key);
}

static const char *describe_result(const Step__Answer *answer)
{
    if (answer->result == STEP__RESULT__OK)
        return "info=ok rc=0 msg=success";
    return "info=failed rc=1 msg=refused";
}

static void on_published(void *client, const Step__Answer *answer)
{
    send_reply(client, "cmd=publish_result %s", describe_result(answer));
}

static void on_unpublished(void *client, const Step__Answer *answer)
{
    send_reply(client, "cmd=unpublish_result %s", describe_result(answer));
}

static void on_looked_up(void *client, const Step__Answer *answer)
{
    if (!answer->n_names || !answer->names[0]->value.len) {
        send_reply(client, "cmd=lookup_result info=failed rc=1 msg=service_not_found");
        return;
    }
    ProtobufCBinaryData port = answer->names[0]->value;
    send_reply(client, "cmd=lookup_result port=%.*s %s", (int)port.len, (const char *)port.data,
               describe_result(answer));
}

static void serve_publish(struct pmi1_client *client, const struct pmi1_request *request)
{
    send_kvs_request(client, request, STEP__ROUTED__BODY_PUBLISH, on_published);
}

static void serve_unpublish(struct pmi1_client *client, const struct pmi1_request *request)
{
    send_kvs_request(client, request, STEP__ROUTED__BODY_UNPUBLISH, on_unpublished);
}

static void serve_lookup(struct pmi1_client *client, const struct pmi1_request *request)
{
    send_kvs_request(client, request, STEP__ROUTED__BODY_LOOKUP, on_looked_up);
}

static void refuse_request(struct pmi1_client *client, const char *what)
{
    const struct rank *rank = client->rank;
    first_error_report(rank->job, EXIT_OWN_FAILURE,
                       "rank %u on %s asked PMI-1 for %.40s, which isn't served; try --via hydra",
                       rank->number, rank->job->host, what);
    disconnect_client(client);
}

static void serve_line(struct pmi1_client *client, char *line)
{
    static const struct {
        const char *name;
        void (*serve)(struct pmi1_client *client, const struct pmi1_request *request);
    } commands[] = {
        {"get", serve_get},
        {"put", serve_put},
        {"barrier_in", serve_barrier},
        {"init", serve_init},
        {"get_maxes", serve_maxes},
        {"get_appnum", serve_appnum},
        {"get_universe_size", serve_universe},
        {"get_my_kvsname", serve_kvsname},
        {"finalize", serve_finalize},
        {"abort", serve_abort},
        {"publish_name", serve_publish},
        {"unpublish_name", serve_unpublish},
        {"lookup_name", serve_lookup},
    };
    struct pmi1_request request;
    pmi1_parse(line, &request);
    const char *command = pmi1_field(&request, "cmd");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(command, commands[i].name) == 0) {
            commands[i].serve(client, &request);
            return;
        }
    }
    /* A command of several lines, such as spawn, begins with "mcmd". */
    if (!*command)
        command = pmi1_field(&request, "mcmd");
    refuse_request(client, *command ? command : "a line without a command");
}

static void serve_whole_lines(struct pmi1_client *client)
{
    struct buffer *unread = &client->unread;
    char *line = unread->data;
    char *end = unread->data + unread->size;
    char *newline;
    while ((newline = memchr(line, '\n', (size_t)(end - line)))) {
        *newline = '\0';
        serve_line(client, line);
        line = newline + 1;
    }
    buffer_consume(unread, (size_t)(line - unread->data));
}

static void on_client_readable(void *arg, int events)
{
    struct pmi1_client *client = arg;
    char chunk[PMI1_MAX_LINE_LENGTH];
    ssize_t got = read(client->fd, chunk, sizeof chunk);
    if (got < 0 && errno == EAGAIN)
        return;
    if (got <= 0) {
        disconnect_client(client);
        return;
    }
    check_oom_status(buffer_append(&client->unread, chunk, (size_t)got));
    serve_whole_lines(client);
    if (client->unread.size > PMI1_MAX_LINE_LENGTH)
        refuse_request(client, "a line of over 8 KiB");
}

void pmi1_server_read_client(struct pmi1_server *server, const struct rank *rank)
{
    struct pmi1_client *client = &server->clients[rank->local];
    if (client->watch)
        on_client_readable(client, UV_READABLE);
}

void pmi1_server_add_client(struct pmi1_server *server, struct rank *rank, int fd)
{
    struct pmi1_client *client = &server->clients[rank->local];
    *client = (struct pmi1_client){.server = server, .rank = rank, .fd = fd};
    client->watch = loop_watch_create(fd, on_client_readable, client);
    loop_watch_set(client->watch, UV_READABLE);
}

struct pmi1_server *pmi1_server_create(struct job *job)
{
    struct pmi1_server *server = xcalloc(1, sizeof *server);
    server->job = job;
    server->clients = xcalloc(job->rank_count, sizeof *server->clients);
    server->texts.cap = MAX_STORED_BYTES;
    return server;
}

void pmi1_server_destroy(struct pmi1_server *server)
{
    for (uint32_t i = 0; i < server->job->rank_count; i++) {
        disconnect_client(&server->clients[i]);
        buffer_release(&server->clients[i].unread);
    }
    table_release(&server->values);
    arena_release(&server->texts);
    buffer_release(&server->new_puts);
    free(server->clients);
    free(server);
}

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
    MAX_STORED = 256 * 1024 * 1024
};

struct client {
    struct pmi1_server *server;
    struct rank *rank;
    int fd;
    struct watch *watch; /* NULL while it isn't connected */
    struct buffer unread;
    bool in_barrier;
};

struct pmi1_server {
    struct job *job;
    struct client *clients;
    struct table values;
    struct arena texts;
    struct buffer news; /* key, NUL, value, NUL, ... since the last barrier */
    uint32_t in_barrier;
};

static void hang_up(struct client *client)
{
    if (!client->watch)
        return;
    watch_destroy(client->watch);
    close(client->fd);
    client->watch = NULL;
}

/* A client waits for each reply, so the socket has room unless it is no PMI client. */
__attribute__((format(printf, 2, 3))) static void reply(struct client *client, const char *format,
                                                        ...)
{
    char line[PMI1_MAX_LINE_LENGTH + 128];
    va_list args;
    va_start(args, format);
    size_t length = (size_t)vsnprintf(line, sizeof line, format, args);
    va_end(args);
    if (length >= sizeof line)
        length = sizeof line - 1;
    line[length++] = '\n';
    if (client->watch && send(client->fd, line, length, MSG_NOSIGNAL) < 0 && errno == EAGAIN)
        hang_up(client);
}

static int store(struct pmi1_server *server, const char *key, const char *value)
{
    char *kept_key = arena_strdup(&server->texts, key);
    char *kept_value = arena_strdup(&server->texts, value);
    return kept_key && kept_value ? table_put(&server->values, kept_key, kept_value) : -1;
}

static void serve_init(struct client *client, const struct pmi1_request *request)
{
    bool known = strcmp(pmi1_field(request, "pmi_version"), "1") == 0;
    client->rank->joined |= known;
    client->rank->finalized = false;
    reply(client, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=%d", known ? 0 : -1);
}

static void serve_maxes(struct client *client, const struct pmi1_request *request)
{
    reply(client, "cmd=maxes kvsname_max=%d keylen_max=%d vallen_max=%d rc=0", PMI1_MAX_NAME_LENGTH,
          PMI1_MAX_KEY_LENGTH, PMI1_MAX_VALUE_LENGTH);
}

static void serve_appnum(struct client *client, const struct pmi1_request *request)
{
    reply(client, "cmd=appnum appnum=%u rc=0", client->rank->app);
}

static void serve_universe(struct client *client, const struct pmi1_request *request)
{
    reply(client, "cmd=universe_size size=%u rc=0", client->server->job->layout.size);
}

static void serve_kvsname(struct client *client, const struct pmi1_request *request)
{
    reply(client, "cmd=my_kvsname kvsname=%s rc=0", client->server->job->spec->name);
}

static void serve_put(struct client *client, const struct pmi1_request *request)
{
    struct pmi1_server *server = client->server;
    const char *key = pmi1_field(request, "key");
    const char *value = pmi1_field(request, "value");
    if (store(server, key, value) < 0 || buffer_append(&server->news, key, strlen(key) + 1) < 0 ||
        buffer_append(&server->news, value, strlen(value) + 1) < 0)
        reply(client, "cmd=put_result rc=-1 msg=no_room");
    else
        reply(client, "cmd=put_result rc=0 msg=success");
}

static void serve_get(struct client *client, const struct pmi1_request *request)
{
    struct pmi1_server *server = client->server;
    const char *key = pmi1_field(request, "key");
    if (strcmp(key, "PMI_process_mapping") == 0 && !table_get(&server->values, key)) {
        struct buffer mapping = {0};
        if (pmi1_process_mapping(&server->job->layout, &mapping) == 0)
            store(server, key, mapping.data);
        buffer_release(&mapping);
    }
    const char *value = table_get(&server->values, key);
    if (value)
        reply(client, "cmd=get_result rc=0 msg=success value=%s", value);
    else
        reply(client, "cmd=get_result rc=-1 msg=key_not_found value=unknown");
}

static void store_all(struct pmi1_server *server, ProtobufCBinaryData data)
{
    const char *text = (const char *)data.data;
    if (data.len == 0 || text[data.len - 1] != '\0')
        return;
    for (size_t key = 0, value; key < data.len && (value = key + strlen(text + key) + 1) < data.len;
         key = value + strlen(text + value) + 1)
        if (store(server, text + key, text + value) < 0)
            blame_failure(server->job, EXIT_OWN_FAILURE, "the ranks put over 256 MiB into PMI");
}

static void leave_barrier(void *arg, const Step__Answer *answer)
{
    struct pmi1_server *server = arg;
    store_all(server, answer->data);
    server->in_barrier = 0;
    for (uint32_t i = 0; i < server->job->rank_count; i++) {
        server->clients[i].in_barrier = false;
        reply(&server->clients[i], "cmd=barrier_out rc=0");
    }
}

static void serve_barrier(struct client *client, const struct pmi1_request *request)
{
    struct pmi1_server *server = client->server;
    if (client->in_barrier)
        return;
    client->in_barrier = true;
    if (++server->in_barrier < server->job->rank_count)
        return;
    Step__Fence part = STEP__FENCE__INIT;
    part.pmi1 = true;
    part.data = BYTES(server->news.data, server->news.size);
    exchange_fence(server->job->exchange, &part, (struct asker){leave_barrier, server, 0});
    buffer_release(&server->news);
}

static void serve_finalize(struct client *client, const struct pmi1_request *request)
{
    client->rank->finalized = true;
    reply(client, "cmd=finalize_ack rc=0");
}

static void serve_abort(struct client *client, const struct pmi1_request *request)
{
    blame_abort(client->rank, (int)strtol(pmi1_field(request, "exitcode"), NULL, 10), "", NULL);
}

static void ask_root(struct client *client, const struct pmi1_request *request,
                     Step__Routed__BodyCase kind, void (*answered)(void *, const Step__Answer *))
{
    const char *port = pmi1_field(request, "port");
    Step__Name name = STEP__NAME__INIT;
    name.key = xasprintf("pmi1 %s", pmi1_field(request, "service"));
    name.value = BYTES(port, strlen(port));
    Step__Names names = STEP__NAMES__INIT;
    names.names = (Step__Name *[]){&name};
    names.n_names = 1;
    names.rank = client->rank->number;
    Step__Routed question = STEP__ROUTED__INIT;
    question.body_case = kind;
    question.publish = &names; /* the three kinds share their place */
    exchange_ask(client->server->job->exchange, &question, (struct asker){answered, client, 0});
    free(name.key);
}

static const char *outcome(const Step__Answer *answer)
{
    return answer->result == STEP__RESULT__OK ? "info=ok rc=0 msg=success"
                                              : "info=failed rc=1 msg=refused";
}

static void on_published(void *client, const Step__Answer *answer)
{
    reply(client, "cmd=publish_result %s", outcome(answer));
}

static void on_unpublished(void *client, const Step__Answer *answer)
{
    reply(client, "cmd=unpublish_result %s", outcome(answer));
}

static void on_looked_up(void *client, const Step__Answer *answer)
{
    if (answer->n_names && answer->names[0]->value.len)
        reply(client, "cmd=lookup_result port=%.*s %s", (int)answer->names[0]->value.len,
              (const char *)answer->names[0]->value.data, outcome(answer));
    else
        reply(client, "cmd=lookup_result info=failed rc=1 msg=service_not_found");
}

static void serve_publish(struct client *client, const struct pmi1_request *request)
{
    ask_root(client, request, STEP__ROUTED__BODY_PUBLISH, on_published);
}

static void serve_unpublish(struct client *client, const struct pmi1_request *request)
{
    ask_root(client, request, STEP__ROUTED__BODY_UNPUBLISH, on_unpublished);
}

static void serve_lookup(struct client *client, const struct pmi1_request *request)
{
    ask_root(client, request, STEP__ROUTED__BODY_LOOKUP, on_looked_up);
}

static void refuse(struct client *client, const char *what)
{
    const struct rank *rank = client->rank;
    blame_failure(rank->job, EXIT_OWN_FAILURE,
                  "rank %u on %s asked PMI-1 for %.40s, which isn't served; try --via hydra",
                  rank->number, rank->job->host, what);
    hang_up(client);
}

static void serve_line(struct client *client, char *line)
{
    static const struct {
        const char *name;
        void (*serve)(struct client *client, const struct pmi1_request *request);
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
    if (!*command)
        command = pmi1_field(&request, "mcmd");
    refuse(client, *command ? command : "a line without a command");
}

static void read_requests(void *arg, int events)
{
    struct client *client = arg;
    char fresh[PMI1_MAX_LINE_LENGTH];
    ssize_t got = read(client->fd, fresh, sizeof fresh);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        hang_up(client);
    if (got <= 0)
        return;
    struct buffer *unread = &client->unread;
    check_oom_status(buffer_append(unread, fresh, (size_t)got));
    size_t taken = 0;
    for (char *end; (end = memchr(unread->data + taken, '\n', unread->size - taken));
         taken = (size_t)(end - unread->data) + 1) {
        *end = '\0';
        serve_line(client, unread->data + taken);
    }
    buffer_consume(unread, taken);
    if (unread->size > PMI1_MAX_LINE_LENGTH)
        refuse(client, "a line of over 8 KiB");
}

void pmi1_server_catch_up(struct pmi1_server *server, const struct rank *rank)
{
    struct client *client = &server->clients[rank->local];
    if (client->watch)
        read_requests(client, UV_READABLE);
}

void pmi1_server_add(struct pmi1_server *server, struct rank *rank, int fd)
{
    struct client *client = &server->clients[rank->local];
    *client = (struct client){.server = server, .rank = rank, .fd = fd};
    client->watch = watch_create(fd, read_requests, client);
    watch_for(client->watch, UV_READABLE);
}

struct pmi1_server *pmi1_server_create(struct job *job)
{
    struct pmi1_server *server = xcalloc(1, sizeof *server);
    server->job = job;
    server->clients = xcalloc(job->rank_count, sizeof *server->clients);
    server->texts.cap = MAX_STORED;
    return server;
}

void pmi1_server_destroy(struct pmi1_server *server)
{
    for (uint32_t i = 0; i < server->job->rank_count; i++) {
        hang_up(&server->clients[i]);
        buffer_release(&server->clients[i].unread);
    }
    table_release(&server->values);
    arena_release(&server->texts);
    buffer_release(&server->news);
    free(server->clients);
    free(server);
}

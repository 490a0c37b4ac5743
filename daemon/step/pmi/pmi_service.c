/* A barrier is a fence that carries the puts, and published names go to the same exchange as
 * PMIx's, under a prefix. */
#include "daemon/step/pmi/pmi_service.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/job/first_error.h"
#include "daemon/step/kvs/collectives.h"
#include "proto/step/pmi1.h"
#include "proto/util/program.h"

enum {
    MAX_STORED_BYTES = 256 * 1024 * 1024
};

struct pmi_barrier {
    struct pmi_barrier *next;
    struct pmi_server *server;
    char *name;
    struct pmi1_group group;
    bool is_in_fence;
    struct {
        bool takes_part;
        pmi_released_fn *released; /* NULL until it has arrived */
    } clients[];
};

void pmi_disconnect(struct pmi_client *client)
{
    if (!client->watch)
        return;
    loop_watch_destroy(client->watch);
    close(client->fd);
    client->watch = NULL;
}

void pmi_send(struct pmi_client *client, struct buffer *text)
{
    /* A client waits for each reply, so the socket has room unless this is no PMI client. */
    if (client->watch && send(client->fd, xbuffer_text(text), text->size, MSG_NOSIGNAL) < 0 &&
        errno == EAGAIN)
        pmi_disconnect(client);
    buffer_release(text);
}

void pmi_give_up(struct pmi_client *client, const char *what)
{
    const struct rank *rank = client->rank;
    first_error_report(rank->job, EXIT_OWN_FAILURE,
                       "rank %u on %s asked PMI-%d for %.40s, which isn't served; try --via %s",
                       rank->number, rank->job->host, client->speaks_pmi2 ? 2 : 1, what,
                       client->speaks_pmi2 ? "srun" : "hydra");
    pmi_disconnect(client);
}

static int store_value(struct pmi_server *server, struct table *table, const char *key,
                       const char *value)
{
    const char *known = table_get(table, key);
    if (known && strcmp(known, value) == 0)
        return 0;
    char *kept_key = arena_strdup(&server->texts, key);
    char *kept_value = arena_strdup(&server->texts, value);
    if (!kept_key || !kept_value)
        return -1;
    return table_put(table, kept_key, kept_value);
}

int pmi_put(struct pmi_server *server, const char *key, const char *value)
{
    if (store_value(server, &server->values, key, value) < 0)
        return -1;
    if (buffer_append(&server->new_puts, key, strlen(key) + 1) < 0)
        return -1;
    return buffer_append(&server->new_puts, value, strlen(value) + 1);
}

int pmi_put_for_node(struct pmi_server *server, const char *key, const char *value)
{
    return store_value(server, &server->node_values, key, value);
}

const char *pmi_get(struct pmi_server *server, const char *job, const char *key)
{
    if (*job && strcmp(job, server->job->spec->name) != 0)
        return NULL;
    /* No rank puts this key. It is the launcher's, and we make it when it is first asked for. */
    if (strcmp(key, "PMI_process_mapping") == 0 && !table_get(&server->values, key)) {
        struct buffer mapping = {0};
        if (pmi1_process_mapping(&server->job->layout, &mapping) == 0)
            store_value(server, &server->values, key, mapping.data);
        buffer_release(&mapping);
    }
    return table_get(&server->values, key);
}

/* `puts` is every node's `new_puts`, one after the other. */
static void store_all_puts(struct pmi_server *server, ProtobufCBinaryData puts)
{
    if (puts.len == 0 || puts.data[puts.len - 1] != '\0')
        return;
    const char *key = (const char *)puts.data;
    const char *end = key + puts.len;
    while (key < end) {
        const char *value = key + strlen(key) + 1;
        if (value == end)
            return;
        if (store_value(server, &server->values, key, value) < 0)
            first_error_report(server->job, EXIT_OWN_FAILURE,
                               "the ranks put over 256 MiB into PMI");
        key = value + strlen(value) + 1;
    }
}

static void destroy_barrier(struct pmi_server *server, struct pmi_barrier *barrier)
{
    struct pmi_barrier **place = &server->barriers;
    while (*place != barrier)
        place = &(*place)->next;
    *place = barrier->next;
    buffer_release(&barrier->group.ranks);
    free(barrier->name);
    free(barrier);
}

static void on_barrier_released(void *arg, const Step__Answer *answer)
{
    struct pmi_barrier *barrier = arg;
    struct pmi_server *server = barrier->server;
    store_all_puts(server, answer->data);
    for (uint32_t i = 0; i < server->job->rank_count; i++)
        if (barrier->clients[i].released)
            barrier->clients[i].released(&server->clients[i], barrier->name);
    destroy_barrier(barrier->server, barrier);
}

/* Enters the fence if every rank of this node has arrived that still can. That may free it. */
static void check_barrier(struct pmi_barrier *barrier)
{
    struct pmi_server *server = barrier->server;
    if (barrier->is_in_fence)
        return;
    for (uint32_t i = server->job->rank_count; i-- > 0;)
        if (barrier->clients[i].takes_part && !barrier->clients[i].released &&
            !server->job->ranks[i].is_excused)
            return;
    if (barrier->group.is_node) {
        on_barrier_released(barrier, &(Step__Answer)STEP__ANSWER__INIT);
        return;
    }
    barrier->is_in_fence = true;
    Step__Fence part = STEP__FENCE__INIT;
    part.tag = xasprintf("pmi %" PRIx64, table_hash(barrier->name));
    part.ranks = (uint32_t *)(void *)barrier->group.ranks.data;
    part.n_ranks = barrier->group.ranks.size / sizeof(uint32_t);
    part.data = BYTES(server->new_puts.data, server->new_puts.size);
    /* After a barrier of some, the rest have yet to get the puts. */
    bool is_of_all = part.n_ranks == 0;
    struct collectives_callback callback = {.on_answer = on_barrier_released, .arg = barrier};
    collectives_fence(server->job->collectives, &part, callback);
    if (is_of_all)
        buffer_release(&server->new_puts);
    free(part.tag);
}

void pmi_check_barriers(struct pmi_server *server)
{
    for (struct pmi_barrier *barrier = server->barriers, *next; barrier; barrier = next) {
        next = barrier->next;
        check_barrier(barrier);
    }
}

static struct pmi_barrier *create_barrier(struct pmi_server *server, const char *name)
{
    const struct job *job = server->job;
    struct pmi_barrier *barrier =
        xcalloc(1, sizeof *barrier + job->rank_count * sizeof *barrier->clients);
    barrier->next = server->barriers;
    barrier->server = server;
    barrier->name = xstrdup(name);
    server->barriers = barrier;
    if (*name && pmi1_parse_group(name, job->layout.size, &barrier->group) < 0) {
        destroy_barrier(barrier->server, barrier);
        return NULL;
    }
    const uint32_t *ranks = (const void *)barrier->group.ranks.data;
    size_t count = barrier->group.ranks.size / sizeof *ranks;
    for (uint32_t i = 0; i < job->rank_count; i++)
        barrier->clients[i].takes_part = count == 0;
    for (size_t i = 0; i < count; i++) {
        const struct rank *rank = job_find_rank(job, ranks[i]);
        if (rank)
            barrier->clients[rank->local].takes_part = true;
    }
    return barrier;
}

int pmi_enter_barrier(struct pmi_client *client, const char *group, pmi_released_fn *released)
{
    struct pmi_barrier *barrier = client->server->barriers;
    while (barrier && strcmp(barrier->name, group) != 0)
        barrier = barrier->next;
    if (!barrier)
        barrier = create_barrier(client->server, group);
    if (!barrier || !barrier->clients[client->rank->local].takes_part)
        return -1;
    barrier->clients[client->rank->local].released = released;
    check_barrier(barrier);
    return 0;
}

static void send_request(struct pmi_client *client, Step__Routed *request,
                         pmi_answered_fn *answered)
{
    struct collectives_callback callback = {.on_answer = answered, .arg = client};
    collectives_request(client->server->job->collectives, request, callback);
}

void pmi_request_name(struct pmi_client *client, Step__Routed__BodyCase kind, const char *service,
                      const char *port, pmi_answered_fn *answered)
{
    Step__Name name = STEP__NAME__INIT;
    name.key = xasprintf("pmi %s", service);
    name.value = BYTES(port, strlen(port));
    Step__Names names = STEP__NAMES__INIT;
    names.names = (Step__Name *[]){&name};
    names.n_names = 1;
    names.rank = client->rank->number;
    Step__Routed request = STEP__ROUTED__INIT;
    request.body_case = kind;
    request.publish = &names; /* `lookup` and `unpublish` are the same member */
    send_request(client, &request, answered);
    free(name.key);
}

void pmi_request_spawn(struct pmi_client *client, struct spawn_builder *builder,
                       const char *refused_key, pmi_answered_fn *answered)
{
    Step__Routed request = STEP__ROUTED__INIT;
    request.body_case = STEP__ROUTED__BODY_SPAWN;
    request.spawn = spawn_finish(builder, client->rank->number);
    if (!refused_key) {
        send_request(client, &request, answered);
        return;
    }
    char *what = xasprintf("a spawn with this value of %.40s", refused_key);
    job_report_unserved(client->server->job, "PMI", what);
    free(what);
    Step__Answer refusal = STEP__ANSWER__INIT;
    refusal.result = STEP__RESULT__NOT_STARTED;
    answered(client, &refusal);
}

void pmi_service_init(struct pmi_server *server)
{
    const Step__Job *spec = server->job->spec;
    server->texts.cap = MAX_STORED_BYTES;
    server->new_puts.cap = MAX_STORED_BYTES;
    for (size_t i = 0; i < spec->n_preput; i++) {
        char *value = job_text_of(server->job, spec->preput[i]->value);
        check_oom_status(table_put(&server->values, spec->preput[i]->key, value));
    }
}

void pmi_service_release(struct pmi_server *server)
{
    while (server->barriers)
        destroy_barrier(server, server->barriers);
    table_release(&server->values);
    table_release(&server->node_values);
    arena_release(&server->texts);
    buffer_release(&server->new_puts);
}

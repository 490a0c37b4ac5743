/* One function serves each command. A reply is named as its request, with "-response". */
#include "daemon/step/pmi/pmi2_commands.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "daemon/step/job/first_error.h"
#include "proto/step/pmi2.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    NUMBER_SIZE = 24
};

#define FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `fields` has names and values in turn, and ends with NULL. `failure` is NULL for success. */
static void send_reply(struct pmi_client *client, const char *command, const char *failure,
                       const char *const *fields)
{
    struct buffer text = {0};
    char *name = xasprintf("%.64s-response", command);
    pmi2_add_field(&text, "cmd", name);
    free(name);
    if (client->thread)
        pmi2_add_field(&text, "thrid", client->thread);
    pmi2_add_field(&text, "rc", failure ? "1" : "0");
    if (failure)
        pmi2_add_field(&text, "errmsg", failure);
    for (; fields && *fields; fields += 2)
        pmi2_add_field(&text, fields[0], fields[1]);
    if (pmi2_finish(&text) < 0)
        pmi_give_up(client, "a value of a megabyte");
    pmi_send(client, &text);
}

static const char *format_number(char text[NUMBER_SIZE], uint32_t number)
{
    snprintf(text, NUMBER_SIZE, "%u", number);
    return text;
}

/* `value` is NULL if there is none. */
static void send_found(struct pmi_client *client, const char *command, const char *value)
{
    send_reply(client, command, NULL,
               value ? FIELDS("found", "TRUE", "value", value) : FIELDS("found", "FALSE"));
}

static void serve_init(struct pmi_client *client, const struct pmi2_request *request)
{
    const struct job *job = client->server->job;
    const Step__Process *parent = job->spec->parent;
    char numbers[3][NUMBER_SIZE];
    send_reply(client, "fullinit", NULL,
               FIELDS("pmi-version", "2", "pmi-subversion", "0", "rank",
                      format_number(numbers[0], client->rank->number), "size",
                      format_number(numbers[1], job->layout.size), "appnum",
                      format_number(numbers[2], client->rank->app), "debugged", "FALSE",
                      "pmiverbose", "FALSE", parent ? "spawner-jobid" : NULL,
                      parent ? parent->job : NULL));
}

/* A library that is initialized again starts over, with a line of PMI-1. */
static void serve_finalize(struct pmi_client *client, const struct pmi2_request *request)
{
    client->rank->finalized = true;
    send_reply(client, "finalize", NULL, NULL);
    client->speaks_pmi2 = false;
}

static void serve_abort(struct pmi_client *client, const struct pmi2_request *request)
{
    first_error_report_abort(client->rank, 1, pmi2_field(request, "msg"), NULL, NULL);
}

static void serve_job_id(struct pmi_client *client, const struct pmi2_request *request)
{
    send_reply(client, "job-getid", NULL, FIELDS("jobid", client->server->job->spec->name));
}

static void serve_put(struct pmi_client *client, const struct pmi2_request *request)
{
    int result = pmi_put(client->server, pmi2_field(request, "key"), pmi2_field(request, "value"));
    send_reply(client, "kvs-put", result < 0 ? "no room" : NULL, NULL);
}

static void on_fence_released(struct pmi_client *client, const char *group)
{
    send_reply(client, "kvs-fence", NULL, NULL);
}

static void serve_fence(struct pmi_client *client, const struct pmi2_request *request)
{
    pmi_enter_barrier(client, "", on_fence_released);
}

static void serve_get(struct pmi_client *client, const struct pmi2_request *request)
{
    send_found(client, "kvs-get",
               pmi_get(client->server, pmi2_field(request, "jobid"), pmi2_field(request, "key")));
}

static void serve_job_attribute(struct pmi_client *client, const struct pmi2_request *request)
{
    const char *key = pmi2_field(request, "key");
    const char *value = NULL;
    char number[NUMBER_SIZE];
    if (strcmp(key, "universeSize") == 0)
        value = format_number(number, client->server->job->spec->universe);
    else if (strcmp(key, "PMI_process_mapping") == 0)
        value = pmi_get(client->server, "", key);
    send_found(client, "info-getjobattr", value);
}

static void serve_node_get(struct pmi_client *client, const struct pmi2_request *request)
{
    const char *key = pmi2_field(request, "key");
    const char *value = table_get(&client->server->node_values, key);
    if (value || strcasecmp(pmi2_field(request, "wait"), "TRUE") != 0) {
        send_found(client, "info-getnodeattr", value);
        return;
    }
    free(client->awaited_key);
    client->awaited_key = xstrdup(key);
}

static void serve_node_put(struct pmi_client *client, const struct pmi2_request *request)
{
    struct pmi_server *server = client->server;
    const char *key = pmi2_field(request, "key");
    const char *value = pmi2_field(request, "value");
    int result = pmi_put_for_node(server, key, value);
    send_reply(client, "info-putnodeattr", result < 0 ? "no room" : NULL, NULL);
    for (uint32_t i = 0; i < server->job->rank_count; i++) {
        struct pmi_client *other = &server->clients[i];
        if (!text_equal(other->awaited_key, key))
            continue;
        free(other->awaited_key);
        other->awaited_key = NULL;
        send_found(other, "info-getnodeattr", value);
    }
}

/* Slurm's PMIX_Ring gives each rank the values of its two neighbours. */
static const char *ring_key(char key[2 * NUMBER_SIZE], uint32_t rank, const char *side)
{
    snprintf(key, (size_t)2 * NUMBER_SIZE, "rankenv ring %s %u", side, rank);
    return key;
}

static void on_ring_released(struct pmi_client *client, const char *group)
{
    struct pmi_server *server = client->server;
    uint32_t size = server->job->layout.size;
    uint32_t rank = client->rank->number;
    char key[2 * NUMBER_SIZE];
    char number[NUMBER_SIZE];
    const char *left = pmi_get(server, "", ring_key(key, (rank + size - 1) % size, "right"));
    const char *right = pmi_get(server, "", ring_key(key, (rank + 1) % size, "left"));
    if (left && right)
        send_reply(client, "ring", NULL,
                   FIELDS("ring-count", format_number(number, rank), "ring-left", left,
                          "ring-right", right));
    else
        send_reply(client, "ring", "a neighbour is missing", NULL);
}

static void serve_ring(struct pmi_client *client, const struct pmi2_request *request)
{
    char key[2 * NUMBER_SIZE];
    uint32_t rank = client->rank->number;
    pmi_put(client->server, ring_key(key, rank, "left"), pmi2_field(request, "ring-left"));
    pmi_put(client->server, ring_key(key, rank, "right"), pmi2_field(request, "ring-right"));
    pmi_enter_barrier(client, "", on_ring_released);
}

static const char *failure_of(const Step__Answer *answer)
{
    return answer->result == STEP__RESULT__OK ? NULL : "refused";
}

static void on_published(void *client, const Step__Answer *answer)
{
    send_reply(client, "name-publish", failure_of(answer), NULL);
}

static void on_unpublished(void *client, const Step__Answer *answer)
{
    send_reply(client, "name-unpublish", failure_of(answer), NULL);
}

/* Slurm's library reads "value", and MPICH's "port". */
static void on_looked_up(void *client, const Step__Answer *answer)
{
    if (!answer->n_names || !answer->names[0]->value.len) {
        send_reply(client, "name-lookup", "not found", FIELDS("found", "FALSE"));
        return;
    }
    ProtobufCBinaryData value = answer->names[0]->value;
    char *port = xasprintf("%.*s", (int)value.len, (const char *)value.data);
    send_reply(client, "name-lookup", NULL, FIELDS("found", "TRUE", "value", port, "port", port));
    free(port);
}

static void serve_publish(struct pmi_client *client, const struct pmi2_request *request)
{
    pmi_request_name(client, STEP__ROUTED__BODY_PUBLISH, pmi2_field(request, "name"),
                     pmi2_field(request, "port"), on_published);
}

static void serve_unpublish(struct pmi_client *client, const struct pmi2_request *request)
{
    pmi_request_name(client, STEP__ROUTED__BODY_UNPUBLISH, pmi2_field(request, "name"), "",
                     on_unpublished);
}

static void serve_lookup(struct pmi_client *client, const struct pmi2_request *request)
{
    pmi_request_name(client, STEP__ROUTED__BODY_LOOKUP, pmi2_field(request, "name"), "",
                     on_looked_up);
}

static void on_spawned(void *client, const Step__Answer *answer)
{
    send_reply(client, "spawn", failure_of(answer),
               answer->n_jobs ? FIELDS("jobid", answer->jobs[0]->name) : NULL);
}

static void serve_spawn(struct pmi_client *client, const struct pmi2_request *request)
{
    struct arena arena = {0};
    struct spawn_builder builder = {.arena = &arena};
    const char *refused_key = pmi2_read_spawn(request, &builder);
    pmi_request_spawn(client, &builder, refused_key, on_spawned);
    arena_release(&arena);
}

static void serve_request(struct pmi_client *client, const struct pmi2_request *request)
{
    static const struct {
        const char *name;
        void (*serve)(struct pmi_client *client, const struct pmi2_request *request);
    } commands[] = {
        {"kvs-get", serve_get},
        {"kvs-put", serve_put},
        {"kvs-fence", serve_fence},
        {"fullinit", serve_init},
        {"job-getid", serve_job_id},
        {"info-getjobattr", serve_job_attribute},
        {"info-getnodeattr", serve_node_get},
        {"info-putnodeattr", serve_node_put},
        {"ring", serve_ring},
        {"finalize", serve_finalize},
        {"abort", serve_abort},
        {"name-publish", serve_publish},
        {"name-unpublish", serve_unpublish},
        {"name-lookup", serve_lookup},
        {"spawn", serve_spawn},
    };
    const char *command = pmi2_field(request, "cmd");
    const char *thread = pmi2_field(request, "thrid");
    free(client->thread);
    client->thread = *thread ? xasprintf("%.64s", thread) : NULL;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(command, commands[i].name) == 0) {
            commands[i].serve(client, request);
            return;
        }
    }
    job_report_unserved(client->server->job, "PMI-2", *command ? command : "no command");
    send_reply(client, command, "not served", NULL);
}

size_t pmi2_serve_next(struct pmi_client *client, char *data, size_t size)
{
    struct pmi2_request request = {0};
    ssize_t used = pmi2_parse(data, size, &request);
    if (used < 0)
        pmi_give_up(client, "a malformed request");
    else if (used > 0)
        serve_request(client, &request);
    buffer_release(&request.fields);
    return used > 0 ? (size_t)used : 0;
}

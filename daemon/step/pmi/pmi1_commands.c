/* One function serves each command. */
#include "daemon/step/pmi/pmi1_commands.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/step/job/first_error.h"
#include "proto/step/pmi1.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    /* A reply may repeat a value as long as a request, with some words of its own. */
    MAX_REPLY_LENGTH = PMI1_MAX_LINE_LENGTH + 128,
    /* Of a spawn, and of a barrier that lists its ranks. */
    MAX_LONG_REQUEST = 1024 * 1024,
};

__attribute__((format(printf, 2, 3))) static void send_reply(struct pmi_client *client,
                                                             const char *format, ...)
{
    char line[MAX_REPLY_LENGTH];
    struct buffer text = {0};
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    buffer_format(&text, "%s\n", line);
    pmi_send(client, &text);
}

/* Version 1.2 adds barriers of some ranks, which MPI sessions need. */
static void serve_init(struct pmi_client *client, const struct pmi1_request *request)
{
    int64_t version = text_number(pmi1_field(request, "pmi_version"), 2);
    int subversion = text_number(pmi1_field(request, "pmi_subversion"), INT32_MAX) >= 2 ? 2 : 1;
    client->rank->initialized |= version >= 1;
    client->rank->finalized = false;
    client->speaks_pmi2 = version == 2;
    if (client->speaks_pmi2)
        send_reply(client, "cmd=response_to_init pmi_version=2 pmi_subversion=0 rc=0");
    else
        send_reply(client, "cmd=response_to_init pmi_version=1 pmi_subversion=%d rc=%d", subversion,
                   version == 1 ? 0 : -1);
}

static void serve_maxes(struct pmi_client *client, const struct pmi1_request *request)
{
    send_reply(client, "cmd=maxes kvsname_max=%d keylen_max=%d vallen_max=%d rc=0",
               PMI1_MAX_NAME_LENGTH, PMI1_MAX_KEY_LENGTH, PMI1_MAX_VALUE_LENGTH);
}

static void serve_appnum(struct pmi_client *client, const struct pmi1_request *request)
{
    send_reply(client, "cmd=appnum appnum=%u rc=0", client->rank->app);
}

static void serve_universe(struct pmi_client *client, const struct pmi1_request *request)
{
    send_reply(client, "cmd=universe_size size=%u rc=0", client->server->job->spec->universe);
}

static void serve_kvsname(struct pmi_client *client, const struct pmi1_request *request)
{
    send_reply(client, "cmd=my_kvsname kvsname=%s rc=0", client->server->job->spec->name);
}

static void serve_put(struct pmi_client *client, const struct pmi1_request *request)
{
    if (pmi_put(client->server, pmi1_field(request, "key"), pmi1_field(request, "value")) < 0)
        send_reply(client, "cmd=put_result rc=-1 msg=no_room");
    else
        send_reply(client, "cmd=put_result rc=0 msg=success");
}

static void serve_get(struct pmi_client *client, const struct pmi1_request *request)
{
    const char *value =
        pmi_get(client->server, pmi1_field(request, "kvsname"), pmi1_field(request, "key"));
    if (value)
        send_reply(client, "cmd=get_result rc=0 msg=success value=%s", value);
    else
        send_reply(client, "cmd=get_result rc=-1 msg=key_not_found value=unknown");
}

static void on_barrier_released(struct pmi_client *client, const char *group)
{
    const char *tag = strchr(group, ':');
    send_reply(client, "cmd=barrier_out rc=0%s%s", tag ? " tag=" : "", tag ? tag + 1 : "");
}

static void serve_barrier(struct pmi_client *client, const struct pmi1_request *request)
{
    if (pmi_enter_barrier(client, pmi1_field(request, "group"), on_barrier_released) < 0)
        pmi_give_up(client, "a barrier of ranks that it isn't among");
}

static void serve_finalize(struct pmi_client *client, const struct pmi1_request *request)
{
    client->rank->finalized = true;
    send_reply(client, "cmd=finalize_ack rc=0");
}

static void serve_abort(struct pmi_client *client, const struct pmi1_request *request)
{
    int code = (int)strtol(pmi1_field(request, "exitcode"), NULL, 10);
    first_error_report_abort(client->rank, code, "", NULL, NULL);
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

static void serve_publish(struct pmi_client *client, const struct pmi1_request *request)
{
    pmi_request_name(client, STEP__ROUTED__BODY_PUBLISH, pmi1_field(request, "service"),
                     pmi1_field(request, "port"), on_published);
}

static void serve_unpublish(struct pmi_client *client, const struct pmi1_request *request)
{
    pmi_request_name(client, STEP__ROUTED__BODY_UNPUBLISH, pmi1_field(request, "service"), "",
                     on_unpublished);
}

static void serve_lookup(struct pmi_client *client, const struct pmi1_request *request)
{
    pmi_request_name(client, STEP__ROUTED__BODY_LOOKUP, pmi1_field(request, "service"), "",
                     on_looked_up);
}

static void on_spawned(void *client, const Step__Answer *answer)
{
    send_reply(client, "cmd=spawn_result %s",
               answer->result == STEP__RESULT__OK ? "rc=0" : "rc=-1 msg=not_started");
}

static void add_spawn_line(struct pmi_client *client, const char *line)
{
    buffer_format(&client->spawn_text, "%s\n", line);
    if (strcmp(line, "endcmd") != 0 || !pmi1_spawn_is_whole(xbuffer_text(&client->spawn_text)))
        return;
    struct arena arena = {0};
    struct spawn_builder builder = {.arena = &arena};
    const char *refused_key = pmi1_parse_spawn(client->spawn_text.data, &builder);
    pmi_request_spawn(client, &builder, refused_key, on_spawned);
    arena_release(&arena);
    buffer_release(&client->spawn_text);
}

static void serve_line(struct pmi_client *client, char *line)
{
    static const struct {
        const char *name;
        void (*serve)(struct pmi_client *client, const struct pmi1_request *request);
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
    if (client->spawn_text.size || strcmp(line, "mcmd=spawn") == 0) {
        add_spawn_line(client, line);
        return;
    }
    struct pmi1_request request;
    pmi1_parse(line, &request);
    const char *command = pmi1_field(&request, "cmd");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(command, commands[i].name) == 0) {
            commands[i].serve(client, &request);
            return;
        }
    }
    pmi_give_up(client, *command ? command : "a line without a command");
}

size_t pmi1_serve_next(struct pmi_client *client, char *data, size_t size)
{
    char *newline = memchr(data, '\n', size);
    size_t length = newline ? (size_t)(newline - data) : size;
    if (client->spawn_text.size || text_after(data, "cmd=barrier_in ")) {
        if (client->spawn_text.size + length > MAX_LONG_REQUEST)
            pmi_give_up(client, "a request of over 1 MiB");
    } else if (length > PMI1_MAX_LINE_LENGTH) {
        pmi_give_up(client, "a line of over 8 KiB");
    }
    if (!newline || !client->watch)
        return 0;
    *newline = '\0';
    serve_line(client, data);
    return length + 1;
}

/* This only reads the sockets. Each version has a file for its commands, and pmi_service.c has what
 * those do. */
#include "daemon/step/pmi/pmi_server.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/pmi/pmi1_commands.h"
#include "daemon/step/pmi/pmi2_commands.h"
#include "proto/util/program.h"

static void on_client_readable(void *arg, int events)
{
    struct pmi_client *client = arg;
    char chunk[STEP_CHUNK];
    ssize_t got = read(client->fd, chunk, sizeof chunk);
    if (got < 0 && errno == EAGAIN)
        return;
    if (got <= 0) {
        pmi_disconnect(client);
        return;
    }
    check_oom_status(buffer_append(&client->unread, chunk, (size_t)got));
    char *start = client->unread.data;
    size_t taken = 0;
    for (size_t used = 1; used && client->watch; taken += used) {
        size_t left = client->unread.size - taken;
        used = client->speaks_pmi2 ? pmi2_serve_next(client, start + taken, left)
                                   : pmi1_serve_next(client, start + taken, left);
    }
    buffer_consume(&client->unread, taken);
}

void pmi_server_read_client(struct pmi_server *server, const struct rank *rank)
{
    struct pmi_client *client = &server->clients[rank->local];
    if (client->watch)
        on_client_readable(client, UV_READABLE);
}

void pmi_server_add_client(struct pmi_server *server, struct rank *rank, int fd)
{
    struct pmi_client *client = &server->clients[rank->local];
    *client = (struct pmi_client){.server = server, .rank = rank, .fd = fd};
    client->watch = loop_watch_create(fd, on_client_readable, client);
    loop_watch_set(client->watch, UV_READABLE);
}

void pmi_server_excuse_failed(struct pmi_server *server)
{
    pmi_check_barriers(server);
}

struct pmi_server *pmi_server_create(struct job *job)
{
    struct pmi_server *server = xcalloc(1, sizeof *server);
    server->job = job;
    server->clients = xcalloc(job->rank_count, sizeof *server->clients);
    pmi_service_init(server);
    return server;
}

void pmi_server_destroy(struct pmi_server *server)
{
    for (uint32_t i = 0; i < server->job->rank_count; i++) {
        struct pmi_client *client = &server->clients[i];
        pmi_disconnect(client);
        buffer_release(&client->unread);
        buffer_release(&client->spawn_text);
        free(client->thread);
        free(client->awaited_key);
    }
    pmi_service_release(server);
    free(server->clients);
    free(server);
}

/* rankenv-place: shares a node's hardware out among the ranks of one launch. The hooks are static
 * and can't link hwloc, so the first rank to need it starts this program, with a listening socket.
 *
 * It loads hwloc once, and waits until every rank of the node has said what it has. Then it answers
 * them all. A rank that stands for all is answered at once.
 *
 * A launcher that knows one node by two names starts two sets of ranks there, with the same local
 * ranks. It stays a little longer to refuse the second set, which would get the same GPUs. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "daemon/place/stand_ins.h"
#include "proto/node/load.h"
#include "proto/node/shares.h"
#include "proto/place/limits.h"
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"
#include "proto/wire/local.h"

enum {
    LINGER_MS = 3000, /* for the next rank that comes in turn, or for a second set */
    REQUEST_TIMEOUT_SECONDS = 10,
    MAX_REQUEST_BYTES = 1024 * 1024,
};

struct server {
    struct arena arena;
    const Place__Request *first; /* which the later ones must agree with */
    struct node *node;           /* NULL if it can't be loaded */
    struct error node_error;
    /* The listener, and after it each local rank's connection, or -1 while it has none. */
    struct pollfd *watched;
    Place__Rank *ranks;
    size_t size; /* of `ranks`; 0 if they don't wait for each other */
    size_t arrived;
    uint32_t *claimants; /* by local rank, of all that have asked */
};

static void send_reply(int client, const Place__Reply *reply)
{
    struct error unused;
    struct buffer frame = {0};
    if (frame_pack(&reply->base, &frame, &unused) == 0)
        io_write_all(client, frame.data, frame.size);
    buffer_release(&frame);
    close(client);
}

static void send_failure(int client, const char *text)
{
    Place__Reply reply = PLACE__REPLY__INIT;
    reply.failure = (char *)text;
    send_reply(client, &reply);
}

static void send_facts(int client, const struct hardware_facts *facts)
{
    char *values[HARDWARE_FACT_COUNT];
    char *reasons[HARDWARE_FACT_COUNT];
    Place__Reply reply = PLACE__REPLY__INIT;
    for (size_t i = 0; i < HARDWARE_FACT_COUNT; i++) {
        values[i] = facts->values[i] ? (char *)facts->values[i] : "";
        reasons[i] = facts->reasons[i] ? (char *)facts->reasons[i] : "";
    }
    reply.values = values;
    reply.reasons = reasons;
    reply.n_values = reply.n_reasons = HARDWARE_FACT_COUNT;
    send_reply(client, &reply);
}

static bool read_exactly(int client, void *data, size_t size)
{
    return size == 0 || TEMP_FAILURE_RETRY(recv(client, data, size, MSG_WAITALL)) == (ssize_t)size;
}

/* Returns NULL unless the client is this user, and sends a valid request. */
static const Place__Request *read_request(int client, struct arena *arena)
{
    struct ucred peer;
    struct error unused;
    uint8_t header[FRAME_HEADER_SIZE];
    size_t size;
    if (local_peer(client, &peer) < 0 || peer.uid != geteuid())
        return NULL;
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO,
               &(struct timeval){.tv_sec = REQUEST_TIMEOUT_SECONDS}, sizeof(struct timeval));
    if (!read_exactly(client, header, sizeof header) ||
        frame_read_header(header, sizeof header, MAX_REQUEST_BYTES, &size, &unused) < 0)
        return NULL;
    void *body = check_oom(arena_alloc(arena, size + 1));
    if (!read_exactly(client, body, size))
        return NULL;
    const Place__Request *request =
        frame_unpack(&place__request__descriptor, body, size, arena, &unused);
    if (!request || !request->rank || request->local_size > PLACE_MAX_RANKS)
        return NULL;
    bool size_is_unknown = request->local_size == 0 && request->stands_for_all;
    return request->local_rank < (size_is_unknown ? PLACE_MAX_RANKS : request->local_size) ? request
                                                                                           : NULL;
}

static void begin_serving(struct server *server, const Place__Request *request)
{
    server->first = request;
    server->node = node_load(request->topology_file, request->needs_devices, &server->node_error);
    if (request->stands_for_all)
        return;
    server->size = request->local_size;
    server->ranks = xcalloc(server->size, sizeof *server->ranks);
    server->watched =
        check_oom(reallocarray(server->watched, server->size + 1, sizeof *server->watched));
    for (size_t i = 1; i <= server->size; i++)
        server->watched[i] = (struct pollfd){.fd = -1};
}

static void answer_alone(const struct server *server, int client, const Place__Request *request)
{
    struct arena arena = {0};
    size_t count;
    Place__Rank *ranks = stand_ins_create(server->node, request, &count, &arena);
    struct share *shares = xcalloc(count, sizeof *shares);
    shares_assign(server->node, ranks, count, shares, &arena);
    struct hardware_facts *facts = &shares[request->local_rank].facts;
    if (request->local_size == 0) {
        facts->values[HARDWARE_CPUS] = NULL;
        facts->reasons[HARDWARE_CPUS] = "nothing says how many ranks its node has";
    }
    send_facts(client, facts);
    free(shares);
    arena_release(&arena);
}

/* Answers the ranks that are waiting: with `failure`, or if that is NULL with their facts. It then
 * starts afresh, since a rank may ask again for rules that it adds itself. */
static void answer_all(struct server *server, const char *failure)
{
    struct share *shares = xcalloc(server->size + 1, sizeof *shares);
    if (!failure && server->size)
        shares_assign(server->node, server->ranks, server->size, shares, &server->arena);
    for (size_t i = 0; i < server->size; i++) {
        int client = server->watched[i + 1].fd;
        if (client >= 0 && failure)
            send_failure(client, failure);
        else if (client >= 0)
            send_facts(client, &shares[i].facts);
    }
    free(shares);
    free(server->ranks);
    node_destroy(server->node);
    *server = (struct server){
        .arena = server->arena, .watched = server->watched, .claimants = server->claimants};
}

/* Returns why the request can't be served, or NULL. */
static const char *find_fault(const struct server *server, const Place__Request *request)
{
    if (!server->node)
        return server->node_error.text;
    if (strcmp(request->topology_file, server->first->topology_file) != 0)
        return "the ranks of its node differ in " TOPOLOGY_VARIABLE;
    if (request->stands_for_all != server->first->stands_for_all ||
        (server->size && request->local_size != server->size))
        return "the ranks of its node differ in how many they are";
    uint32_t claimant = server->claimants[request->local_rank];
    if ((claimant && claimant != request->claimant) ||
        (server->size && server->watched[request->local_rank + 1].fd >= 0))
        return "another rank of its node has the same local rank; call each node by one name";
    return NULL;
}

/* Returns false when nobody else is to be waited for. */
static bool serve_client(struct server *server, int client)
{
    const Place__Request *request = read_request(client, &server->arena);
    if (!request) {
        close(client);
        return true;
    }
    if (!server->first)
        begin_serving(server, request);
    const char *fault = find_fault(server, request);
    if (fault) {
        struct error kept;
        error_set(&kept, "%s", fault);
        answer_all(server, kept.text);
        send_failure(client, kept.text);
        return false;
    }
    server->arrived++;
    server->claimants[request->local_rank] = request->claimant;
    if (request->stands_for_all) {
        answer_alone(server, client, request);
        return !request->is_only_asker && server->arrived != request->local_size;
    }
    server->ranks[request->local_rank] = *request->rank;
    server->watched[request->local_rank + 1] = (struct pollfd){.fd = client, .events = POLLIN};
    if (server->arrived < server->size)
        return true;
    answer_all(server, NULL);
    return request->claimant != 0;
}

static void serve(struct server *server)
{
    for (;;) {
        int timeout = server->size ? PLACE_STRAGGLER_MS : LINGER_MS;
        int ready = TEMP_FAILURE_RETRY(poll(server->watched, server->size + 1, timeout));
        if (ready <= 0) {
            struct error error;
            error_set(&error,
                      "only %zu of its node's %zu ranks asked for their share within a minute; "
                      "give all of them the same map",
                      server->arrived, server->size);
            answer_all(server, error.text);
            return;
        }
        /* A rank that is waiting sends nothing, so it can only have gone. */
        if (!server->watched[0].revents) {
            answer_all(server, "another rank of its node has ended");
            return;
        }
        int client = accept4(LOCAL_LISTENER_FD, NULL, NULL, SOCK_CLOEXEC);
        if (client < 0 && errno != ECONNABORTED && errno != EINTR) {
            answer_all(server, "its node has more ranks than ulimit -Hn allows open files");
            return;
        }
        if (client >= 0 && !serve_client(server, client))
            return;
    }
}

int main(int argc, char **argv)
{
    int listens = 0;
    getsockopt(LOCAL_LISTENER_FD, SOL_SOCKET, SO_ACCEPTCONN, &listens,
               &(socklen_t){sizeof listens});
    if (!listens)
        return log_error("rankenv-place is for the hooks to call; by hand, use rankenv explain");
    signal(SIGPIPE, SIG_IGN);
    process_allow_many_descriptors();
    struct server server = {.watched = xcalloc(1, sizeof(struct pollfd)),
                            .claimants = xcalloc(PLACE_MAX_RANKS, sizeof(uint32_t))};
    server.watched[0] = (struct pollfd){.fd = LOCAL_LISTENER_FD, .events = POLLIN};
    serve(&server);
    node_destroy(server.node);
    free(server.ranks);
    free(server.watched);
    free(server.claimants);
    arena_release(&server.arena);
    return 0;
}

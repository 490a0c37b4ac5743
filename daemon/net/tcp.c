/* The listener bounds how many handshakes run at once, since anyone may connect. The dialler races
 * the other node's addresses, each starting a little after the one before, since a head node has
 * several and a compute node may reach only one. */
#include "daemon/net/tcp.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/connection.h"
#include "daemon/core/listener.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/worker.h"
#include "daemon/net/credential.h"
#include "daemon/net/handshake.h"
#include "daemon/net/interfaces.h"
#include "daemon/net/tls.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

/* Listening. */

enum {
    BACKLOG = 65535, /* the kernel cuts it to net.core.somaxconn */
    /* This also bounds the credentials that strangers can queue for munged. */
    MAX_HANDSHAKES = 256,
    HANDSHAKE_TIMEOUT_MS = 10000,
    /* When there is no room, a handshake that has taken this long gives way. */
    CROWDED_HANDSHAKE_TIMEOUT_MS = 2000,
};

/* An accepted connection that has not yet authenticated. */
struct incoming {
    struct handshake *handshake;
    struct event *deadline;
    int64_t accepted_ms;
    char address[INET6_ADDRSTRLEN];
    TAILQ_ENTRY(incoming) queue;
};

static TAILQ_HEAD(, incoming) incoming_queue = TAILQ_HEAD_INITIALIZER(incoming_queue);
static size_t incoming_count;
static struct buffer ports; /* of uint16_t */

static void free_incoming(struct incoming *incoming)
{
    TAILQ_REMOVE(&incoming_queue, incoming, queue);
    incoming_count--;
    event_free(incoming->deadline);
    free(incoming);
}

static void abandon_incoming(struct incoming *incoming)
{
    const struct error *delay = handshake_delay(incoming->handshake);
    if (delay)
        log_limited(LOG_WARNING, "refused %s: %s", incoming->address, delay->text);
    node.counters.handshakes_failed++;
    handshake_cancel(incoming->handshake);
    free_incoming(incoming);
}

static void on_incoming_deadline(evutil_socket_t unused, short what, void *incoming)
{
    abandon_incoming(incoming);
}

static void on_incoming_done(void *arg, const struct link_result *result, uid_t peer)
{
    struct incoming *incoming = arg;
    if (result->stream) {
        node.counters.links_accepted++;
        connection_serve(result->stream, &(struct peer){.uid = peer, .remote = true});
    } else {
        node.counters.handshakes_failed++;
        log_limited(LOG_WARNING, "refused %s: %s", incoming->address, result->error.text);
    }
    free_incoming(incoming);
}

static void start_incoming(int fd)
{
    struct incoming *incoming = xcalloc(1, sizeof *incoming);
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    if (getpeername(fd, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, incoming->address, sizeof incoming->address,
                    NULL, 0, NI_NUMERICHOST);
    incoming->handshake = handshake_accept(fd, on_incoming_done, incoming);
    incoming->deadline = timer_new(on_incoming_deadline, incoming);
    incoming->accepted_ms = io_now_ms();
    timer_start(incoming->deadline, HANDSHAKE_TIMEOUT_MS);
    TAILQ_INSERT_TAIL(&incoming_queue, incoming, queue);
    incoming_count++;
}

/* Returns whether one more handshake may start, if need be in place of the oldest. */
static bool make_room_for_incoming(void)
{
    if (incoming_count < MAX_HANDSHAKES)
        return true;
    struct incoming *oldest = TAILQ_FIRST(&incoming_queue);
    if (io_now_ms() - oldest->accepted_ms <= CROWDED_HANDSHAKE_TIMEOUT_MS)
        return false;
    abandon_incoming(oldest);
    return true;
}

void tcp_adopt(int fd)
{
    /* The port is at the same place in both families. */
    struct sockaddr_in6 address = {0};
    socklen_t size = sizeof address;
    getsockname(fd, (struct sockaddr *)&address, &size);
    uint16_t port = ntohs(address.sin6_port);
    check_oom_status(buffer_append(&ports, &port, sizeof port));
    listener_start(fd, start_incoming, make_room_for_incoming);
}

/* Returns the socket, or -1 with errno set. */
static int listen_on_address(const void *address, socklen_t size)
{
    int family = ((const struct sockaddr *)address)->sa_family;
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, address, size) == 0 && listen(fd, BACKLOG) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int tcp_open(uint32_t first, uint32_t last, struct error *error)
{
    errno = EINVAL; /* for an empty range */
    for (uint32_t port = first; port <= last && port <= UINT16_MAX; port++) {
        struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
        struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
        /* The first serves both families, and the second is for a node without IPv6. */
        int fd = listen_on_address(&v6, sizeof v6);
        if (fd < 0 && errno != EADDRINUSE)
            fd = listen_on_address(&v4, sizeof v4);
        if (fd >= 0) {
            tcp_adopt(fd);
            return 0;
        }
    }
    if (first == last)
        return error_set(error, "can't listen on TCP port %u: %m", first);
    return error_set(error, "can't listen on any TCP port from %u to %u: %m", first, last);
}

uint16_t tcp_port_within(uint32_t first, uint32_t last)
{
    const uint16_t *list = (void *)ports.data;
    for (size_t i = 0; i < ports.size / sizeof *list; i++)
        if (list[i] >= first && list[i] <= last)
            return list[i];
    return 0;
}

uint16_t tcp_port(void)
{
    return tcp_port_within(1, UINT16_MAX);
}

int tcp_listen(const Wire__Reach *reach, struct contact *contact, struct error *error)
{
    if (credential_offer(reach->auth, contact, error) < 0)
        return -1;
    uint32_t last = reach->first_port ? reach->last_port : UINT16_MAX;
    if (!tcp_port_within(reach->first_port, last)) {
        if (tcp_open(reach->first_port, reach->last_port, error) < 0)
            return -1;
        tls_prepare_soon();
    }
    contact->port = tcp_port_within(reach->first_port, last);
    interfaces_add_addresses(contact);
    return 0;
}

/* Dialling. */

enum {
    /* The likeliest addresses come first. The rest follow quickly, so that all start in a second.
     */
    LIKELY_ATTEMPTS = 4,
    STAGGER_MS = 100,
    QUICK_STAGGER_MS = 10,
    MAX_RESOLVED_ADDRESSES = 16,
    MAX_ATTEMPTS = CONTACT_MAX_ADDRESSES + MAX_RESOLVED_ADDRESSES,
};

struct tcp_attempt {
    struct tcp_dial *dial;
    struct sockaddr_storage address;
    socklen_t size;
    bool key_file_only;          /* the second try, after MUNGE was refused */
    struct handshake *handshake; /* while it runs */
};

struct tcp_dial {
    struct contact contact;
    struct tcp_attempt attempts[MAX_ATTEMPTS];
    size_t count;
    size_t started;
    size_t running;
    bool has_started_lookup;
    struct host_lookup *lookup; /* while it runs */
    struct event *stagger_timer;
    struct event *deadline;
    struct link_result result; /* the most informative failure so far */
    link_dial_callback *done;
    void *arg;
};

/* A task of the resolver. It may outlive its dial. */
struct host_lookup {
    struct tcp_dial *dial; /* NULL once that has ended; not for the worker */
    char host[HOST_SIZE];
    uint16_t port;
    int status;
    struct addrinfo *found;
};

static struct worker resolver = WORKER_INIT;

static void start_next_attempt(struct tcp_dial *dial);

/* Returns as getaddrinfo does. */
static int resolve_host(const char *host, uint16_t port, int flags, struct addrinfo **found)
{
    char service[sizeof "65535"];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags};
    return getaddrinfo(host, service, &hints, found);
}

static bool has_address(const struct tcp_dial *dial, const struct addrinfo *address)
{
    for (size_t i = 0; i < dial->count; i++)
        if (memcmp(&dial->attempts[i].address, address->ai_addr, address->ai_addrlen) == 0)
            return true;
    return false;
}

static void add_attempts(struct tcp_dial *dial, const struct addrinfo *address)
{
    for (; address && dial->count < MAX_ATTEMPTS; address = address->ai_next) {
        if (has_address(dial, address))
            continue;
        struct tcp_attempt *attempt = &dial->attempts[dial->count++];
        attempt->dial = dial;
        attempt->size = address->ai_addrlen;
        memcpy(&attempt->address, address->ai_addr, address->ai_addrlen);
    }
}

static void add_stated_addresses(struct tcp_dial *dial)
{
    struct contact stated = dial->contact;
    /* An address that both nodes have, such as a container bridge's, leads back here. */
    if (stated.address_count > 1 && strcmp(stated.host, node.host) != 0)
        interfaces_drop_own_addresses(&stated);
    for (size_t i = 0; i < stated.address_count; i++) {
        struct addrinfo *found;
        /* With this flag, no name service is asked. */
        if (resolve_host(stated.addresses[i], stated.port, AI_NUMERICHOST, &found) != 0)
            continue;
        add_attempts(dial, found);
        freeaddrinfo(found);
    }
}

static void run_lookup(void *arg)
{
    struct host_lookup *lookup = arg;
    lookup->status = resolve_host(lookup->host, lookup->port, 0, &lookup->found);
}

static void on_lookup_done(void *arg)
{
    struct host_lookup *lookup = arg;
    struct tcp_dial *dial = lookup->dial;
    if (dial) {
        dial->lookup = NULL;
        if (lookup->status == 0)
            add_attempts(dial, lookup->found);
        else if (dial->count == 0)
            error_set(&dial->result.error, "%s", gai_strerror(lookup->status));
        start_next_attempt(dial);
    }
    if (lookup->status == 0)
        freeaddrinfo(lookup->found);
    free(lookup);
}

static void start_lookup(struct tcp_dial *dial)
{
    struct host_lookup *lookup = xcalloc(1, sizeof *lookup);
    lookup->dial = dial;
    memcpy(lookup->host, dial->contact.host, sizeof lookup->host);
    lookup->port = dial->contact.port;
    dial->has_started_lookup = true;
    dial->lookup = lookup;
    worker_submit(&resolver, run_lookup, on_lookup_done, lookup);
}

static void cancel_lookup(struct host_lookup *lookup)
{
    if (worker_cancel(&resolver, lookup))
        free(lookup);
    else
        lookup->dial = NULL;
}

/* Thousands of nodes shouldn't ask the name service without need, so the lookup waits until the
 * stated addresses have failed. If the contact had no room for all, it waits only until each has
 * been started, since they may stay silent to the end. */
static bool is_lookup_due(const struct tcp_dial *dial)
{
    if (dial->has_started_lookup || dial->started < dial->count)
        return false;
    if (!contact_has_room(&dial->contact))
        return true;
    return !dial->running && dial->result.failure == LINK_SILENT;
}

/* Turns the failure that was recorded into a message that names the other node and a remedy. */
static void explain_failure(struct tcp_dial *dial)
{
    const struct contact *contact = &dial->contact;
    struct error *error = &dial->result.error;
    if (dial->lookup && dial->count == 0) {
        error_set(error, "can't look up %s: the name service doesn't answer on %s", contact->host,
                  node.host);
        error_set_hint(error, "check DNS on that node");
    } else if (dial->result.failure == LINK_CLOSED && !contact->site) {
        error_set(error, "the daemon at %s:%u is gone, and its maps with it (%s)", contact->host,
                  contact->port, error->text);
        error_set_hint(error, "publish again, or check for a firewall");
    } else if (dial->result.failure == LINK_DENIED || error->code == ERROR_AUTHENTICATION) {
        error_prefix(error, "can't authenticate to %s: ", contact->host);
    } else {
        error_set(error, "can't reach %s:%u (%s)", contact->host, contact->port, error->text);
        error_set_hint(error, "check that node and its firewall%s",
                       contact->site ? "" : ", or set RANKENV_PORTS to open ports");
    }
}

static void finish_dial(struct tcp_dial *dial)
{
    if (!dial->result.stream)
        explain_failure(dial);
    for (size_t i = 0; i < dial->started; i++)
        handshake_cancel(dial->attempts[i].handshake);
    if (dial->lookup)
        cancel_lookup(dial->lookup);
    event_free(dial->stagger_timer);
    event_free(dial->deadline);
    dial->done(dial->arg, &dial->result);
    free(dial);
}

/* A handshake that still waits for munged has got through the network, so it tells more than the
 * addresses that haven't. */
static void on_dial_deadline(evutil_socket_t unused, short what, void *arg)
{
    struct tcp_dial *dial = arg;
    for (size_t i = 0; i < dial->started; i++) {
        const struct error *delay = handshake_delay(dial->attempts[i].handshake);
        if (delay && dial->result.failure != LINK_DENIED)
            dial->result = (struct link_result){.failure = LINK_SILENT, .error = *delay};
    }
    finish_dial(dial);
}

static void record_failure(struct tcp_dial *dial, const struct link_result *failure)
{
    if (failure->failure < dial->result.failure)
        return;
    /* One address has led to the daemon, so the silence of another explains nothing. */
    if (failure->failure == LINK_SILENT && dial->result.error.code == ERROR_AUTHENTICATION)
        return;
    dial->result = *failure;
}

static void on_attempt_done(void *arg, const struct link_result *result, uid_t peer);

static void start_attempt(struct tcp_attempt *attempt)
{
    struct contact contact = attempt->dial->contact;
    if (attempt->key_file_only)
        contact.munge = false;
    attempt->dial->running++;
    attempt->handshake = handshake_dial((struct sockaddr *)&attempt->address, attempt->size,
                                        &contact, on_attempt_done, attempt);
}

/* Ends the dial if there is nothing left to try or to wait for. */
static void start_next_attempt(struct tcp_dial *dial)
{
    if (is_lookup_due(dial))
        start_lookup(dial);
    if (dial->started < dial->count) {
        start_attempt(&dial->attempts[dial->started++]);
        timer_start(dial->stagger_timer,
                    dial->started < LIKELY_ATTEMPTS ? STAGGER_MS : QUICK_STAGGER_MS);
    } else if (!dial->running && !dial->lookup) {
        finish_dial(dial);
    }
}

static void on_stagger_timer(evutil_socket_t unused, short what, void *dial)
{
    start_next_attempt(dial);
}

static void on_attempt_done(void *arg, const struct link_result *result, uid_t peer)
{
    struct tcp_attempt *attempt = arg;
    struct tcp_dial *dial = attempt->dial;
    attempt->handshake = NULL;
    dial->running--;
    if (result->stream) {
        dial->result = *result;
        finish_dial(dial);
        return;
    }
    /* If MUNGE and then the key file both fail, MUNGE's reason is the one to mend. */
    if (attempt->key_file_only) {
        start_next_attempt(dial);
        return;
    }
    record_failure(dial, result);
    if (result->failure == LINK_DENIED && dial->contact.munge && *dial->contact.key) {
        attempt->key_file_only = true;
        start_attempt(attempt);
        return;
    }
    start_next_attempt(dial);
}

void tcp_dial(const struct contact *contact, int64_t timeout_ms, link_dial_callback *done,
              void *arg)
{
    struct tcp_dial *dial = xcalloc(1, sizeof *dial);
    dial->contact = *contact;
    dial->stagger_timer = timer_new(on_stagger_timer, dial);
    dial->deadline = timer_new(on_dial_deadline, dial);
    dial->done = done;
    dial->arg = arg;
    error_set(&dial->result.error, "no answer");
    add_stated_addresses(dial);
    timer_start(dial->stagger_timer, 0);
    timer_start(dial->deadline, timeout_ms);
}

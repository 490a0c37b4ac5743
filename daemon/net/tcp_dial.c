/* The dialling half of the TCP transport. A head node has several addresses and a compute node may
 * reach only one, so they are raced, each starting a little after the one before. */
#include "daemon/net/tcp.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/net/handshake.h"
#include "daemon/net/interfaces.h"
#include "proto/util/program.h"

enum {
    STAGGER_MS = 100,
    /* The likeliest come first. The rest follow quickly, so that all start within a second. */
    LIKELY_ATTEMPTS = 4,
    QUICK_STAGGER_MS = 10,
    MAX_ATTEMPTS = CONTACT_MAX_ADDRESSES + 16, /* the stated ones, and those of the host's name */
};

struct attempt {
    struct race *race;
    struct sockaddr_storage address;
    socklen_t size;
    bool key_only;
    struct handshake *handshake; /* while it runs */
};

struct race {
    struct contact contact;
    struct attempt attempts[MAX_ATTEMPTS];
    size_t count;
    size_t started;
    size_t running;
    bool resolved;
    struct event *stagger;
    struct event *deadline;
    struct link_result result; /* the most telling failure so far */
    link_dialled *done;
    void *arg;
};

static void explain(struct race *race)
{
    struct error *error = &race->result.error;
    const struct contact *contact = &race->contact;
    if (race->result.trouble == LINK_CLOSED && !contact->site)
        error_set(error,
                  "the daemon at %s:%u is gone, and its maps with it (%s); publish again, or check "
                  "for a firewall",
                  contact->host, contact->port, error->text);
    else if (race->result.trouble == LINK_DENIED || strchr(error->text, ';'))
        error_set(error, "can't authenticate to %s: %s", contact->host, error->text);
    else
        error_set(error, "can't reach %s:%u (%s); check that node and its firewall%s",
                  contact->host, contact->port, error->text,
                  contact->site ? "" : ", or set RANKENV_PORTS to open ports");
}

static void finish(evutil_socket_t unused, short what, void *arg)
{
    struct race *race = arg;
    for (size_t i = 0; i < race->started; i++)
        handshake_cancel(race->attempts[i].handshake);
    event_free(race->stagger);
    event_free(race->deadline);
    if (!race->result.stream)
        explain(race);
    race->done(race->arg, &race->result);
    free(race);
}

static bool is_known(const struct race *race, const struct addrinfo *address)
{
    for (size_t i = 0; i < race->count; i++)
        if (memcmp(&race->attempts[i].address, address->ai_addr, address->ai_addrlen) == 0)
            return true;
    return false;
}

static int add_addresses(struct race *race, const char *host, int flags)
{
    char port[8];
    snprintf(port, sizeof port, "%u", race->contact.port);
    struct addrinfo *found;
    int cause = getaddrinfo(
        host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM, .ai_flags = flags}, &found);
    if (cause)
        return cause;
    for (struct addrinfo *each = found; each && race->count < MAX_ATTEMPTS; each = each->ai_next) {
        if (is_known(race, each))
            continue;
        struct attempt *attempt = &race->attempts[race->count++];
        attempt->race = race;
        attempt->size = each->ai_addrlen;
        memcpy(&attempt->address, each->ai_addr, each->ai_addrlen);
    }
    freeaddrinfo(found);
    return 0;
}

/* An address that both nodes have, such as a container bridge's, leads back here. */
static void add_stated_addresses(struct race *race)
{
    struct contact stated = race->contact;
    if (stated.address_count > 1 && strcmp(stated.host, node.host) != 0)
        interfaces_drop_own_addresses(&stated);
    for (size_t i = 0; i < stated.address_count; i++)
        add_addresses(race, stated.addresses[i], AI_NUMERICHOST);
}

static void attempt_ended(void *arg, const struct link_result *result, uid_t peer);

static void start(struct attempt *attempt)
{
    struct contact contact = attempt->race->contact;
    contact.munge &= !attempt->key_only;
    attempt->race->running++;
    attempt->handshake = handshake_dial((struct sockaddr *)&attempt->address, attempt->size,
                                        &contact, attempt_ended, attempt);
}

/* A lookup blocks, so it waits until the stated addresses have failed. If the contact had no room
 * for all, it waits only until each has been started: they may stay silent to the end. */
static bool is_lookup_due(const struct race *race)
{
    if (race->resolved || race->started < race->count)
        return false;
    if (!contact_has_room(&race->contact))
        return true;
    return !race->running && race->result.trouble == LINK_SILENT;
}

static void start_next(evutil_socket_t unused, short what, void *arg)
{
    struct race *race = arg;
    if (is_lookup_due(race)) {
        race->resolved = true;
        int cause = add_addresses(race, race->contact.host, 0);
        if (cause && !race->count)
            error_set(&race->result.error, "%s", gai_strerror(cause));
    }
    if (race->started < race->count) {
        start(&race->attempts[race->started++]);
        timer_start(race->stagger, race->started < LIKELY_ATTEMPTS ? STAGGER_MS : QUICK_STAGGER_MS);
    } else if (!race->running) {
        finish(-1, 0, race);
    }
}

static void attempt_ended(void *arg, const struct link_result *result, uid_t peer)
{
    struct attempt *attempt = arg;
    struct race *race = attempt->race;
    attempt->handshake = NULL;
    race->running--;
    /* If MUNGE and then the key both fail, MUNGE's reason is the one to mend. */
    if (result->stream || (result->trouble >= race->result.trouble && !attempt->key_only))
        race->result = *result;
    if (result->stream) {
        finish(-1, 0, race);
    } else if (result->trouble == LINK_DENIED && race->contact.munge && *race->contact.key &&
               !attempt->key_only) {
        attempt->key_only = true;
        start(attempt);
    } else {
        start_next(-1, 0, race);
    }
}

void tcp_dial(const struct contact *contact, int64_t timeout_ms, link_dialled *done, void *arg)
{
    struct race *race = xcalloc(1, sizeof *race);
    race->contact = *contact;
    race->stagger = timer_new(start_next, race);
    race->deadline = timer_new(finish, race);
    race->done = done;
    race->arg = arg;
    error_set(&race->result.error, "no answer");
    add_stated_addresses(race);
    timer_start(race->stagger, 0);
    timer_start(race->deadline, timeout_ms);
}

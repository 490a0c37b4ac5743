#include "daemon/net/link.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/net/pmix.h"
#include "daemon/net/tcp.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    /* How long a transport is tried alone, before the next joins it. */
    HEAD_START_MS = 2000
};

static const struct transport transports[] = {
    {TRANSPORT_LETTER_TCP, "tcp", tcp_listen, tcp_dial},
    {TRANSPORT_LETTER_PMIX, "pmix", pmix_listen, pmix_dial},
};

/* contact_parse lets in no letter but these. */
static const struct transport *find(char letter)
{
    const struct transport *transport = transports;
    while (transport->letter != letter)
        transport++;
    return transport;
}

static const char *letters_for(const Wire__Reach *reach)
{
    static const char tcp[] = {TRANSPORT_LETTER_TCP, 0};
    static const char pmix[] = {TRANSPORT_LETTER_PMIX, 0};
    static const char both[] = {TRANSPORT_LETTER_PMIX, TRANSPORT_LETTER_TCP, 0};
    if (reach->transport == WIRE__TRANSPORT__TRANSPORT_PMIX)
        return pmix;
    return reach->transport == WIRE__TRANSPORT__TRANSPORT_AUTO && *reach->hint ? both : tcp;
}

int link_listen(const Wire__Reach *reach, struct contact *contact, struct error *error)
{
    static const Wire__Reach defaults = WIRE__REACH__INIT;
    if (!reach)
        reach = &defaults;
    *contact = (struct contact){.site = node.kind == DAEMON_SITE};
    text_copy(contact->host, sizeof contact->host, node.host);
    size_t count = 0;
    for (const char *letter = letters_for(reach); *letter; letter++)
        if (find(*letter)->listen(reach, contact, error) == 0)
            contact->transports[count++] = *letter;
    return count > 0 ? 0 : -1;
}

/* A transport can't be called off, so this lives until all that were started have ended. */
struct dial {
    struct contact contact;
    struct attempt {
        struct dial *dial;
        const struct transport *transport;
    } attempts[COUNT_OF(transports)];
    size_t started;
    size_t under_way;
    int64_t deadline;
    struct event *next;
    struct link_result failure; /* of the last choice */
    link_dialled *done;         /* NULL once it has been called */
    void *arg;
};

static void conclude(struct dial *dial, const struct link_result *result)
{
    if (dial->done) {
        evtimer_del(dial->next);
        dial->done(dial->arg, result);
        dial->done = NULL;
    } else if (result->stream) {
        bufferevent_free(result->stream);
    }
    if (dial->under_way == 0) {
        event_free(dial->next);
        free(dial);
    }
}

static void tried(void *arg, const struct link_result *result)
{
    const struct attempt *attempt = arg;
    struct dial *dial = attempt->dial;
    struct link_result named = *result;
    named.transport = attempt->transport->name;
    dial->under_way--;
    if (result->stream) {
        node.counters.links_dialled++;
        conclude(dial, &named);
        return;
    }
    if (attempt == &dial->attempts[dial->started - 1])
        dial->failure = named;
    if (dial->done && dial->contact.transports[dial->started])
        timer_start(dial->next, 0);
    else if (dial->under_way == 0)
        conclude(dial, &dial->failure);
}

static void try_next(struct dial *dial)
{
    struct attempt *attempt = &dial->attempts[dial->started];
    int64_t left = dial->deadline - io_now_ms();
    *attempt = (struct attempt){dial, find(dial->contact.transports[dial->started++])};
    dial->under_way++;
    if (dial->contact.transports[dial->started])
        timer_start(dial->next, left / 2 < HEAD_START_MS ? left / 2 : HEAD_START_MS);
    attempt->transport->dial(&dial->contact, left, tried, attempt);
}

static void go_on(evutil_socket_t unused, short what, void *arg)
{
    struct dial *dial = arg;
    if (dial->contact.transports[dial->started])
        try_next(dial);
    else
        conclude(dial, &dial->failure);
}

void link_dial(const struct contact *contact, int64_t timeout_ms, link_dialled *done, void *arg)
{
    struct dial *dial = xcalloc(1, sizeof *dial);
    *dial = (struct dial){.contact = *contact,
                          .deadline = io_now_ms() + timeout_ms,
                          .next = timer_new(go_on, dial),
                          .done = done,
                          .arg = arg};
    if (*contact->transports) {
        try_next(dial);
        return;
    }
    dial->failure.trouble = LINK_DENIED;
    error_set(&dial->failure.error, "the daemon on %s offers no transport that this one has",
              contact->host);
    timer_start(dial->next, 0);
}

bool link_is_self(const struct contact *contact)
{
    return contact->site == (node.kind == DAEMON_SITE) && strcmp(contact->host, node.host) == 0 &&
           (contact->site || !contact->port || tcp_port_within(contact->port, contact->port));
}

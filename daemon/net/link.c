/* A slow transport keeps running when the next one starts. Behind a firewall, a slow PMIx server is
 * still the only way through. */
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
    /* How long a transport is tried alone, unless that is over half of the time that is left. */
    HEAD_START_MS = 2000
};

static const struct transport transports[] = {
    {TRANSPORT_LETTER_TCP, "tcp", tcp_listen, tcp_dial},
    {TRANSPORT_LETTER_PMIX, "pmix", pmix_listen, pmix_dial},
};

/* It is freed only when every transport that was started has ended, which may be after `done`. */
struct link_dial {
    struct contact contact;
    struct link_attempt {
        struct link_dial *dial;
        const struct transport *transport;
    } attempts[COUNT_OF(transports)];
    size_t started;
    size_t running;
    int64_t deadline_ms;
    struct event *next_timer;
    struct link_result failure; /* of the transport that was started last */
    link_dial_callback *done;   /* NULL once it has been called */
    void *arg;
};

/* contact_parse accepts no letter that the table lacks. */
static const struct transport *find_transport(char letter)
{
    const struct transport *transport = transports;
    while (transport->letter != letter)
        transport++;
    return transport;
}

/* Returns their letters, the preferred one first. */
static const char *choose_transports(const Wire__Reach *reach)
{
    static const char tcp[] = {TRANSPORT_LETTER_TCP, 0};
    static const char pmix[] = {TRANSPORT_LETTER_PMIX, 0};
    static const char both[] = {TRANSPORT_LETTER_PMIX, TRANSPORT_LETTER_TCP, 0};
    if (reach->transport == WIRE__TRANSPORT__TRANSPORT_PMIX)
        return pmix;
    if (reach->transport == WIRE__TRANSPORT__TRANSPORT_AUTO && *reach->hint)
        return both;
    return tcp;
}

int link_listen(const Wire__Reach *reach, struct contact *contact, struct error *error)
{
    static const Wire__Reach defaults = WIRE__REACH__INIT;
    if (!reach)
        reach = &defaults;
    *contact = (struct contact){.site = node.kind == DAEMON_SITE};
    text_copy(contact->host, sizeof contact->host, node.host);
    size_t count = 0;
    for (const char *letter = choose_transports(reach); *letter; letter++)
        if (find_transport(*letter)->listen(reach, contact, error) == 0)
            contact->transports[count++] = *letter;
    return count > 0 ? 0 : -1;
}

static bool has_untried_transport(const struct link_dial *dial)
{
    return dial->contact.transports[dial->started] != '\0';
}

/* Only the first result goes to the caller. */
static void report_result(struct link_dial *dial, const struct link_result *result)
{
    if (dial->done) {
        evtimer_del(dial->next_timer);
        dial->done(dial->arg, result);
        dial->done = NULL;
    } else if (result->stream) {
        bufferevent_free(result->stream);
    }
    if (dial->running == 0) {
        event_free(dial->next_timer);
        free(dial);
    }
}

static void on_attempt_done(void *arg, const struct link_result *result)
{
    const struct link_attempt *attempt = arg;
    struct link_dial *dial = attempt->dial;
    struct link_result named = *result;
    named.transport = attempt->transport->name;
    dial->running--;
    if (result->stream) {
        node.counters.links_dialled++;
        report_result(dial, &named);
        return;
    }
    if (attempt == &dial->attempts[dial->started - 1])
        dial->failure = named;
    if (dial->done && has_untried_transport(dial))
        timer_start(dial->next_timer, 0);
    else if (dial->running == 0)
        report_result(dial, &dial->failure);
}

static void start_next_transport(struct link_dial *dial)
{
    struct link_attempt *attempt = &dial->attempts[dial->started];
    attempt->dial = dial;
    attempt->transport = find_transport(dial->contact.transports[dial->started]);
    dial->started++;
    dial->running++;

    int64_t left_ms = dial->deadline_ms - io_now_ms();
    if (has_untried_transport(dial))
        timer_start(dial->next_timer, left_ms / 2 < HEAD_START_MS ? left_ms / 2 : HEAD_START_MS);
    attempt->transport->dial(&dial->contact, left_ms, on_attempt_done, attempt);
}

static void on_next_timer(evutil_socket_t unused, short what, void *arg)
{
    struct link_dial *dial = arg;
    if (has_untried_transport(dial))
        start_next_transport(dial);
    else
        report_result(dial, &dial->failure);
}

void link_dial(const struct contact *contact, int64_t timeout_ms, link_dial_callback *done,
               void *arg)
{
    struct link_dial *dial = xcalloc(1, sizeof *dial);
    *dial = (struct link_dial){.contact = *contact,
                               .deadline_ms = io_now_ms() + timeout_ms,
                               .next_timer = timer_new(on_next_timer, dial),
                               .done = done,
                               .arg = arg};
    if (has_untried_transport(dial)) {
        start_next_transport(dial);
        return;
    }
    dial->failure.failure = LINK_DENIED;
    error_set(&dial->failure.error, "the daemon on %s offers no transport that this one has",
              contact->host);
    timer_start(dial->next_timer, 0);
}

bool link_is_self(const struct contact *contact)
{
    if (contact->site != (node.kind == DAEMON_SITE))
        return false;
    if (strcmp(contact->host, node.host) != 0)
        return false;
    /* A node has one site daemon, but may have many private ones, which differ in their ports. */
    if (contact->site || !contact->port)
        return true;
    return tcp_port_within(contact->port, contact->port) != 0;
}

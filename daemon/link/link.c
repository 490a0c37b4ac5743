#include "daemon/link/link.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/link/pmix.h"
#include "daemon/link/tcp.h"
#include "proto/base/io.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

enum {
    /* What a transport may take while there is another to try. */
    FIRST_CHOICE_MS = 2000
};

static const struct transport transports[] = {
    {TRANSPORT_LETTER_TCP, "tcp", tcp_listen, tcp_dial},
    {TRANSPORT_LETTER_PMIX, "pmix", pmix_listen, pmix_dial},
};

static const struct transport *find(char letter)
{
    for (size_t i = 0; i < COUNT_OF(transports); i++)
        if (transports[i].letter == letter)
            return &transports[i];
    return NULL;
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

struct dial {
    struct contact contact;
    const char *letter; /* in contact.transports: the one to try next */
    int64_t deadline;
    struct link_result result;
    link_dialled *done;
    void *arg;
};

static void finish(evutil_socket_t unused, short what, void *arg)
{
    struct dial *dial = arg;
    dial->done(dial->arg, &dial->result);
    free(dial);
}

static void try_next(struct dial *dial);

static void tried(void *arg, const struct link_result *result)
{
    struct dial *dial = arg;
    const char *transport = dial->result.transport;
    dial->result = *result;
    dial->result.transport = transport;
    if (!result->stream) {
        try_next(dial);
        return;
    }
    node.counters.links_dialled++;
    finish(-1, 0, dial);
}

static void try_next(struct dial *dial)
{
    while (*dial->letter) {
        const struct transport *transport = find(*dial->letter++);
        if (transport) {
            int64_t left = dial->deadline - io_now_ms();
            if (*dial->letter)
                left = left / 2 < FIRST_CHOICE_MS ? left / 2 : FIRST_CHOICE_MS;
            dial->result.transport = transport->name;
            transport->dial(&dial->contact, left, tried, dial);
            return;
        }
    }
    must_succeed(event_base_once(node.base, -1, EV_TIMEOUT, finish, dial, NULL));
}

void link_dial(const struct contact *contact, int64_t patience_ms, link_dialled *done, void *arg)
{
    struct dial *dial = must_calloc(1, sizeof *dial);
    *dial = (struct dial){
        .contact = *contact, .deadline = io_now_ms() + patience_ms, .done = done, .arg = arg};
    dial->letter = dial->contact.transports;
    dial->result.trouble = LINK_DENIED;
    error_set(&dial->result.error, "the daemon on %s offers no transport that this one has",
              contact->host);
    try_next(dial);
}

bool link_is_self(const struct contact *contact)
{
    return contact->site == (node.kind == DAEMON_SITE) && strcmp(contact->host, node.host) == 0 &&
           (contact->site || !contact->port || tcp_port_within(contact->port, contact->port));
}

/* The listening half of the PMIx transport. */
#include "daemon/net/pmix.h"

#include <stdio.h>
#include <string.h>

#include "daemon/core/connection.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/net/pmix/dvm_server.h"
#include "daemon/net/pmix/dvm_session.h"
#include "daemon/net/tls.h"
#include "proto/util/text.h"

static char own_id[MAP_ID_LENGTH + 1];

static void accepted(void *arg, struct bufferevent *stream)
{
    if (stream) {
        node.counters.links_accepted++;
        connection_serve(stream, &(struct peer){.uid = node.uid, .remote = true});
    } else {
        node.counters.handshakes_failed++;
        log_limited(LOG_WARNING, "a caller through PMIx failed the handshake");
    }
}

static void knocked(struct box *box, const uint8_t *knock, size_t size)
{
    struct key key;
    struct error error;
    if (keyfile_read(&key, &error) < 0) {
        log_limited(LOG_WARNING, "can't answer through PMIx: %s", error.text);
        return;
    }
    line_accept(box, knock, size, &key, accepted);
    explicit_bzero(&key, sizeof key);
}

static int open_door(struct error *error)
{
    static char door[BOX_KEY_SIZE];
    if (ticket_new_id(own_id, error) < 0)
        return -1;
    snprintf(door, sizeof door, PMIX_DOOR_FORMAT, own_id);
    servers_listen(door, knocked);
    return tls_prepare_soon();
}

int pmix_listen(const Wire__Reach *reach, struct contact *contact, struct error *error)
{
    struct key key;
    if (reach->auth == WIRE__AUTH__AUTH_MUNGE)
        return error_set(error, "the PMIx transport needs the key file; unset RANKENV_AUTH, or use "
                                "--transport tcp");
    if (keyfile_ensure(&key, error) < 0)
        return -1;
    keyfile_fingerprint(&key, contact->key);
    explicit_bzero(&key, sizeof key);
    if (!*own_id && open_door(error) < 0)
        return -1;
    const struct server *dvm = servers_add_dvms(reach->hint);
    text_copy(contact->hint, sizeof contact->hint, own_id);
    /* A name that is cut short matches no server, and only ranks will find their way. */
    if (dvm)
        text_copy(contact->hint + MAP_ID_LENGTH, sizeof contact->hint - MAP_ID_LENGTH,
                  dvm->place.dvm);
    return 0;
}

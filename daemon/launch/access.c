#include "daemon/launch/access.h"

#include <errno.h>
#include <string.h>

#include "daemon/net/credential.h"
#include "daemon/net/keyfile.h"
#include "daemon/net/link.h"
#include "proto/util/io.h"

enum {
    KEY_RETRY_MS = 200
};

int access_settle(Wire__Access *access, struct contact *offer, struct error *error)
{
    if (credential_offer(access->auth, offer, error) < 0)
        return -1;
    if (!offer->munge || !*offer->key)
        access->auth = offer->munge ? WIRE__AUTH__AUTH_MUNGE : WIRE__AUTH__AUTH_KEY;
    access->key_fingerprint = offer->munge ? "" : offer->key;
    return 0;
}

/* NFS may hide a new file for a while. */
static int await_key(const char *fingerprint, int64_t timeout_ms, struct error *error)
{
    struct key key;
    int64_t deadline = io_now_ms() + timeout_ms;
    while (keyfile_read_matching(fingerprint, &key, error) < 0) {
        if (errno != ENOENT || io_now_ms() >= deadline)
            return -1;
        io_sleep_ms(KEY_RETRY_MS);
    }
    explicit_bzero(&key, sizeof key);
    return 0;
}

int access_listen(const Wire__Access *access, int64_t timeout_ms, char contact[TICKET_TEXT_SIZE],
                  struct error *error)
{
    Wire__Reach reach = WIRE__REACH__INIT;
    reach.transport = WIRE__TRANSPORT__TRANSPORT_TCP;
    reach.auth = access->auth;
    reach.first_port = access->first_port;
    reach.last_port = access->last_port;
    struct contact own;
    if ((*access->key_fingerprint && await_key(access->key_fingerprint, timeout_ms, error) < 0) ||
        link_listen(&reach, &own, error) < 0)
        return -1;
    contact_format(&own, contact);
    return 0;
}

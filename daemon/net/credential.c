#include "daemon/net/credential.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "proto/util/io.h"

#ifdef HAVE_MUNGE
#include <munge.h>

/* Tells our credentials from those that the user gives to other programs. */
#define TAG "rankenv link 1"

struct payload {
    char tag[sizeof TAG];
    struct key key;
};

static int munge_failed(munge_ctx_t context, munge_err_t cause, struct error *error)
{
    const char *detail = context ? munge_ctx_strerror(context) : NULL;
    if (cause == EMUNGE_CRED_UNAUTHORIZED)
        return error_set(error, "the daemon and its maps belong to another user");
    return error_set(
        error, "MUNGE on %s: %s; %s", node.host, detail ? detail : munge_strerror(cause),
        node.kind == DAEMON_SITE ? "check munged" : "check munged, or set RANKENV_AUTH=key");
}

static int seal(const struct key *key, uid_t reader, char **credential, struct error *error)
{
    struct payload payload = {.tag = TAG, .key = *key};
    munge_ctx_t context = munge_ctx_create();
    munge_err_t cause =
        context ? munge_ctx_set(context, MUNGE_OPT_UID_RESTRICTION, reader) : EMUNGE_NO_MEMORY;
    if (cause == EMUNGE_SUCCESS)
        cause = munge_encode(credential, context, &payload, sizeof payload);
    int result = cause == EMUNGE_SUCCESS ? 0 : munge_failed(context, cause, error);
    OPENSSL_cleanse(&payload, sizeof payload);
    munge_ctx_destroy(context);
    return result;
}

static bool was_for_us_alone(munge_ctx_t context)
{
    uid_t reader = (uid_t)MUNGE_UID_ANY;
    int cipher = MUNGE_CIPHER_NONE;
    munge_ctx_get(context, MUNGE_OPT_UID_RESTRICTION, &reader);
    munge_ctx_get(context, MUNGE_OPT_CIPHER_TYPE, &cipher);
    return reader == node.uid && cipher != MUNGE_CIPHER_NONE;
}

static int unseal(const char *credential, struct key *key, uid_t *peer, struct error *error)
{
    struct payload *payload = NULL;
    int size = 0;
    int result = 0;
    munge_ctx_t context = munge_ctx_create();
    /* A replayed or expired credential still yields its payload, so only success counts. */
    munge_err_t cause =
        context ? munge_decode(credential, context, (void **)&payload, &size, peer, NULL)
                : EMUNGE_NO_MEMORY;
    if (cause != EMUNGE_SUCCESS)
        result = munge_failed(context, cause, error);
    else if (size != sizeof *payload || memcmp(payload->tag, TAG, sizeof TAG) != 0 ||
             !was_for_us_alone(context))
        result = error_set(error, "the MUNGE credential was not made for this daemon");
    else
        *key = payload->key;
    if (payload)
        OPENSSL_cleanse(payload, (size_t)size);
    free(payload);
    munge_ctx_destroy(context);
    return result;
}
#else
static int no_munge(struct error *error)
{
    return error_set(error, "rankenvd on %s was built without MUNGE; use a key file", node.host);
}

static int seal(const struct key *key, uid_t reader, char **credential, struct error *error)
{
    return no_munge(error);
}

static int unseal(const char *credential, struct key *key, uid_t *peer, struct error *error)
{
    return no_munge(error);
}
#endif

int credential_try_munge(struct error *error)
{
    char *credential = NULL;
    int result = seal(&(struct key){0}, node.uid, &credential, error);
    free(credential);
    return result;
}

int credential_offer(Wire__Auth auth, struct contact *contact, struct error *error)
{
    bool site = node.kind == DAEMON_SITE;
    contact->munge = site || (auth != WIRE__AUTH__AUTH_KEY && credential_try_munge(error) == 0);
    if (auth == WIRE__AUTH__AUTH_MUNGE || (site && !node.key_file))
        return contact->munge ? 0 : -1;

    /* Beside MUNGE, a key file that is there already serves the nodes that lack it. */
    struct key key;
    if ((contact->munge ? keyfile_read : keyfile_ensure)(&key, error) < 0)
        return contact->munge ? 0 : -1;
    keyfile_fingerprint(&key, contact->key);
    OPENSSL_cleanse(&key, sizeof key);
    return 0;
}

/* The service's uid comes from this node's own accounts, never from a ticket. */
static int expected_uid(const struct contact *contact, uid_t *uid, struct error *error)
{
    *uid = node.uid;
    if (!contact->site || node.kind == DAEMON_SITE)
        return 0;
    const struct passwd *service = getpwnam(SITE_USER);
    if (!service)
        return error_set(error,
                         "%s has no user " SITE_USER ", so it can't tell a site daemon "
                         "from an impostor; create the user, or set RANKENV_DAEMON=private",
                         node.host);
    *uid = service->pw_uid;
    return 0;
}

int credential_make(const struct contact *contact, struct key *key, char **credential,
                    struct error *error)
{
    uid_t reader;
    *credential = NULL;
    if (!contact->munge)
        error_set(error, "%s offers no way to authenticate", contact->host);
    else if (io_random(key, sizeof *key) < 0)
        error_set(error, "can't get random bytes: %m");
    else if (expected_uid(contact, &reader, error) == 0 &&
             seal(key, reader, credential, error) == 0)
        return 0;
    /* A key file proves only that both ends are one user. */
    if (*contact->key && contact->site == (node.kind == DAEMON_SITE))
        return keyfile_read_matching(contact->key, key, error);
    errno = EINVAL;
    return -1;
}

int credential_accept(const Wire__Hello *hello, struct key *key, uid_t *peer, struct error *error)
{
    if (*hello->munge_credential)
        return unseal(hello->munge_credential, key, peer, error);
    if (node.kind == DAEMON_SITE && !node.key_file)
        return error_set(error, "the site daemon on %s takes only MUNGE", node.host);
    *peer = node.uid;
    return keyfile_read_matching(hello->key_fingerprint, key, error);
}

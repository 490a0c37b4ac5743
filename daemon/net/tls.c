/* OpenSSL takes a pre-shared key in the form of a session to resume. The key reaches its callbacks
 * as the SSL's app data. */
#include "daemon/net/tls.h"

#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <string.h>

#include "daemon/core/node.h"
#include "proto/util/program.h"

enum {
    /* By then a publisher and its launcher's wrapper have had their answers. */
    PREPARE_AFTER_MS = 6
};

static const unsigned char identity[] = {'r', 'a', 'n', 'k', 'e', 'n', 'v'};
static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};

static SSL_CTX *context;

/* Returns 1 or 0, as OpenSSL's callbacks do. */
static int make_session(SSL *ssl, SSL_SESSION **session)
{
    const struct key *key = SSL_get_app_data(ssl);
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, aes_128_gcm_sha256);
    *session = NULL;
    if (!key || !cipher)
        return 0;
    SSL_SESSION *made = SSL_SESSION_new();
    if (!made)
        return 0;
    if (!SSL_SESSION_set1_master_key(made, key->bytes, KEY_SIZE) ||
        !SSL_SESSION_set_cipher(made, cipher) ||
        !SSL_SESSION_set_protocol_version(made, TLS1_3_VERSION)) {
        SSL_SESSION_free(made);
        return 0;
    }
    *session = made;
    return 1;
}

static int make_client_session(SSL *ssl, const EVP_MD *digest, const unsigned char **name,
                               size_t *size, SSL_SESSION **session)
{
    *name = identity;
    *size = sizeof identity;
    return make_session(ssl, session);
}

static int make_server_session(SSL *ssl, const unsigned char *name, size_t size,
                               SSL_SESSION **session)
{
    if (size != sizeof identity || memcmp(name, identity, size) != 0)
        return 0;
    return make_session(ssl, session);
}

void tls_prepare(void)
{
    if (context)
        return;
#if OPENSSL_VERSION_MAJOR >= 3
    /* Providers have made the tables of legacy algorithms needless. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ADD_ALL_CIPHERS | OPENSSL_INIT_NO_ADD_ALL_DIGESTS |
                            OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS,
                        NULL);
#endif
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_SSL_STRINGS | OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS, NULL);
    context = check_oom(SSL_CTX_new(TLS_method()));
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
    /* Some default groups take milliseconds for each link. Under FIPS this call fails, and the
     * defaults stay. */
    if (!SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384"))
        ERR_clear_error();
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_psk_use_session_callback(context, make_client_session);
    SSL_CTX_set_psk_find_session_callback(context, make_server_session);
}

static void on_prepare_timer(evutil_socket_t unused, short what, void *arg)
{
    tls_prepare();
}

int tls_prepare_soon(void)
{
    return event_base_once(node.base, -1, EV_TIMEOUT, on_prepare_timer, NULL,
                           &(struct timeval){.tv_usec = PREPARE_AFTER_MS * 1000L});
}

SSL *tls_create(bool accepting, struct key *key)
{
    tls_prepare();
    SSL *ssl = check_oom(SSL_new(context));
    SSL_set_app_data(ssl, key);
    /* No CA is loaded, so any certificate fails. */
    if (!accepting)
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    return ssl;
}

struct bufferevent *tls_start(int fd, bool accepting, struct key *key)
{
    SSL *ssl = tls_create(accepting, key);
    struct bufferevent *stream = check_oom(bufferevent_openssl_socket_new(
        node.base, fd, ssl, accepting ? BUFFEREVENT_SSL_ACCEPTING : BUFFEREVENT_SSL_CONNECTING,
        BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS));
    /* Frames say where they end, so a cut without close_notify hides nothing. */
    bufferevent_openssl_set_allow_dirty_shutdown(stream, 1);
    return stream;
}

bool tls_confirm(struct bufferevent *stream)
{
    SSL *ssl = bufferevent_openssl_get_ssl(stream);
    SSL_set_app_data(ssl, NULL);
    return SSL_session_reused(ssl) == 1;
}

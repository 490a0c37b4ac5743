#include "daemon/net/pmix/seal.h"

#include <limits.h>
#include <openssl/evp.h>

#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    TAG_SIZE = 16
};

/* No key seals twice, so one nonce does for all. */
static const uint8_t nonce[12];

static bool run_cipher(bool sealing, const struct key *key, const uint8_t *in, size_t size,
                       uint8_t *out, uint8_t *tag)
{
    EVP_CIPHER_CTX *cipher = check_oom(EVP_CIPHER_CTX_new());
    int length;
    bool good =
        size <= INT_MAX &&
        EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, nonce, sealing) &&
        EVP_CipherUpdate(cipher, out, &length, in, (int)size) &&
        (sealing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) > 0) &&
        EVP_CipherFinal_ex(cipher, out + size, &length) &&
        (!sealing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag) > 0);
    EVP_CIPHER_CTX_free(cipher);
    return good;
}

int seal_make(const void *plain, size_t size, struct key *key, struct buffer *sealed)
{
    if (io_random(key, sizeof *key) < 0)
        return -1;
    uint8_t *out = check_oom(buffer_extend(sealed, size + TAG_SIZE));
    return run_cipher(true, key, plain, size, out, out + size) ? 0 : -1;
}

int seal_open(const uint8_t *sealed, size_t size, const struct key *key, struct buffer *plain)
{
    if (size <= TAG_SIZE)
        return -1;
    size -= TAG_SIZE;
    size_t before = plain->size;
    if (run_cipher(false, key, sealed, size, check_oom(buffer_extend(plain, size)),
                   (uint8_t *)sealed + size))
        return 0;
    buffer_truncate(plain, before);
    return -1;
}

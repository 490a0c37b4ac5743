#include "daemon/net/keyfile.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/wire/key_path.h"

enum {
    KEY_DIGITS = 2 * KEY_SIZE
};

static const char *key_path(void)
{
    static char path[PATH_MAX];
    if (!node.key_file && !*path) {
        const struct passwd *account = getpwuid(node.uid);
        key_path_in(account ? account->pw_dir : NULL, path);
    }
    return node.key_file ? node.key_file : path;
}

static void to_hex(const uint8_t *bytes, size_t size, char *text)
{
    for (size_t i = 0; i < size; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

static bool from_hex(const char *text, struct key *key)
{
    for (size_t i = 0; i < KEY_SIZE; i++) {
        int high = OPENSSL_hexchar2int((unsigned char)text[2 * i]);
        int low = high < 0 ? -1 : OPENSSL_hexchar2int((unsigned char)text[2 * i + 1]);
        if (low < 0)
            return false;
        key->bytes[i] = (uint8_t)(high << 4 | low);
    }
    return !text[KEY_DIGITS + strspn(text + KEY_DIGITS, "\r\n")];
}

static int read_checked(int fd, struct key *key, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != node.uid)
        return error_set(error, "%s is not a file of your own; remove it", key_path());
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return error_set(error, "others can use %s; remove it for a new key, or chmod 600 it",
                         key_path());
    char text[KEY_DIGITS + 8] = {0};
    bool good = read(fd, text, sizeof text - 1) >= 0 && from_hex(text, key);
    OPENSSL_cleanse(text, sizeof text);
    return good ? 0
                : error_set(error, "%s doesn't hold %d hex digits; remove it for a new key",
                            key_path(), KEY_DIGITS);
}

int keyfile_read(struct key *key, struct error *error)
{
    int fd = open(key_path(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return error_set(error, "can't read %s (%m); without MUNGE, every node needs the same file",
                         key_path());
    int result = read_checked(fd, key, error);
    close(fd);
    errno = EINVAL;
    return result;
}

/* By link(), so that of two who create it at once both end up with the winner's key. */
static int create(struct error *error)
{
    struct key key;
    char text[KEY_DIGITS + 1];
    char *temporary = xasprintf("%s.XXXXXX", key_path());
    int fd = mkostemp(temporary, O_CLOEXEC);
    bool done = fd >= 0 && io_random(&key, sizeof key) == 0;
    if (done) {
        to_hex(key.bytes, KEY_SIZE, text);
        text[KEY_DIGITS] = '\n';
        done = io_write_all(fd, text, sizeof text) == 0 && fsync(fd) == 0 &&
               (link(temporary, key_path()) == 0 || errno == EEXIST);
    }
    if (!done)
        error_set(error, "can't create %s: %m", key_path());
    if (fd >= 0) {
        close(fd);
        unlink(temporary);
    }
    free(temporary);
    OPENSSL_cleanse(&key, sizeof key);
    OPENSSL_cleanse(text, sizeof text);
    return done ? 0 : -1;
}

int keyfile_ensure(struct key *key, struct error *error)
{
    if (keyfile_read(key, error) == 0)
        return 0;
    return errno == ENOENT && create(error) == 0 ? keyfile_read(key, error) : -1;
}

int keyfile_read_matching(const char *expected, struct key *key, struct error *error)
{
    char found[KEY_FINGERPRINT_LENGTH + 1];
    if (keyfile_read(key, error) < 0)
        return -1;
    keyfile_fingerprint(key, found);
    if (strcmp(found, expected) == 0)
        return 0;
    errno = EINVAL;
    return error_set(error,
                     "the key file on %s is not the other daemon's; if the map is yours, copy %s "
                     "from the head node",
                     node.host, key_path());
}

void keyfile_fingerprint(const struct key *key, char text[KEY_FINGERPRINT_LENGTH + 1])
{
    uint8_t digest[EVP_MAX_MD_SIZE] = {0};
    EVP_Digest(key->bytes, KEY_SIZE, digest, NULL, EVP_sha256(), NULL);
    to_hex(digest, KEY_FINGERPRINT_LENGTH / 2, text);
}

/* The file holds the key as hex digits. It is read anew for each use, so that a new key or a chmod
 * counts at once. Fingerprints are computed on the loop, because OpenSSL frees its tables at exit
 * while a worker may still run. */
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
#include "daemon/core/quota.h"
#include "daemon/core/worker.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

enum {
    KEY_DIGITS = 2 * KEY_SIZE,
    /* Room for the end of the line, and to notice that there is more. */
    MAX_TRAILING_BYTES = 7,
    PASSWD_BUFFER_SIZE = 16 * 1024,
    /* A daemon with no map keeps no rank waiting, so it can give a slow disk longer. */
    FIRST_MAP_TIMEOUT_MS = 10000,
};

/* One reading of the file. */
struct key_access {
    char site_path[PATH_MAX]; /* empty for the user's own file */
    bool create;

    const char *path;
    int result;
    struct key key;
    struct error error;
};

static char own_path[PATH_MAX];

static void find_own_path(void)
{
    char buffer[PASSWD_BUFFER_SIZE];
    struct passwd entry;
    struct passwd *found = NULL;
    getpwuid_r(node.uid, &entry, buffer, sizeof buffer, &found);
    local_key_path(found ? found->pw_dir : NULL, own_path);
}

static void format_hex(const uint8_t *bytes, size_t size, char *text)
{
    for (size_t i = 0; i < size; i++)
        snprintf(text + 2 * i, sizeof "00", "%02x", bytes[i]);
}

/* `text` must have room for all the digits, even if it ends sooner. */
static bool parse_key(const char *text, struct key *key)
{
    for (size_t i = 0; i < KEY_SIZE; i++) {
        int high = OPENSSL_hexchar2int((unsigned char)text[2 * i]);
        int low = OPENSSL_hexchar2int((unsigned char)text[2 * i + 1]);
        if (high < 0 || low < 0)
            return false;
        key->bytes[i] = (uint8_t)(high << 4 | low);
    }
    const char *rest = text + KEY_DIGITS;
    return rest[strspn(rest, "\r\n")] == '\0';
}

static int read_open_file(int fd, const char *path, struct key *key, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != node.uid) {
        error_set(error, "%s is not a file of your own", path);
        return error_set_hint(error, "remove it");
    }
    if (status.st_mode & (S_IRWXG | S_IRWXO)) {
        error_set(error, "others can use %s", path);
        return error_set_hint(error, "remove it for a new key, or chmod 600 it");
    }
    char text[KEY_DIGITS + MAX_TRAILING_BYTES + 1] = {0};
    bool is_key = read(fd, text, sizeof text - 1) >= 0 && parse_key(text, key);
    OPENSSL_cleanse(text, sizeof text);
    if (!is_key) {
        error_set(error, "%s doesn't hold %d hex digits", path, KEY_DIGITS);
        return error_set_hint(error, "remove it for a new key");
    }
    return 0;
}

static int read_file(const char *path, struct key *key, struct error *error)
{
    /* Without O_NONBLOCK, a FIFO in the file's place would block the open. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        error_set(error, "can't read %s (%m)", path);
        if (errno == ENOENT)
            error_set_code(error, ERROR_NOT_YET);
        return error_set_hint(error, "without MUNGE, every node needs the same file");
    }
    int result = read_open_file(fd, path, key, error);
    close(fd);
    return result;
}

/* Returns 0, or -1 with errno set. */
static int write_new_key(int fd)
{
    struct key key;
    char text[KEY_DIGITS + 1];
    if (io_random(&key, sizeof key) < 0)
        return -1;
    format_hex(key.bytes, KEY_SIZE, text);
    text[KEY_DIGITS] = '\n';
    int result = io_write_all(fd, text, sizeof text);
    OPENSSL_cleanse(&key, sizeof key);
    OPENSSL_cleanse(text, sizeof text);
    return result < 0 ? -1 : fsync(fd);
}

/* The file gets its name by link(), so that two who create it at once both get the winner's key. */
static int create_file(const char *path, struct error *error)
{
    char *temporary = xasprintf("%s.XXXXXX", path);
    int result = -1;
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        goto out;
    if (write_new_key(fd) < 0)
        goto out;
    if (link(temporary, path) < 0 && errno != EEXIST)
        goto out;
    result = 0;
out:
    if (result < 0)
        error_set(error, "can't create %s: %m", path);
    if (fd >= 0) {
        close(fd);
        unlink(temporary);
    }
    free(temporary);
    return result;
}

/* This is all that may block. */
static void run_access(void *arg)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct key_access *access = arg;
    access->path = access->site_path;
    if (!*access->site_path) {
        pthread_once(&once, find_own_path);
        access->path = own_path;
    }
    access->result = read_file(access->path, &access->key, &access->error);
    bool is_missing = access->result < 0 && access->error.code == ERROR_NOT_YET;
    if (is_missing && access->create && create_file(access->path, &access->error) == 0)
        access->result = read_file(access->path, &access->key, &access->error);
}

static struct worker_query query = WORKER_QUERY_INIT(run_access, struct key_access);

static void init_access(struct key_access *access)
{
    *access = (struct key_access){0};
    if (node.key_file)
        text_copy(access->site_path, sizeof access->site_path, node.key_file);
}

/* `access` is NULL if the worker hasn't answered. `expected` is a fingerprint, or NULL for any. */
static int take_key(const struct key_access *access, const char *expected, struct key *key,
                    struct error *error)
{
    if (!access) {
        error_set(error, "the key file can't be reached in time on %s", node.host);
        error_set_hint(error, "check its file system and the name service, and try again");
        return error_set_code(error, ERROR_NOT_YET);
    }
    if (access->result < 0) {
        *error = access->error;
        return -1;
    }
    if (expected) {
        char found[KEY_FINGERPRINT_LENGTH + 1];
        keyfile_fingerprint(&access->key, found);
        if (strcmp(found, expected) != 0) {
            error_set(error, "the key file on %s is not the other daemon's", node.host);
            return error_set_hint(error, "if the map is yours, copy %s from the head node",
                                  access->path);
        }
    }
    *key = access->key;
    return 0;
}

void keyfile_prefetch(void)
{
    struct key_access question;
    init_access(&question);
    worker_query_start(&query, &question);
}

int keyfile_get_matching(const char *expected, struct key *key, struct error *error)
{
    struct key_access question;
    init_access(&question);
    const struct key_access *answer = worker_query_latest(&query, &question);
    /* After a reload that names another file, the old key must not serve. */
    if (answer && strcmp(answer->site_path, question.site_path) != 0)
        answer = worker_query_fresh(&query, &question, WORKER_QUERY_TIMEOUT_MS);
    return take_key(answer, expected, key, error);
}

int keyfile_get(struct key *key, struct error *error)
{
    return keyfile_get_matching(NULL, key, error);
}

int keyfile_ensure(struct key *key, struct error *error)
{
    if (keyfile_get(key, error) == 0)
        return 0;
    if (error->code != ERROR_NOT_YET)
        return -1;
    struct key_access question;
    init_access(&question);
    question.create = true;
    int64_t timeout_ms = FIRST_MAP_TIMEOUT_MS;
    if (quota_total(RESOURCE_MAPS) > 0)
        timeout_ms = WORKER_QUERY_TIMEOUT_MS;
    return take_key(worker_query_fresh(&query, &question, timeout_ms), NULL, key, error);
}

int keyfile_read(struct key *key, struct error *error)
{
    struct key_access access;
    init_access(&access);
    run_access(&access);
    int result = take_key(&access, NULL, key, error);
    OPENSSL_cleanse(&access.key, sizeof access.key);
    return result;
}

void keyfile_fingerprint(const struct key *key, char text[KEY_FINGERPRINT_LENGTH + 1])
{
    uint8_t digest[EVP_MAX_MD_SIZE] = {0};
    EVP_Digest(key->bytes, KEY_SIZE, digest, NULL, EVP_sha256(), NULL);
    format_hex(digest, KEY_FINGERPRINT_LENGTH / 2, text);
}

/* The kernel translates a peer's uid into the asker's user namespace, so each end can compare it
 * with its own even where the container calls the user root. */
#include "client/rpc/broker.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "proto/util/io.h"

enum {
    MAX_MESSAGE_BYTES = 64 * 1024 * 1024
};

struct local_address broker_address(const char *name)
{
    struct local_address local = {.address.sun_family = AF_UNIX};
    int length = snprintf(local.address.sun_path + 1, sizeof local.address.sun_path - 1,
                          "rankenv-broker/%.64s", name);
    local.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return local;
}

bool broker_peer_is_own(int fd)
{
    struct ucred peer;
    return local_peer(fd, &peer) == 0 && peer.uid == geteuid();
}

int broker_write_words(int fd, const struct argv *words)
{
    struct buffer bytes = {0};
    for (size_t i = 0; i < words->count; i++)
        buffer_append(&bytes, words->words[i], strlen(words->words[i]) + 1);
    int result = words->failed || bytes.failed ? -1 : io_write_all(fd, bytes.data, bytes.size);
    buffer_release(&bytes);
    return result < 0 ? -1 : shutdown(fd, SHUT_WR);
}

int broker_read_words(int fd, struct argv *words)
{
    struct buffer bytes = {.cap = MAX_MESSAGE_BYTES};
    int result = io_read_all(fd, &bytes);
    for (size_t at = 0; result == 0 && at < bytes.size; at += strlen(bytes.data + at) + 1)
        argv_add(words, bytes.data + at);
    buffer_release(&bytes);
    return words->failed ? -1 : result;
}

/* Returns the status, or -1. */
static int exchange(int fd, const struct argv *request, struct broker_message *reply)
{
    unsigned char status;
    if (broker_write_words(fd, request) < 0)
        return -1;
    if (TEMP_FAILURE_RETRY(io_receive_with_descriptor(fd, &status, 1, 0, &reply->fd)) != 1)
        return -1;
    return broker_read_words(fd, &reply->words) < 0 ? -1 : status;
}

int broker_ask(const char *name, const struct argv *request, struct broker_message *reply,
               struct error *error)
{
    struct local_address local = broker_address(name);
    int status = -1;
    reply->fd = -1;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_set(error, "can't make a socket: %m");
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&local.address, local.size)) == 0 &&
        broker_peer_is_own(fd))
        status = exchange(fd, request, reply);
    close(fd);
    if (status < 0) {
        error_set(error, "the map can't be reached from this container");
        return error_set_hint(error, "let it share the node's network and run as you, or start "
                                     "it after RANKENV_TICKET=");
    }
    if (status != BROKER_DONE)
        error_set(error, "%s", reply->words.count ? reply->words.words[0] : "");
    return status;
}

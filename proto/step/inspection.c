/* Anyone may bind or connect to an abstract name, so both ends ask the kernel who the other is. */
#include "proto/step/inspection.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/text.h"
#include "proto/wire/local.h"

#define NAME_FORMAT "rankenv-launch/%u/"

enum {
    TIMEOUT_MS = 3000 /* the CLI may be stopped, as by Ctrl-Z */
};

static struct local_address address_of(const char *job)
{
    struct local_address name = {.address.sun_family = AF_UNIX};
    size_t length = step_launch_name_length(job);
    int size = snprintf(name.address.sun_path + 1, sizeof name.address.sun_path - 1,
                        NAME_FORMAT "%.*s", geteuid(), (int)(length < 64 ? length : 64), job);
    name.size = offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)size;
    return name;
}

/* Closes the socket and returns -1, unless its peer is this user's. */
static int keep_if_own(int fd)
{
    struct ucred peer;
    if (fd < 0 || (local_peer(fd, &peer) == 0 && peer.uid == geteuid()))
        return fd;
    close(fd);
    return -1;
}

int inspection_listen(const char *launch)
{
    struct local_address name = address_of(launch);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    if (bind(fd, (struct sockaddr *)&name.address, name.size) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    close(fd);
    return -1;
}

int inspection_accept(int listener)
{
    return keep_if_own(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

int inspection_connect(const char *job)
{
    struct local_address name = address_of(job);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    if (connect(fd, (struct sockaddr *)&name.address, name.size) == 0)
        return keep_if_own(fd);
    close(fd);
    return -1;
}

static bool is_listed(const struct argv *names, const char *name)
{
    return names->count && text_is_one_of(name, (const char *const *)names->words);
}

void inspection_list_launches(struct argv *names)
{
    char prefix[48];
    snprintf(prefix, sizeof prefix, "@" NAME_FORMAT, geteuid());
    FILE *sockets = fopen("/proc/net/unix", "re");
    if (!sockets)
        return;
    /* Each connection shows the listener's name too. */
    char line[512];
    while (fgets(line, sizeof line, sockets)) {
        line[strcspn(line, "\n")] = '\0';
        const char *start = strchr(line, '@');
        const char *name = start ? text_after(start, prefix) : NULL;
        if (name && !is_listed(names, name))
            argv_add(names, name);
    }
    fclose(sockets);
}

static bool await_socket(const struct channel *channel, short events)
{
    return poll(&(struct pollfd){.fd = channel->fd, .events = events}, 1, TIMEOUT_MS) > 0;
}

void inspection_send(struct channel *channel, const Step__Message *message)
{
    struct packet *packet = packet_pack(message);
    if (packet && channel_queue(channel, packet) == 0)
        while (channel_flush(channel) && await_socket(channel, POLLOUT))
            continue;
    packet_release(packet);
}

const Step__Answer *inspection_list_jobs(struct channel *channel, struct arena *arena)
{
    /* The answer to an earlier request may come after we have given up on it. */
    static uint32_t last_id;
    Step__Routed request = STEP__ROUTED__INIT;
    request.id = ++last_id;
    request.body_case = STEP__ROUTED__BODY_LIST_JOBS;
    request.list_jobs = true;
    inspection_send(channel, STEP_MESSAGE(ROUTED, routed, &request));
    for (;;) {
        struct channel_message received;
        struct error ignored;
        int found = channel_next(channel, arena, &received, &ignored);
        if (found < 0 || (!found && (!await_socket(channel, POLLIN) || channel_read(channel) < 0)))
            return NULL;
        if (!found || received.message->body_case != STEP__MESSAGE__BODY_ROUTED)
            continue;
        const Step__Routed *reply = received.message->routed;
        if (reply->id == request.id && reply->body_case == STEP__ROUTED__BODY_ANSWER)
            return reply->answer;
    }
}

/* A claim is an abstract Unix socket. Only one process can bind its name, and the name is free
 * again when that process ends, however it does. */
#include "daemon/step/ranks/claims.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/wire/local.h"

/* Anyone may bind any abstract name, and another user's socket must not stop a launch. */
static bool is_held_by_this_user(const struct local_address *name)
{
    struct ucred holder;
    bool is_ours = false;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return false;
    /* A holder that doesn't listen yet, or whose queue is full, can't be asked who it is. */
    if (connect(fd, (const struct sockaddr *)&name->address, name->size) < 0)
        is_ours = true;
    else if (local_peer(fd, &holder) == 0)
        is_ours = holder.uid == geteuid();
    close(fd);
    return is_ours;
}

/* Adds the claim's socket to `fds`. */
static bool take(struct buffer *fds, const char *scope, const char *kind, uint32_t number)
{
    struct local_address name = {.address.sun_family = AF_UNIX};
    int length = snprintf(name.address.sun_path + 1, sizeof name.address.sun_path - 1,
                          "rankenv-claim/%u/%.32s/%s/%u", geteuid(), scope, kind, number);
    name.size = offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length;

    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return true;
    if (bind(fd, (const struct sockaddr *)&name.address, name.size) < 0) {
        bool is_held = errno == EADDRINUSE && is_held_by_this_user(&name);
        close(fd);
        return !is_held;
    }
    /* Nothing is ever accepted, but others must be able to connect, to learn our uid. */
    listen(fd, SOMAXCONN);
    check_oom_status(buffer_append(fds, &fd, sizeof fd));
    return true;
}

static void close_all(struct buffer *claims)
{
    const int *fds = (const void *)claims->data;
    for (size_t i = 0; i < claims->size / sizeof *fds; i++)
        close(fds[i]);
    buffer_release(claims);
}

bool claims_take(struct job *job, const char *kind, uint32_t number)
{
    return take(&job->claim_fds, job->spec->slurm_job, kind, number);
}

void claims_release(struct job *job)
{
    close_all(&job->claim_fds);
}

/* Containers that share the machine's network are separate nodes if their host names differ. */
bool claims_take_node(struct job *job)
{
    char host[HOST_SIZE];
    local_host(host);
    return take(&job->node_claim_fds, job->spec->name, "node", (uint32_t)table_hash(host));
}

void claims_release_node(struct job *job)
{
    close_all(&job->node_claim_fds);
}

#include "proto/step/control_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/util/install.h"

union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

static int spawn(const char *path, char *const *envp, int control_socket, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawn_file_actions_adddup2(&files, control_socket, CONTROL_SOCKET_FD);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int cause = posix_spawn(pid, path, &files, &attributes, (char *[]){(char *)path, NULL}, envp);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

int control_socket_start_step(char *const *envp, pid_t *pid, struct error *error)
{
    char path[PATH_MAX];
    if (install_path(INSTALL_HELPERS "/rankenv-step", path, error) < 0)
        return -1;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(error, "can't start %s: %s", path, strerror(errno));
    int cause = spawn(path, envp, ends[1], pid);
    close(ends[1]);
    if (!cause)
        return ends[0];
    close(ends[0]);
    return error_set(error, "can't start %s: %s", path, strerror(cause));
}

int control_socket_send(int control_socket, enum control_socket_kind kind, int stream,
                        const char *contact)
{
    char letter = (char)kind;
    struct iovec parts[] = {{&letter, 1}, {(char *)contact, contact ? strlen(contact) : 0}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    union rights rights = {0};
    if (stream >= 0) {
        message.msg_control = &rights;
        message.msg_controllen = sizeof rights;
        rights.header.cmsg_len = CMSG_LEN(sizeof stream);
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), &stream, sizeof stream);
    }
    /* The other end always reads, so a full socket soon has room. */
    while (sendmsg(control_socket, &message, MSG_NOSIGNAL) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return -1;
        poll(&(struct pollfd){.fd = control_socket, .events = POLLOUT}, 1, -1);
    }
    return 0;
}

int control_socket_receive(int control_socket, struct control_socket_note *note)
{
    unsigned char letter;
    union rights rights;
    struct iovec parts[] = {{&letter, 1}, {note->contact, sizeof note->contact - 1}};
    struct msghdr message = {
        .msg_iov = parts, .msg_iovlen = 2, .msg_control = &rights, .msg_controllen = sizeof rights};
    ssize_t got = recvmsg(control_socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    note->kind = letter;
    note->contact[got - 1] = '\0';
    note->stream = -1;
    if (CMSG_FIRSTHDR(&message))
        memcpy(&note->stream, CMSG_DATA(&rights.header), sizeof note->stream);
    return 1;
}

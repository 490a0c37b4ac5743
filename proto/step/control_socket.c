/* It is a SOCK_SEQPACKET pair. A packet is one byte for the kind and then the contact, and a stream
 * goes with it as SCM_RIGHTS. */
#include "proto/step/control_socket.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/util/install.h"
#include "proto/util/subprocess.h"

union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

int control_socket_start_step(char *const *envp, pid_t *pid, struct error *error)
{
    char path[PATH_MAX];
    if (install_path(INSTALL_HELPERS "/rankenv-step", path, error) < 0)
        return -1;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(error, "can't start %s: %s", path, strerror(errno));

    struct subprocess step = {
        .path = path, .argv = (char *[]){path, NULL}, .envp = envp, .new_session = true};
    subprocess_redirect(&step, CONTROL_SOCKET_FD, ends[1]);
    subprocess_redirect(&step, STDIN_FILENO, SUBPROCESS_DEV_NULL);
    subprocess_redirect(&step, STDOUT_FILENO, SUBPROCESS_DEV_NULL);
    pid_t started = subprocess_start(&step, error);
    int cause = errno;
    close(ends[1]);
    if (started < 0) {
        close(ends[0]);
        return error_set(error, "can't start %s: %s", path, strerror(cause));
    }
    *pid = started;
    return ends[0];
}

int control_socket_send(int control_socket, enum control_socket_kind kind, int stream,
                        const char *contact)
{
    char kind_byte = (char)kind;
    struct iovec parts[] = {{&kind_byte, 1}, {(char *)contact, contact ? strlen(contact) : 0}};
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
    unsigned char kind_byte;
    union rights rights;
    struct iovec parts[] = {{&kind_byte, 1}, {note->contact, sizeof note->contact - 1}};
    struct msghdr message = {
        .msg_iov = parts, .msg_iovlen = 2, .msg_control = &rights, .msg_controllen = sizeof rights};
    ssize_t got = recvmsg(control_socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (got <= 0)
        return -1;
    note->kind = kind_byte;
    note->contact[got - 1] = '\0';
    note->stream = -1;
    if (CMSG_FIRSTHDR(&message))
        memcpy(&note->stream, CMSG_DATA(&rights.header), sizeof note->stream);
    return 1;
}

/* It is a SOCK_SEQPACKET pair. A packet is one byte for the kind and then the contact, and a stream
 * goes with it as SCM_RIGHTS. */
#include "proto/step/control_socket.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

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
    char packet[1 + TICKET_TEXT_SIZE] = {(char)kind};
    text_copy(packet + 1, sizeof packet - 1, contact ? contact : "");
    /* The other end always reads, so a full socket soon has room. */
    while (io_send_with_descriptor(control_socket, packet, 1 + strlen(packet + 1), stream) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return -1;
        poll(&(struct pollfd){.fd = control_socket, .events = POLLOUT}, 1, -1);
    }
    return 0;
}

int control_socket_receive(int control_socket, struct control_socket_note *note)
{
    unsigned char packet[sizeof note->contact];
    ssize_t got = io_receive_with_descriptor(control_socket, packet, sizeof packet, MSG_DONTWAIT,
                                             &note->stream);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (got <= 0)
        return -1;
    note->kind = packet[0];
    memcpy(note->contact, packet + 1, (size_t)got - 1);
    note->contact[got - 1] = '\0';
    return 1;
}

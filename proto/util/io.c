/* Thin loops around system calls. Files are read to their end and never sized first, so pipes and
 * the files of /proc work too. */
#include "proto/util/io.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int io_write_all(int fd, const void *data, size_t size)
{
    const char *next = data;
    while (size > 0) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, next, size));
        if (count < 0)
            return -1;
        next += count;
        size -= (size_t)count;
    }
    return 0;
}

int io_read_all(int fd, struct buffer *into)
{
    char block[16384];
    for (;;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, block, sizeof block));
        if (count <= 0)
            return (int)count;
        if (buffer_append(into, block, (size_t)count) < 0)
            return -1;
    }
}

int io_read_file(const char *path, struct buffer *into)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    int result = io_read_all(fd, into);
    int saved = errno;
    close(fd);
    errno = saved;
    return result;
}

int io_random(void *data, size_t size)
{
    return TEMP_FAILURE_RETRY(getrandom(data, size, 0)) == (ssize_t)size ? 0 : -1;
}

union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
};

void io_make_parents(char *path, mode_t mode)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, mode);
        *slash = '/';
    }
}

ssize_t io_send_with_descriptor(int socket, const void *data, size_t size, int descriptor)
{
    union rights rights = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, size}, .msg_iovlen = 1};
    if (descriptor >= 0) {
        message.msg_control = &rights;
        message.msg_controllen = sizeof rights;
        rights.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), &descriptor, sizeof descriptor);
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL);
}

ssize_t io_receive_with_descriptor(int socket, void *data, size_t size, int flags, int *descriptor)
{
    union rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){data, size},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    *descriptor = -1;
    ssize_t got = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
    if (got > 0 && CMSG_FIRSTHDR(&message))
        memcpy(descriptor, CMSG_DATA(&rights.header), sizeof *descriptor);
    return got;
}

int64_t io_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void io_sleep_ms(int64_t duration)
{
    struct timespec left = {.tv_sec = duration / 1000, .tv_nsec = duration % 1000 * 1000000};
    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        ;
}

int64_t io_jitter_ms(int64_t duration)
{
    uint32_t random_bits = 0;
    io_random(&random_bits, sizeof random_bits);
    return duration - random_bits % (duration / 2 + 1);
}

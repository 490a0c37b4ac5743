#include "daemon/attach/parent.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"

static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
static int output;

void parent_open(void)
{
    output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(null, STDOUT_FILENO);
    close(null);
}

static bool read_exactly(uint8_t *into, size_t size)
{
    for (ssize_t count; size > 0; into += count, size -= (size_t)count)
        if ((count = TEMP_FAILURE_RETRY(read(STDIN_FILENO, into, size))) <= 0)
            return false;
    return true;
}

const Wire__Post *parent_receive(struct arena *arena)
{
    struct error error;
    uint8_t header[FRAME_HEADER_SIZE];
    size_t size;
    if (!read_exactly(header, sizeof header) ||
        frame_read_header(header, sizeof header, FRAME_MAX_BYTES, &size, &error) <= 0)
        return NULL;
    uint8_t *body = check_oom(arena_alloc(arena, size + 1));
    return read_exactly(body, size)
               ? frame_unpack(&wire__post__descriptor, body, size, arena, &error)
               : NULL;
}

void parent_tell(Wire__Post__Kind kind, const char *key, const void *value, size_t size)
{
    struct buffer frame = {0};
    /* A value too large for a frame is none of ours. */
    if (post_pack(kind, key, value, size, &frame) < 0)
        check_oom_status(post_pack(kind, key, NULL, 0, &frame));
    pthread_mutex_lock(&writing);
    io_write_all(output, frame.data, frame.size);
    pthread_mutex_unlock(&writing);
    buffer_release(&frame);
}

void parent_fail(const char *format, ...)
{
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);
    parent_tell(WIRE__POST__KIND__FAILED, "", error.text, strlen(error.text));
    _exit(EXIT_OWN_FAILURE);
}

#include "daemon/step/input.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/step/watch.h"
#include "proto/base/program.h"

struct input {
    struct tree *tree;
    int fd; /* -1 once it is closed */
    struct watch *watch;
    struct buffer waiting;
    bool at_end;
};

static void close_pipe(struct input *input)
{
    watch_destroy(input->watch);
    if (input->fd >= 0)
        close(input->fd);
    buffer_release(&input->waiting);
    *input = (struct input){.fd = -1};
}

static void feed(void *arg, int events)
{
    struct input *input = arg;
    ssize_t written =
        input->waiting.size ? write(input->fd, input->waiting.data, input->waiting.size) : 0;
    if (written > 0) {
        buffer_consume(&input->waiting, (size_t)written);
        tree_send_up(input->tree, STEP_MESSAGE(INPUT_TAKEN, input_taken, (uint32_t)written));
    }
    if ((written < 0 && errno != EAGAIN) || (input->at_end && !input->waiting.size))
        close_pipe(input);
    else
        watch_for(input->watch, input->waiting.size ? UV_WRITABLE : 0);
}

struct input *input_create(struct tree *tree, int fd)
{
    struct input *input = must_calloc(1, sizeof *input);
    *input = (struct input){.tree = tree, .fd = fd, .watch = watch_create(fd, feed, input)};
    return input;
}

void input_destroy(struct input *input)
{
    if (input)
        close_pipe(input);
    free(input);
}

void input_add(struct input *input, ProtobufCBinaryData data)
{
    if (!input || input->fd < 0)
        return;
    input->at_end |= data.len == 0;
    must_succeed(buffer_append(&input->waiting, data.data, data.len));
    feed(input, UV_WRITABLE);
}

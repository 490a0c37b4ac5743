#include "daemon/step/stdio/rank_stdio.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/terminal.h"
#include "proto/util/program.h"

struct input {
    const struct rank *rank;
    bool is_terminal;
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
        tree_send_up(input->rank->job->tree,
                     STEP_MESSAGE(INPUT_TAKEN, input_taken, (uint32_t)written));
    }
    bool is_over = (written < 0 && errno != EAGAIN) || (input->at_end && !input->waiting.size);
    /* To close a terminal would hang up on the rank, so that stays open to the end. */
    if (is_over && input->is_terminal)
        buffer_truncate(&input->waiting, 0);
    if (is_over && !input->is_terminal)
        close_pipe(input);
    else
        watch_for(input->watch, input->waiting.size ? UV_WRITABLE : 0);
}

struct input *input_create(const struct rank *rank, int fd, bool is_terminal)
{
    struct input *input = xcalloc(1, sizeof *input);
    *input = (struct input){
        .rank = rank, .is_terminal = is_terminal, .fd = fd, .watch = watch_create(fd, feed, input)};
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
    check_oom_status(buffer_append(&input->waiting, data.data, data.len));
    if (input->is_terminal && input->at_end) {
        /* The first only ends a line that has no newline. */
        uint8_t end = terminal_end_of_input(input->fd);
        check_oom_status(buffer_append(&input->waiting, (uint8_t[]){end, end}, 2));
    }
    if (input->is_terminal && terminal_would_stop(input->fd, input->rank->pid, data))
        tree_send_up(input->rank->job->tree, STEP_MESSAGE(SUSPEND, suspend, true));
    feed(input, UV_WRITABLE);
}

void input_resize(struct input *input, const Step__Size *size)
{
    if (input && input->is_terminal)
        terminal_resize(input->fd, size);
}

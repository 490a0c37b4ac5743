/* A rank may get a pseudo-terminal for either of two reasons. An interactive rank 0 has one for all
 * three streams. Any rank may have a raw one as its output, so that its stdio flushes each line. */
#include "daemon/step/stdio/rank_stdio.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/stdio/output_relay.h"
#include "proto/step/output_pattern.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

/* The state of rank 0's input. */
struct rank_stdio {
    struct job *job;
    int input_fd; /* our end; -1 if there is none, or once it is closed */
    struct loop_watch *watch;
    bool is_terminal;
    struct buffer unwritten;
    bool at_end;
};

static void set_terminal_size(int master, const Step__Size *size)
{
    struct winsize window = {.ws_row = (uint16_t)size->rows, .ws_col = (uint16_t)size->columns};
    ioctl(master, TIOCSWINSZ, &window);
}

/* ends[0] becomes ours and ends[1] the rank's. Unless it is interactive, the terminal passes bytes
 * unchanged. `size` may be NULL. Returns 0, or -1 with errno set. */
static int open_terminal(int ends[2], bool is_interactive, const Step__Size *size)
{
    char name[64];
    struct termios modes;
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[0] < 0)
        return -1;
    if (unlockpt(ends[0]) < 0)
        goto fail;
    if (ptsname_r(ends[0], name, sizeof name) != 0)
        goto fail;
    if (tcgetattr(ends[0], &modes) < 0)
        goto fail;
    ends[1] = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[1] < 0)
        goto fail;
    if (is_interactive)
        modes.c_iflag |= IUTF8;
    else
        cfmakeraw(&modes);
    tcsetattr(ends[1], TCSANOW, &modes);
    if (size)
        set_terminal_size(ends[0], size);
    return 0;
fail:
    close(ends[0]);
    return -1;
}

/* `field` names a line of /proc/PID/status that has a set of signals. */
static bool status_lists_sigtstp(const char *status, const char *field)
{
    const char *line = strstr(status, field);
    if (!line)
        return false;
    unsigned long long signals = strtoull(line + strlen(field), NULL, 16);
    return signals & (1ULL << (SIGTSTP - 1));
}

/* Whether these keys include Ctrl-Z, and that would have stopped the rank itself. The kernel
 * doesn't stop the leader of a session, so the whole launch must stop instead. */
static bool keys_would_stop_rank(int master, pid_t rank, ProtobufCBinaryData keys)
{
    struct termios modes;
    if (!keys.len || tcgetattr(master, &modes) < 0)
        return false;
    if (!(modes.c_lflag & ISIG) || !memchr(keys.data, modes.c_cc[VSUSP], keys.len))
        return false;
    if (tcgetpgrp(master) != rank)
        return false;

    char path[32];
    struct buffer status = {0};
    snprintf(path, sizeof path, "/proc/%d/status", (int)rank);
    io_read_file(path, &status);
    bool handles_it = status_lists_sigtstp(buffer_text(&status), "SigIgn:") ||
                      status_lists_sigtstp(buffer_text(&status), "SigCgt:");
    buffer_release(&status);
    return !handles_it;
}

static void close_input(struct rank_stdio *stdio)
{
    loop_watch_destroy(stdio->watch);
    if (stdio->input_fd >= 0)
        close(stdio->input_fd);
    buffer_release(&stdio->unwritten);
    *stdio = (struct rank_stdio){.job = stdio->job, .input_fd = -1};
}

static void flush_input(void *arg, int events)
{
    struct rank_stdio *stdio = arg;
    struct buffer *unwritten = &stdio->unwritten;
    ssize_t written = 0;
    if (unwritten->size)
        written = write(stdio->input_fd, unwritten->data, unwritten->size);
    bool is_broken = written < 0 && errno != EAGAIN;
    if (written > 0) {
        buffer_consume(unwritten, (size_t)written);
        overlay_send_up(stdio->job->overlay,
                        STEP_MESSAGE(INPUT_TAKEN, input_taken, (uint32_t)written));
    }
    if (is_broken || (stdio->at_end && !unwritten->size)) {
        /* To close a terminal would hang up on the rank, so that stays open until the job ends. */
        if (!stdio->is_terminal) {
            close_input(stdio);
            return;
        }
        buffer_truncate(unwritten, 0);
    }
    loop_watch_set(stdio->watch, unwritten->size ? UV_WRITABLE : 0);
}

/* The end-of-file key is typed twice, since the first only ends a line that has no newline. */
static void type_end_of_input(struct rank_stdio *stdio)
{
    struct termios modes = {0};
    tcgetattr(stdio->input_fd, &modes);
    uint8_t keys[] = {modes.c_cc[VEOF], modes.c_cc[VEOF]};
    check_oom_status(buffer_append(&stdio->unwritten, keys, sizeof keys));
}

void rank_stdio_write_input(struct rank_stdio *stdio, ProtobufCBinaryData data)
{
    if (stdio->input_fd < 0)
        return;
    if (data.len == 0)
        stdio->at_end = true;
    check_oom_status(buffer_append(&stdio->unwritten, data.data, data.len));
    if (stdio->is_terminal) {
        if (stdio->at_end)
            type_end_of_input(stdio);
        if (keys_would_stop_rank(stdio->input_fd, stdio->job->ranks[0].pid, data))
            overlay_send_up(stdio->job->overlay, STEP_MESSAGE(SUSPEND, suspend, true));
    }
    flush_input(stdio, UV_WRITABLE);
}

void rank_stdio_resize(struct rank_stdio *stdio, const Step__Size *size)
{
    if (stdio->is_terminal)
        set_terminal_size(stdio->input_fd, size);
}

/* Takes `fd`. */
static void attach_input(struct rank_stdio *stdio, int fd, bool is_terminal)
{
    stdio->input_fd = fd;
    stdio->is_terminal = is_terminal;
    stdio->watch = loop_watch_create(fd, flush_input, stdio);
}

static int fail_for_descriptors(struct error *error)
{
    return error_set(error, "can't make a pipe (%s); raise ulimit -Hn", strerror(errno));
}

/* Returns the rank's end, or -1. */
static int open_input(const struct rank *rank, struct error *error)
{
    if (rank->number != 0 || !rank->job->spec->has_input)
        return STDIN_FILENO;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_for_descriptors(error);
    attach_input(rank->job->stdio, ends[1], false);
    return ends[0];
}

/* Returns the rank's end, or -1. */
static int open_output(const struct rank *rank, bool is_error, struct error *error)
{
    const struct job *job = rank->job;
    const Step__App *app = job_app_of(rank);
    const char *pattern = is_error ? app->error_pattern : app->output_pattern;
    int file = -1;
    if (*pattern) {
        file = output_pattern_open(pattern, rank->number, job->host, error);
        if (file < 0)
            return -1;
    }
    /* A node has only a few thousand terminals, and a rank can do without. */
    int ends[2];
    bool has_terminal = false;
    if (!is_error && app->has_terminal)
        has_terminal = open_terminal(ends, false, job->spec->size) == 0;
    if (!has_terminal) {
        if (file >= 0)
            return file;
        if (pipe2(ends, O_CLOEXEC) < 0)
            return fail_for_descriptors(error);
    }
    output_relay_add_pipe(job->output, ends[0], rank->number, is_error, file);
    return ends[1];
}

static int duplicate_fd(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, JOB_PMI_FD + 1);
}

static int open_interactive(const struct rank *rank, int fds[3], struct error *error)
{
    struct job *job = rank->job;
    int ends[2];
    if (open_terminal(ends, true, job->spec->size) < 0)
        return error_set(error, "can't open a terminal for it: %s", strerror(errno));
    output_relay_add_pipe(job->output, ends[0], rank->number, false, -1);
    fds[STDIN_FILENO] = ends[1];
    fds[STDOUT_FILENO] = duplicate_fd(ends[1]);
    fds[STDERR_FILENO] = duplicate_fd(ends[1]);
    /* If descriptors ran out for those two, this one fails as well. */
    int keyboard = duplicate_fd(ends[0]);
    if (keyboard < 0)
        return fail_for_descriptors(error);
    attach_input(job->stdio, keyboard, true);
    return 0;
}

bool rank_stdio_is_interactive(const struct rank *rank)
{
    return rank->job->spec->is_interactive && rank->number == 0;
}

int rank_stdio_open(const struct rank *rank, int fds[3], struct error *error)
{
    if (rank_stdio_is_interactive(rank))
        return open_interactive(rank, fds, error);
    fds[STDIN_FILENO] = open_input(rank, error);
    if (fds[STDIN_FILENO] < 0)
        return -1;
    fds[STDOUT_FILENO] = open_output(rank, false, error);
    if (fds[STDOUT_FILENO] < 0)
        return -1;
    fds[STDERR_FILENO] = open_output(rank, true, error);
    if (fds[STDERR_FILENO] < 0)
        return -1;
    return 0;
}

struct rank_stdio *rank_stdio_create(struct job *job)
{
    struct rank_stdio *stdio = xcalloc(1, sizeof *stdio);
    *stdio = (struct rank_stdio){.job = job, .input_fd = -1};
    return stdio;
}

void rank_stdio_destroy(struct rank_stdio *stdio)
{
    close_input(stdio);
    free(stdio);
}

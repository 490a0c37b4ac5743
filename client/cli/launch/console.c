/* A process has one terminal, so its state is static. Its settings are touched only from the
 * foreground, since in the background they are the shell's and a change would stop us. */
#include "client/cli/launch/console.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "proto/util/io.h"

#define ERASE_LINE "\r\033[K"
#define FAINT "\033[2m"
#define PLAIN "\033[0m"

enum {
    DEFAULT_COLUMNS = 80
};

static struct termios saved_settings;
static bool is_raw;
static atomic_bool progress_shown;

/* Neither this nor in_background holds for a descriptor that is not our controlling terminal. */
static bool in_foreground(int fd)
{
    return tcgetpgrp(fd) == getpgrp();
}

static bool in_background(int fd)
{
    pid_t foreground = tcgetpgrp(fd);
    return foreground > 0 && foreground != getpgrp();
}

bool console_is_ours(void)
{
    return in_foreground(STDIN_FILENO) && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO);
}

bool console_in_background(void)
{
    return in_background(STDIN_FILENO);
}

bool console_get_size(Step__Size *size)
{
    struct winsize window;
    step__size__init(size);
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) < 0)
        return false;
    size->rows = window.ws_row;
    size->columns = window.ws_col;
    return true;
}

void console_make_raw(bool adds_returns)
{
    if (is_raw || !in_foreground(STDIN_FILENO))
        return;
    if (tcgetattr(STDIN_FILENO, &saved_settings) < 0)
        return;
    struct termios raw = saved_settings;
    cfmakeraw(&raw);
    if (adds_returns)
        raw.c_oflag = saved_settings.c_oflag;
    is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void console_restore(void)
{
    if (is_raw && in_foreground(STDIN_FILENO))
        tcsetattr(STDIN_FILENO, TCSADRAIN, &saved_settings);
    is_raw = false;
}

static bool can_show_progress(void)
{
    const char *terminal = getenv("TERM");
    if (!isatty(STDERR_FILENO) || in_background(STDERR_FILENO))
        return false;
    if (terminal && strcmp(terminal, "dumb") == 0)
        return false;
    /* A terminal that takes no output, as after Ctrl-S, must not block us. */
    return poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) > 0;
}

static int count_columns(void)
{
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_col == 0)
        return DEFAULT_COLUMNS;
    return size.ws_col;
}

void console_show_progress(const struct hosts *hosts, const char *what)
{
    if (hosts->count == 0 || !can_show_progress())
        return;
    const char *no_colour = getenv("NO_COLOR");
    bool coloured = !no_colour || !*no_colour;
    struct buffer text = {0};
    struct buffer line = {0};
    buffer_add_text(&text, "rankenv: waiting for ");
    hosts_fold(hosts, &text);
    buffer_format(&text, " to %s", what);
    /* The text is cut to fit, since a line that wraps can't be erased. */
    buffer_format(&line, ERASE_LINE "%s%.*s%s", coloured ? FAINT : "", count_columns() - 1,
                  buffer_text(&text), coloured ? PLAIN : "");
    io_write_all(STDERR_FILENO, line.data, line.size);
    progress_shown = true;
    buffer_release(&line);
    buffer_release(&text);
}

void console_hide_progress(void)
{
    if (atomic_exchange(&progress_shown, false))
        io_write_all(STDERR_FILENO, ERASE_LINE, strlen(ERASE_LINE));
}

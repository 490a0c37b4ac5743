#include "client/cli/launch/console.h"

#include "proto/util/io.h"
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static struct termios usual;
static bool is_raw;

static bool is_in_foreground(void)
{
    return tcgetpgrp(STDIN_FILENO) == getpgrp();
}

bool terminal_is_ours(void)
{
    return is_in_foreground() && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO);
}

bool terminal_size(Step__Size *size)
{
    struct winsize window;
    step__size__init(size);
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) < 0)
        return false;
    size->rows = window.ws_row;
    size->columns = window.ws_col;
    return true;
}

void terminal_make_raw(bool adds_returns)
{
    if (is_raw || !is_in_foreground() || tcgetattr(STDIN_FILENO, &usual) < 0)
        return;
    struct termios raw = usual;
    cfmakeraw(&raw);
    if (adds_returns)
        raw.c_oflag = usual.c_oflag;
    is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void terminal_restore(void)
{
    if (is_raw && is_in_foreground())
        tcsetattr(STDIN_FILENO, TCSADRAIN, &usual);
    is_raw = false;
}

#define ERASE_LINE "\r\033[K"
#define FAINT "\033[2m"
#define PLAIN "\033[0m"

static atomic_bool shown;

static bool can_show(void)
{
    const char *terminal = getenv("TERM");
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0) &&
           (foreground <= 0 || foreground == getpgrp()) && poll(&room, 1, 0) > 0;
}

static int columns(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

void progress_show(const struct hosts *hosts, const char *what)
{
    if (hosts->count == 0 || !can_show())
        return;
    const char *no_colour = getenv("NO_COLOR");
    bool coloured = !no_colour || !*no_colour;
    struct buffer text = {0};
    struct buffer line = {0};
    buffer_add_text(&text, "rankenv: waiting for ");
    hosts_fold(hosts, &text);
    buffer_format(&text, " to %s", what);
    /* A line that wraps can't be erased. */
    buffer_format(&line, ERASE_LINE "%s%.*s%s", coloured ? FAINT : "", columns() - 1,
                  buffer_text(&text), coloured ? PLAIN : "");
    io_write_all(STDERR_FILENO, line.data, line.size);
    shown = true;
    buffer_release(&line);
    buffer_release(&text);
}

void progress_hide(void)
{
    if (atomic_exchange(&shown, false))
        io_write_all(STDERR_FILENO, ERASE_LINE, strlen(ERASE_LINE));
}

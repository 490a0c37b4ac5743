#include "client/cli/launch/terminal.h"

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

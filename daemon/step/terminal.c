#include "daemon/step/terminal.h"

#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "proto/util/io.h"

void terminal_resize(int ours, const Step__Size *size)
{
    struct winsize window = {.ws_row = (uint16_t)size->rows, .ws_col = (uint16_t)size->columns};
    ioctl(ours, TIOCSWINSZ, &window);
}

int terminal_open(int ends[2], bool interactive, const Step__Size *size)
{
    char name[64];
    struct termios modes;
    if ((ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0)
        return -1;
    if (unlockpt(ends[0]) < 0 || ptsname_r(ends[0], name, sizeof name) != 0 ||
        tcgetattr(ends[0], &modes) < 0 ||
        (ends[1] = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0) {
        close(ends[0]);
        return -1;
    }
    if (interactive)
        modes.c_iflag |= IUTF8;
    else
        cfmakeraw(&modes);
    tcsetattr(ends[1], TCSANOW, &modes);
    if (size)
        terminal_resize(ends[0], size);
    return 0;
}

uint8_t terminal_end_of_input(int ours)
{
    struct termios modes = {0};
    tcgetattr(ours, &modes);
    return modes.c_cc[VEOF];
}

/* `field` is a line of /proc/PID/status with a set of signals. */
static bool has_stop_signal(const char *status, const char *field)
{
    const char *line = strstr(status, field);
    return line && strtoull(line + strlen(field), NULL, 16) >> (SIGTSTP - 1) & 1;
}

bool terminal_would_stop(int ours, pid_t rank, ProtobufCBinaryData keys)
{
    char path[32];
    struct termios modes;
    struct buffer status = {0};
    if (!keys.len || tcgetattr(ours, &modes) < 0 || !(modes.c_lflag & ISIG) ||
        !memchr(keys.data, modes.c_cc[VSUSP], keys.len) || tcgetpgrp(ours) != rank)
        return false;
    snprintf(path, sizeof path, "/proc/%d/status", (int)rank);
    io_read_file(path, &status);
    bool handles = has_stop_signal(buffer_text(&status), "SigIgn:") ||
                   has_stop_signal(buffer_text(&status), "SigCgt:");
    buffer_release(&status);
    return !handles;
}

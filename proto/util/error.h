/* One sentence on why something failed. The caller owns it; only a program's top level prints. */
#pragma once

#include <stdarg.h>

struct error {
    char text[1024];
};

/* Exit statuses that are ours and not the command's. */
enum {
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
};

/* These return -1 and keep errno. Control characters are escaped, so the text is one line
 * whatever a user put into it. An argument may be error->text itself. */
int error_set(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
int error_vset(struct error *error, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));
int error_no_memory(struct error *error);

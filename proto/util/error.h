/* Why something failed, as one line for the user: "CAUSE" or "CAUSE; HINT".
 *
 * The caller owns the struct, which need not be initialised, and only a program's top level prints
 * it. Code that acts on a failure looks at `code` and `hint_length`, never at the text. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

/* The failures that some caller treats differently from the rest. */
enum error_code {
    ERROR_OTHER,
    ERROR_NOT_YET,        /* the same call may succeed a little later */
    ERROR_AUTHENTICATION, /* MUNGE or the key file is at fault, and not the network */
};

struct error {
    enum error_code code;
    size_t hint_length; /* of the "; HINT" that ends the text; 0 if there is none */
    char text[1024];
};

/* Exit statuses that are ours and not the command's. */
enum {
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
};

/* All of these return -1 and keep errno. Control characters are escaped, so the text is one line
 * whatever a user put into it. An argument may be error->text itself. */

/* Starts afresh, with ERROR_OTHER and no hint. */
int error_set(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
int error_vset(struct error *error, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));
int error_no_memory(struct error *error);

int error_set_code(struct error *error, enum error_code code);
/* Ends the text with what the user can do about it, in place of any earlier hint. */
int error_set_hint(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Puts text in front, such as where it happened, and keeps the code and the hint. */
int error_prefix(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

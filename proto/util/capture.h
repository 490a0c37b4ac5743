/* Runs a small system program, such as getent, for what it prints. That is how a static program
 * asks the name service, whose modules it can't load. */
#pragma once

#include <stdint.h>

#include "proto/util/buffer.h"
#include "proto/util/subprocess.h"

/* Appends the program's standard output to `out`; nothing if it can't be started. argv[0] is looked
 * for in /usr/bin and then along PATH. A program that still runs after `limit_ms` is killed. */
void capture_output(char *const *argv, int64_t limit_ms, struct buffer *out);

enum account_field {
    ACCOUNT_NAME = 0,
    ACCOUNT_HOME = 5,
};

/* Appends a field of the user's passwd entry, or nothing. `user` is NULL for this process's. */
void capture_account(const char *user, enum account_field field, struct buffer *out);

#include "proto/util/capture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/exec.h"

enum {
    ACCOUNT_TIMEOUT_MS = 10000
};

void capture_output(char *const *argv, int64_t limit_ms, struct buffer *out)
{
    struct error error;
    char path[PATH_MAX];
    if (exec_find(argv[0], "/usr/bin", path, &error) != 0 &&
        exec_find(argv[0], getenv("PATH"), path, &error) != 0)
        return;
    struct subprocess program = {.path = path, .argv = argv, .envp = environ};
    /* Our own input and errors may be a rank's. */
    subprocess_redirect(&program, STDIN_FILENO, SUBPROCESS_DEV_NULL);
    subprocess_redirect(&program, STDERR_FILENO, SUBPROCESS_DEV_NULL);
    subprocess_capture(&program, limit_ms, out, &error);
}

void capture_account(const char *user, enum account_field field, struct buffer *out)
{
    char uid[sizeof "4294967295"];
    struct buffer entry = {0};
    snprintf(uid, sizeof uid, "%u", geteuid());
    capture_output((char *[]){"getent", "passwd", user ? (char *)user : uid, NULL},
                   ACCOUNT_TIMEOUT_MS, &entry);
    char *rest = entry.data;
    for (unsigned i = 0; i < field; i++)
        strsep(&rest, ":");
    if (rest)
        buffer_append(out, rest, strcspn(rest, ":\n"));
    buffer_release(&entry);
}

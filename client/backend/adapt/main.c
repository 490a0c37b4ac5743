/* rankenv-adapt stands between a launcher's hook and the program, or in front of the launcher. It
 * is not a shell script, since a shell would change the environment, and it is static, so that a
 * map's LD_* variables can't break it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/backend/adapt/adapt.h"
#include "proto/step/output_pattern.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* Returns only on failure, with the exit status. */
static int exec_program(char **argv)
{
    struct error error;
    char path[PATH_MAX];
    if (!argv[0])
        return log_error("rankenv-adapt is for rankenv launch --via, which names a program");
    int status = exec_find(argv[0], getenv("PATH"), path, &error);
    if (status == 0)
        status = exec_file(path, argv, environ, &error);
    log_error("%s", error.text);
    return status;
}

/* The words are decoded in place, since none of them grows. */
static int exec_escaped_program(char *text)
{
    char **argv = xcalloc(strlen(text) + 1, sizeof *argv);
    struct buffer word = {0};
    int status;
    for (size_t count = 0; *text == ADAPT_WORD_START; count++) {
        char *end = strchrnul(text + 1, ADAPT_WORD_START);
        buffer_truncate(&word, 0);
        if (text_unescape(&word, text + 1, (size_t)(end - text - 1)) < 0) {
            status = log_error("the launcher has damaged the program's words");
            goto out;
        }
        argv[count] = memcpy(text, buffer_text(&word), word.size + 1);
        text = end;
    }
    status = exec_program(argv);
out:
    buffer_release(&word);
    free(argv);
    return status;
}

/* A pattern with no %r is only ever opened on the head node, where there are no facts. */
static int redirect_output(const char *pattern, int target, struct error *error)
{
    int64_t rank = text_number(getenv("RANKENV_RANK"), INT32_MAX);
    const char *host = getenv("RANKENV_HOST");
    if (output_pattern_check(pattern, error) != 0 && (rank < 0 || !host))
        return error_set(error, "can't name %s: the launcher's hook gave no rank", pattern);
    int fd = output_pattern_open(pattern, (uint32_t)rank, host, error);
    if (fd < 0)
        return -1;
    dup2(fd, target);
    close(fd);
    return 0;
}

int main(int argc, char **argv)
{
    const char *output = NULL;
    const char *errors = NULL;
    struct error error;
    for (argv++; *argv && strcmp(*argv, "--") != 0; argv++) {
        if (text_after(*argv, ADAPT_ESCAPED))
            return exec_escaped_program(*argv + strlen(ADAPT_ESCAPED));
        if (text_after(*argv, ADAPT_OUTPUT)) {
            output = *argv + strlen(ADAPT_OUTPUT);
        } else if (text_after(*argv, ADAPT_ERROR)) {
            errors = *argv + strlen(ADAPT_ERROR);
        } else if (text_after(*argv, ADAPT_CHDIR)) {
            const char *folder = *argv + strlen(ADAPT_CHDIR);
            if (chdir(folder) < 0)
                return log_error("can't work in %s: %s", folder, strerror(errno));
        } else {
            return log_error("rankenv-adapt has no option %s", *argv);
        }
    }
    /* Files are opened for appending, so one that is named twice loses nothing. */
    if (output && redirect_output(output, STDOUT_FILENO, &error) < 0)
        return log_error("%s", error.text);
    if (errors && redirect_output(errors, STDERR_FILENO, &error) < 0)
        return log_error("%s", error.text);
    return exec_program(*argv ? argv + 1 : argv);
}

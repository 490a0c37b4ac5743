/* rankenv-adapt stands between a launcher's hook and the program. It is no shell script, since a
 * shell would change the environment, and it is static, so that the map's LD_* can't break it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/backend/adapt/adapt.h"
#include "proto/step/output_pattern.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static int start(char **argv)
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

/* Decodes in place, since no word grows. */
static int start_escaped(char *text)
{
    char **argv = xcalloc(strlen(text) + 1, sizeof *argv);
    struct buffer word = {0};
    bool sound = true;
    for (size_t count = 0; sound && *text == ADAPT_WORD_START; count++) {
        char *end = strchrnul(text + 1, ADAPT_WORD_START);
        buffer_truncate(&word, 0);
        sound = text_unescape(&word, text + 1, (size_t)(end - text - 1)) == 0;
        argv[count] = memcpy(text, buffer_text(&word), word.size + 1);
        text = end;
    }
    int status = sound ? start(argv) : log_error("the launcher has damaged the program's words");
    buffer_release(&word);
    free(argv);
    return status;
}

/* A pattern with no %r is only ever opened on the head node, where there are no facts. */
static int redirect(const char *pattern, int to, struct error *error)
{
    int64_t rank = text_number(getenv("RANKENV_RANK"), INT32_MAX);
    const char *host = getenv("RANKENV_HOST");
    if (output_pattern_check(pattern, error) != 0 && (rank < 0 || !host))
        return error_set(error, "can't name %s: the launcher's hook gave no rank", pattern);
    int fd = output_pattern_open(pattern, (uint32_t)rank, host, error);
    if (fd < 0)
        return -1;
    dup2(fd, to);
    close(fd);
    return 0;
}

int main(int argc, char **argv)
{
    const char *output = NULL, *errors = NULL, *value;
    struct error error;
    for (argv++; *argv && strcmp(*argv, "--") != 0; argv++) {
        if (text_after(*argv, ADAPT_ESCAPED))
            return start_escaped(*argv + strlen(ADAPT_ESCAPED));
        if ((value = text_after(*argv, ADAPT_OUTPUT)))
            output = value;
        else if ((value = text_after(*argv, ADAPT_ERROR)))
            errors = value;
        else if (!(value = text_after(*argv, ADAPT_CHDIR)))
            return log_error("rankenv-adapt has no option %s", *argv);
        else if (chdir(value) < 0)
            return log_error("can't work in %s: %s", value, strerror(errno));
    }
    /* Files are opened for appending, so one that is named twice loses nothing. */
    if ((output && redirect(output, STDOUT_FILENO, &error) < 0) ||
        (errors && redirect(errors, STDERR_FILENO, &error) < 0))
        return log_error("%s", error.text);
    return start(*argv ? argv + 1 : argv);
}

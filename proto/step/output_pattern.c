/* A file is opened for appending, so that a rank's output and errors can share one. */
#include "proto/step/output_pattern.h"
#include "proto/util/io.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

int output_pattern_check(const char *pattern, struct error *error)
{
    bool has_rank = false;
    bool has_host = false;
    for (const char *at = strchr(pattern, '%'); at; at = strchr(at + 2, '%')) {
        if (!at[1] || !strchr("rh%", at[1]))
            return error_set(
                error, "%s: only %%r (the rank), %%h (its host) and %%%% may follow %%", pattern);
        has_rank |= at[1] == 'r';
        has_host |= at[1] == 'h';
    }
    if (has_host && !has_rank)
        return error_set(error, "%s: the ranks of a host would overwrite each other; add %%r",
                         pattern);
    return has_rank;
}

static void expand_pattern(const char *pattern, uint32_t rank, const char *host,
                           struct buffer *path)
{
    for (; *pattern; pattern++) {
        if (*pattern != '%') {
            buffer_add_char(path, *pattern);
            continue;
        }
        pattern++;
        if (*pattern == 'r')
            buffer_format(path, "%u", rank);
        else if (*pattern == 'h')
            buffer_add_text(path, host);
        else
            buffer_add_char(path, '%');
    }
}

int output_pattern_open(const char *pattern, uint32_t rank, const char *host, struct error *error)
{
    const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC | O_NOCTTY;
    struct buffer path = {0};
    expand_pattern(pattern, rank, host, &path);
    int fd = path.failed ? -1 : open(buffer_text(&path), flags, 0666);
    if (fd < 0 && errno == ENOENT && path.size) {
        io_make_parents(path.data, 0777);
        fd = open(path.data, flags, 0666);
    }
    if (fd < 0)
        error_set(error, "can't write %s: %s", buffer_text(&path), strerror(errno));
    buffer_release(&path);
    return fd;
}

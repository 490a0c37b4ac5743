#include "client/backend/invocation.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

void invocation_add(struct invocation *call, const char *format, ...)
{
    char *word;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&word, format, args);
    va_end(args);
    argv_add(&call->words, check_oom(length < 0 ? NULL : word));
    free(word);
}

void invocation_add_all(struct invocation *call, char *const *words)
{
    for (; *words; words++)
        argv_add(&call->words, *words);
}

void invocation_add_taken(struct invocation *call, struct buffer *text)
{
    char *word = check_oom(buffer_take(text));
    argv_add(&call->words, word);
    free(word);
}

static const char *memory_file(struct invocation *call, const char *name, const char *text,
                               struct error *error)
{
    int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd >= 0)
        memcpy(check_oom(buffer_extend(&call->files, sizeof fd)), &fd, sizeof fd);
    if (fd < 0 || io_write_all(fd, text, strlen(text)) < 0) {
        error_set(error, "can't make the launcher's file %s: %s", name, strerror(errno));
        return NULL;
    }
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fd);
    return check_oom(arena_strdup(&call->words.arena, path));
}

const char *invocation_file(struct invocation *call, const char *name, struct buffer *lines,
                            struct error *error)
{
    char *text = check_oom(buffer_take(lines));
    const char *path = name;
    if (call->dry_run)
        buffer_format(&call->preamble, "cat >%s <<'END OF FILE'\n%sEND OF FILE\n", name, text);
    else
        path = memory_file(call, name, text, error);
    free(text);
    return path;
}

char **invocation_argv(struct invocation *call)
{
    return check_oom(call->words.failed ? NULL : call->words.words);
}

void invocation_as_shell(struct invocation *call, struct buffer *out)
{
    buffer_add_text(out, buffer_text(&call->preamble));
    out->failed |= call->preamble.failed;
    for (char **word = invocation_argv(call); *word; word++) {
        text_shell_quote(out, *word);
        if (word[1])
            buffer_add_char(out, ' ');
    }
}

void invocation_release(struct invocation *call)
{
    const int *fds = (const int *)call->files.data;
    for (size_t i = 0; i < call->files.size / sizeof *fds; i++)
        close(fds[i]);
    argv_release(&call->words);
    buffer_release(&call->files);
    buffer_release(&call->preamble);
}

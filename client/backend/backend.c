/* A launcher's files are memfds. The launcher doesn't inherit them, but opens them through our
 * /proc/PID/fd. */
#include "client/backend/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

int backend_compose(const struct backend *backend, const struct plan *plan, const char *path,
                    const char *program, struct backend_command *command, struct error *error)
{
    struct placement placement;
    bool writes_files = backend->writes_files && backend->writes_files(plan);
    int result = placement_init(&placement, plan, writes_files, error);
    if (result < 0)
        goto out;
    placement.launcher = path;
    placement_add_head_adapter(&placement, &command->argv);
    argv_add(&command->argv, program);
    result = backend->compose(&placement, command, error);
out:
    placement_release(&placement);
    return result;
}

bool backend_writes_any_files(const struct plan *plan)
{
    return true;
}

bool backend_has_sibling(const char *program, const char *name)
{
    char real[PATH_MAX];
    char sibling[PATH_MAX];
    if (!program || !realpath(program, real))
        return false;
    int folder_length = (int)(text_basename(real) - real);
    if (snprintf(sibling, sizeof sibling, "%.*s%s", folder_length, real, name) >= PATH_MAX)
        return false;
    return access(sibling, X_OK) == 0;
}

static const char *make_memory_file(struct backend_command *command, const char *name,
                                    const char *text, struct error *error)
{
    int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd >= 0)
        check_oom_status(buffer_append(&command->fds, &fd, sizeof fd));
    if (fd < 0 || io_write_all(fd, text, strlen(text)) < 0) {
        error_set(error, "can't make the launcher's file %s: %m", name);
        return NULL;
    }
    char path[sizeof "/proc/2147483647/fd/2147483647"];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fd);
    return check_oom(arena_strdup(&command->argv.arena, path));
}

const char *backend_command_add_file(struct backend_command *command, const char *name,
                                     struct buffer *lines, struct error *error)
{
    char *text = check_oom(buffer_take(lines));
    const char *path = name;
    if (command->dry_run)
        buffer_format(&command->preamble, "cat >%s <<'END OF FILE'\n%sEND OF FILE\n", name, text);
    else
        path = make_memory_file(command, name, text, error);
    free(text);
    return path;
}

char **backend_command_words(const struct backend_command *command)
{
    return check_oom(command->argv.failed ? NULL : command->argv.words);
}

void backend_command_as_shell(const struct backend_command *command, struct buffer *out)
{
    buffer_add_text(out, xbuffer_text(&command->preamble));
    for (char **word = backend_command_words(command); *word; word++) {
        text_shell_quote(out, *word);
        if (word[1])
            buffer_add_char(out, ' ');
    }
}

void backend_command_release(struct backend_command *command)
{
    const int *fds = (const int *)command->fds.data;
    for (size_t i = 0; i < command->fds.size / sizeof *fds; i++)
        close(fds[i]);
    argv_release(&command->argv);
    buffer_release(&command->fds);
    buffer_release(&command->preamble);
}

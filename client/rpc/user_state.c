/* The folder follows the XDG Base Directory Specification. */
#include "client/rpc/user_state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/subprocess.h"

enum {
    NAME_ROOM = 64 /* for a name such as "/queued/ID.job" after the folder */
};

bool user_state_folder(const struct env *env, char path[PATH_MAX])
{
    const char *state = env_get(env, "XDG_STATE_HOME");
    const char *home = env_get(env, "HOME");
    struct buffer found = {0};
    if (state && *state == '/') {
        buffer_add_text(&found, state);
    } else {
        if (home && *home == '/')
            buffer_add_text(&found, home);
        else
            subprocess_account_field(NULL, ACCOUNT_HOME, &found);
        buffer_add_text(&found, found.size ? "/.local/state" : "");
    }
    bool fits =
        found.size && snprintf(path, PATH_MAX, "%s/rankenv", found.data) < PATH_MAX - NAME_ROOM;
    buffer_release(&found);
    return fits;
}

int user_state_write_new(const char *path, const void *data, size_t size)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return -1;
    /* Another node may read it at once. */
    bool written = io_write_all(fd, data, size) == 0 && fsync(fd) == 0;
    int cause = errno;
    close(fd);
    if (!written)
        unlink(path);
    errno = cause;
    return written ? 0 : -1;
}

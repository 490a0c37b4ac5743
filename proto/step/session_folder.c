/* A live step has a shared flock on its folder, so an exclusive one succeeds only on an abandoned
 * folder. */
#include "proto/step/session_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

enum {
    PREFIX_SIZE = sizeof "rankenv-step.01234567.",
    PARENT_COUNT = 3,
    CREATE_ATTEMPTS = 3,
    MAX_OPEN_FOLDERS = 16, /* for nftw */
};

/* The name has a hash of the host, because nodes that share TMPDIR don't see each other's locks. */
static void format_prefix(char prefix[PREFIX_SIZE])
{
    char host[HOST_SIZE];
    local_host(host);
    snprintf(prefix, PREFIX_SIZE, "rankenv-step.%08" PRIx32 ".", (uint32_t)table_hash(host));
}

/* The places to try, best first. Returns NULL for a TMPDIR that is unset or relative. */
static const char *parent_folder(int choice)
{
    const char *parents[PARENT_COUNT] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
    return parents[choice] && *parents[choice] == '/' ? parents[choice] : NULL;
}

/* The descriptor is left open, to keep the lock. Returns false if another process has removed the
 * folder as abandoned before we had the lock. */
static bool lock_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    flock(fd, LOCK_SH);
    if (access(path, F_OK) == 0)
        return true;
    close(fd);
    return false;
}

char *session_folder_create(void)
{
    char prefix[PREFIX_SIZE];
    char path[PATH_MAX];
    format_prefix(prefix);
    for (int choice = 0; choice < PARENT_COUNT; choice++) {
        const char *parent = parent_folder(choice);
        if (!parent)
            continue;
        for (int attempt = 0; attempt < CREATE_ATTEMPTS; attempt++) {
            snprintf(path, sizeof path, "%s/%sXXXXXX", parent, prefix);
            if (!mkdtemp(path))
                continue;
            if (lock_folder(path))
                return strdup(path);
        }
    }
    return NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    remove(path);
    return 0;
}

void session_folder_remove(const char *path)
{
    if (rmdir(path) < 0)
        nftw(path, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static void remove_if_abandoned(const char *parent, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", parent, name);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return;
    bool is_ours = fstat(fd, &status) == 0 && status.st_uid == geteuid();
    if (is_ours && flock(fd, LOCK_EX | LOCK_NB) == 0)
        session_folder_remove(path);
    close(fd);
}

void session_folder_remove_abandoned(void)
{
    char prefix[PREFIX_SIZE];
    format_prefix(prefix);
    for (int choice = 0; choice < PARENT_COUNT; choice++) {
        const char *parent = parent_folder(choice);
        DIR *folder = parent ? opendir(parent) : NULL;
        if (!folder)
            continue;
        for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
            if (text_after(entry->d_name, prefix))
                remove_if_abandoned(parent, entry->d_name);
        closedir(folder);
    }
}

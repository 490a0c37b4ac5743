#include "daemon/site/state.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/health.h"
#include "daemon/site/statefile.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

#define MAP_FILE ".map"
#define JOURNAL_FILE ".log"
#define UNFINISHED_FILE ".new"
#define DAMAGED_FILE ".damaged"

enum {
    JOURNAL_SLACK = 64 * 1024,
    LOCK_TIMEOUT_MS = 2000,
};

static int folder = -1;
static char *folder_path;

/* Receipts come in bursts for one map, so the journal last written to stays open. */
static struct {
    const struct published *map;
    int fd;
} open_journal;

struct file_name {
    char text[MAP_ID_LENGTH + 16];
};

static struct file_name name_of(const char *id, const char *ending)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%.*s%s", MAP_ID_LENGTH, id, ending);
    return name;
}

static int create_file(const char *name, int flags)
{
    return openat(folder, name, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
}

static int write_file(const char *name, const struct buffer *bytes, bool durable)
{
    int fd = create_file(name, O_TRUNC);
    if (fd < 0)
        return -1;
    bool done = io_write_all(fd, bytes->data, bytes->size) == 0 && (!durable || fsync(fd) == 0);
    int cause = errno;
    close(fd);
    errno = cause;
    return done ? 0 : -1;
}

static void close_journal(void)
{
    if (open_journal.map)
        close(open_journal.fd);
    open_journal.map = NULL;
}

static int append_to_journal(const struct published *map, const char *name,
                             const struct buffer *bytes)
{
    if (open_journal.map != map) {
        close_journal();
        open_journal.fd = create_file(name, O_APPEND);
        if (open_journal.fd < 0)
            return -1;
        open_journal.map = map;
    }
    return io_write_all(open_journal.fd, bytes->data, bytes->size);
}

static int replace_file(const char *id, const char *ending, const struct buffer *bytes,
                        bool durable)
{
    struct file_name unfinished = name_of(id, UNFINISHED_FILE);
    struct file_name final = name_of(id, ending);
    if (write_file(unfinished.text, bytes, durable) == 0 &&
        renameat(folder, unfinished.text, folder, final.text) == 0) {
        if (durable)
            fsync(folder);
        return 0;
    }
    int cause = errno;
    unlinkat(folder, unfinished.text, 0);
    errno = cause;
    return -1;
}

int state_save(const struct published *map, struct error *error)
{
    if (folder < 0)
        return 0;
    struct buffer bytes = {0};
    statefile_encode_map(map, &bytes);
    /* A held map need not outlast a power cut, because its holder doesn't. */
    int result = replace_file(map->id, MAP_FILE, &bytes, !map->held);
    if (result < 0) {
        error_set(error, "the site daemon on %s can't store the map in %s: %m; tell an admin",
                  node.host, folder_path);
        log_limited(LOG_ERR, "can't store a map in %s: %m", folder_path);
    }
    health_set_problem(PROBLEM_STORAGE, result < 0 ? error->text : NULL);
    buffer_release(&bytes);
    return result;
}

void state_remove(const struct published *map)
{
    if (folder < 0)
        return;
    struct file_name stored = name_of(map->id, MAP_FILE);
    struct file_name journal = name_of(map->id, JOURNAL_FILE);
    if (unlinkat(folder, stored.text, 0) < 0) {
        if (errno != ENOENT)
            log_limited(LOG_ERR, "can't remove %s/%s: %m", folder_path, stored.text);
    } else if (!map->held) {
        fsync(folder);
    }
    if (open_journal.map == map)
        close_journal();
    unlinkat(folder, journal.text, 0);
}

void state_journal(struct published *map, const struct launch *launch, const Wire__Report *report)
{
    if (folder < 0)
        return;
    struct buffer bytes = {0};
    struct file_name journal = name_of(map->id, JOURNAL_FILE);
    int result;
    if (map->journal_size <= map->journal_limit + JOURNAL_SLACK) {
        statefile_encode_report(launch, report, &bytes);
        result = append_to_journal(map, journal.text, &bytes);
        map->journal_size += bytes.size;
    } else {
        close_journal();
        statefile_encode_ledger(&map->ledger, &bytes);
        result = replace_file(map->id, JOURNAL_FILE, &bytes, false);
        map->journal_size = bytes.size;
        map->journal_limit = 2 * bytes.size;
    }
    if (result < 0) {
        log_limited(LOG_ERR, "can't write %s/%s: %m", folder_path, journal.text);
        /* Nothing may follow a torn entry, so the next note rewrites the journal. */
        map->journal_size = SIZE_MAX;
    }
    buffer_release(&bytes);
}

/* Also raises *modified to the file's time. */
static int read_file(const char *name, struct buffer *bytes, int64_t *modified)
{
    struct stat status;
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return -1;
    if (fstat(fd, &status) == 0 && status.st_mtime > *modified)
        *modified = status.st_mtime;
    int result = io_read_all(fd, bytes);
    close(fd);
    return result;
}

static void load_journal(const struct stored_map *record, int64_t *modified)
{
    struct buffer bytes = {0};
    struct published *map = record->map;
    struct file_name journal = name_of(map->id, JOURNAL_FILE);
    read_file(journal.text, &bytes, modified);
    map->journal_size = statefile_replay_journal(record, bytes.data, bytes.size);
    if (map->journal_size < bytes.size) {
        log_line(LOG_WARNING, "%s/%s is torn; later receipts are lost", folder_path, journal.text);
        map->journal_size = SIZE_MAX;
    }
    buffer_release(&bytes);
}

static void set_aside(const char *name, const char *why)
{
    struct file_name damaged = name_of(name, DAMAGED_FILE);
    renameat(folder, name, folder, damaged.text);
    log_line(LOG_ERR, "%s/%s is damaged (%s); set aside as %s", folder_path, name, why,
             damaged.text);
}

static int load(const char *name, struct error *error)
{
    struct buffer bytes = {0};
    struct stored_map record = {0};
    int64_t modified = 0;
    int result = read_file(name, &bytes, &modified) < 0
                     ? error_set(error, "%m")
                     : statefile_decode_map(bytes.data, bytes.size, &record, error);
    buffer_release(&bytes);
    if (result == STATEFILE_TOO_NEW)
        return error_set(error, "%s/%s is from a newer rankenv: %s", folder_path, name,
                         error->text);
    if (!record.map) {
        set_aside(name, error->text);
        return 0;
    }
    if (strncmp(name, record.map->id, MAP_ID_LENGTH) == 0) {
        load_journal(&record, &modified);
        record.map->used_at = modified;
        store_add(record.map);
    } else {
        set_aside(name, "it holds another map");
        store_discard(record.map);
    }
    statefile_release_map(&record);
    return 0;
}

static bool ends_as(const char *name, const char *ending)
{
    return strlen(name) > MAP_ID_LENGTH && strcmp(name + MAP_ID_LENGTH, ending) == 0;
}

static void tidy(DIR *listing)
{
    size_t damaged = 0;
    rewinddir(listing);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        struct file_name id = name_of(name, "");
        damaged += ends_as(name, DAMAGED_FILE);
        if (ends_as(name, UNFINISHED_FILE) || (ends_as(name, JOURNAL_FILE) && !store_find(id.text)))
            unlinkat(folder, name, 0);
    }
    if (damaged) {
        struct error problem;
        error_set(&problem, "%zu damaged map%s set aside as %s/*" DAMAGED_FILE, damaged,
                  damaged == 1 ? " is" : "s are", folder_path);
        health_set_problem(PROBLEM_DAMAGE, problem.text);
    }
}

static int claim_folder(struct error *error)
{
    struct stat status;
    if (mkdir(folder_path, 0700) < 0 && errno != EEXIST)
        return error_set(error, "can't create state_dir %s: %m", folder_path);
    folder = open(folder_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || fstat(folder, &status) < 0)
        return error_set(error, "can't open state_dir %s: %m", folder_path);
    if (status.st_uid != node.uid || fchmod(folder, 0700) < 0)
        return error_set(error, "state_dir %s must belong to the service's user", folder_path);
    /* A daemon that was just killed may not have let go yet. */
    for (int64_t deadline = io_now_ms() + LOCK_TIMEOUT_MS; flock(folder, LOCK_EX | LOCK_NB) < 0;
         io_sleep_ms(10))
        if (io_now_ms() > deadline)
            return error_set(error, "another rankenvd uses state_dir %s", folder_path);
    return 0;
}

int state_open(const char *path, struct error *error)
{
    folder_path = xstrdup(path);
    if (claim_folder(error) < 0)
        return -1;
    DIR *listing = opendir(path);
    if (!listing)
        return error_set(error, "can't read state_dir %s: %m", path);
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(listing));)
        if (ends_as(entry->d_name, MAP_FILE))
            result = load(entry->d_name, error);
    if (result == 0)
        tidy(listing);
    closedir(listing);
    return result;
}

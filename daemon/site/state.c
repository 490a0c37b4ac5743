/* Map files are written, synced and removed by one worker thread, in the order in which the store
 * asked. Their bytes are made on the loop, so the thread never sees a map.
 *
 * Journals are written on the loop. They are never synced, so that costs only a copy into the page
 * cache, and a rank's receipt must not wait behind the fsync of somebody's publish. */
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
#include "daemon/core/worker.h"
#include "daemon/site/statefile.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

/* What follows a map's id in the name of a file. The two kinds have a temporary name each, because
 * the worker and the loop may be replacing both at once. */
#define MAP_SUFFIX ".map"
#define MAP_TEMPORARY_SUFFIX ".new"
#define JOURNAL_SUFFIX ".log"
#define JOURNAL_TEMPORARY_SUFFIX ".log.new"
#define DAMAGED_SUFFIX ".damaged"

enum {
    /* A journal is rewritten when it has grown to twice its compact size, and this much more. */
    JOURNAL_SLACK_BYTES = 64 * 1024,
    MAX_SUFFIX_SIZE = 16,
    LOCK_TIMEOUT_MS = 2000,
    LOCK_RETRY_MS = 10,
};

struct file_name {
    char text[MAP_ID_LENGTH + MAX_SUFFIX_SIZE];
};

struct save_task {
    char id[MAP_ID_LENGTH + 1];
    struct buffer bytes;
    bool durable;
    int failure; /* an errno, or 0 */
    store_saved_fn *done;
    void *arg;
};

struct remove_task {
    char id[MAP_ID_LENGTH + 1];
    bool durable;
    int failure; /* an errno, or 0 */
    void (*done)(void *arg);
    void *arg;
};

/* The worker reads folder_fd too, which is set before its first task and never changes. */
static int folder_fd = -1;
static char *folder_path;

static struct worker disk_worker = WORKER_INIT;
static size_t tasks_under_way;

static char *storage_problem;
static char *damage_problem;

/* Receipts come in bursts for one map, so the journal that was last written to stays open. */
static struct {
    const struct published_map *map; /* NULL if none is open */
    int fd;
} open_journal;

/* Files */

/* `id` may be a file's name, of which only the id is used. */
static struct file_name make_name(const char *id, const char *suffix)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%.*s%s", MAP_ID_LENGTH, id, suffix);
    return name;
}

static bool has_suffix(const char *name, const char *suffix)
{
    return strlen(name) > MAP_ID_LENGTH && strcmp(name + MAP_ID_LENGTH, suffix) == 0;
}

static int open_for_writing(const char *name, int flags)
{
    return openat(folder_fd, name, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
}

/* Returns 0 or an errno. */
static int write_file(const char *name, const struct buffer *bytes, bool durable)
{
    int fd = open_for_writing(name, O_TRUNC);
    if (fd < 0)
        return errno;
    int failure = 0;
    if (io_write_all(fd, bytes->data, bytes->size) < 0)
        failure = errno;
    if (!failure && durable && fsync(fd) < 0)
        failure = errno;
    close(fd);
    return failure;
}

/* Returns 0, or an errno and leaves the old file as it was. */
static int replace_file(const char *name, const char *temporary, const struct buffer *bytes,
                        bool durable)
{
    int failure = write_file(temporary, bytes, durable);
    if (failure)
        goto fail;
    if (renameat(folder_fd, temporary, folder_fd, name) < 0) {
        failure = errno;
        goto fail;
    }
    if (durable)
        fsync(folder_fd);
    return 0;
fail:
    unlinkat(folder_fd, temporary, 0);
    return failure;
}

/* Returns 0, or -1 with errno. Also raises *modified to the file's time. */
static int read_file(const char *name, struct buffer *bytes, int64_t *modified)
{
    struct stat status;
    int fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return -1;
    if (fstat(fd, &status) == 0 && status.st_mtime > *modified)
        *modified = status.st_mtime;
    int result = io_read_all(fd, bytes);
    close(fd);
    return result;
}

/* Journals */

static void close_journal(void)
{
    if (open_journal.map)
        close(open_journal.fd);
    open_journal.map = NULL;
}

/* Returns 0 or an errno. */
static int append_to_journal(struct published_map *map, const struct buffer *bytes)
{
    if (open_journal.map != map) {
        struct file_name name = make_name(map->id, JOURNAL_SUFFIX);
        close_journal();
        open_journal.fd = open_for_writing(name.text, O_APPEND);
        if (open_journal.fd < 0)
            return errno;
        open_journal.map = map;
    }
    map->journal_size += bytes->size;
    return io_write_all(open_journal.fd, bytes->data, bytes->size) < 0 ? errno : 0;
}

/* Returns 0 or an errno. */
static int replace_journal(struct published_map *map, const struct buffer *bytes)
{
    struct file_name name = make_name(map->id, JOURNAL_SUFFIX);
    struct file_name temporary = make_name(map->id, JOURNAL_TEMPORARY_SUFFIX);
    close_journal();
    map->journal_size = bytes->size;
    map->journal_compact_size = bytes->size;
    return replace_file(name.text, temporary.text, bytes, false);
}

/* A failure, such as a full disk, is only logged. The launch goes on without its record. */
static void journal_report(struct published_map *map, const struct launch *launch,
                           const Wire__Report *report)
{
    struct buffer bytes = {0};
    int failure;
    bool has_doubled = map->journal_size > 2 * map->journal_compact_size + JOURNAL_SLACK_BYTES;
    /* Nothing that follows a torn entry could be read. */
    if (has_doubled || map->journal_torn) {
        statefile_encode_ledger(&map->ledger, &bytes);
        failure = replace_journal(map, &bytes);
    } else {
        statefile_encode_report(launch, report, &bytes);
        failure = append_to_journal(map, &bytes);
    }
    map->journal_torn = failure != 0;
    if (failure)
        log_limited(LOG_ERR, "can't write %s/%s" JOURNAL_SUFFIX ": %s", folder_path, map->id,
                    strerror(failure));
    buffer_release(&bytes);
}

/* Saving and removing maps */

/* A held map need not outlast a power cut, because its rankenv run doesn't. */
static bool needs_fsync(const struct published_map *map)
{
    return !map->held;
}

static void save_on_worker(void *arg)
{
    struct save_task *task = arg;
    struct file_name name = make_name(task->id, MAP_SUFFIX);
    struct file_name temporary = make_name(task->id, MAP_TEMPORARY_SUFFIX);
    task->failure = replace_file(name.text, temporary.text, &task->bytes, task->durable);
}

static void finish_save(void *arg)
{
    struct save_task *task = arg;
    struct error error;
    tasks_under_way--;
    buffer_release(&task->bytes);
    free(storage_problem);
    storage_problem = NULL;
    if (task->failure) {
        log_limited(LOG_ERR, "can't store a map in %s: %s", folder_path, strerror(task->failure));
        error_set(&error, "the site daemon on %s can't store the map in %s: %s", node.host,
                  folder_path, strerror(task->failure));
        error_set_hint(&error, "tell an admin");
        storage_problem = xstrdup(error.text);
    }
    if (task->done)
        task->done(task->arg, task->failure ? &error : NULL);
    free(task);
}

static void start_save(const struct published_map *map, struct blob *new_rules,
                       store_saved_fn *done, void *arg)
{
    struct save_task *task = xcalloc(1, sizeof *task);
    *task = (struct save_task){.durable = needs_fsync(map), .done = done, .arg = arg};
    memcpy(task->id, map->id, sizeof task->id);
    statefile_encode_map(map, new_rules, &task->bytes);
    tasks_under_way++;
    worker_submit(&disk_worker, save_on_worker, finish_save, task);
}

static void remove_on_worker(void *arg)
{
    struct remove_task *task = arg;
    struct file_name map_file = make_name(task->id, MAP_SUFFIX);
    struct file_name journal = make_name(task->id, JOURNAL_SUFFIX);
    if (unlinkat(folder_fd, map_file.text, 0) < 0)
        task->failure = errno;
    else if (task->durable)
        fsync(folder_fd);
    unlinkat(folder_fd, journal.text, 0);
}

static void finish_removal(void *arg)
{
    struct remove_task *task = arg;
    tasks_under_way--;
    if (task->failure && task->failure != ENOENT)
        log_limited(LOG_ERR, "can't remove %s/%s" MAP_SUFFIX ": %s", folder_path, task->id,
                    strerror(task->failure));
    task->done(task->arg);
    free(task);
}

static void start_removal(const struct published_map *map, void (*done)(void *arg), void *arg)
{
    struct remove_task *task = xcalloc(1, sizeof *task);
    *task = (struct remove_task){.durable = needs_fsync(map), .done = done, .arg = arg};
    memcpy(task->id, map->id, sizeof task->id);
    if (open_journal.map == map)
        close_journal();
    tasks_under_way++;
    worker_submit(&disk_worker, remove_on_worker, finish_removal, task);
}

void state_flush(void)
{
    if (tasks_under_way == 0)
        return;
    while (tasks_under_way > 0)
        event_base_loop(node.base, EVLOOP_ONCE);
    /* An answer to another daemon is sent in the turn after it was given. */
    event_base_loop(node.base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
}

/* Loading, which is done before the loop runs */

static void load_journal(const struct stored_map *stored, int64_t *modified)
{
    struct buffer bytes = {0};
    struct published_map *map = stored->map;
    struct file_name journal = make_name(map->id, JOURNAL_SUFFIX);
    /* A map that has had no launch has no journal. */
    read_file(journal.text, &bytes, modified);
    map->journal_size = statefile_replay_journal(stored, bytes.data, bytes.size);
    map->journal_torn = map->journal_size < bytes.size;
    if (map->journal_torn)
        log_line(LOG_WARNING, "%s/%s is torn; later receipts are lost", folder_path, journal.text);
    buffer_release(&bytes);
}

static void set_aside_damaged(const char *name, const char *why)
{
    struct file_name damaged = make_name(name, DAMAGED_SUFFIX);
    renameat(folder_fd, name, folder_fd, damaged.text);
    log_line(LOG_ERR, "%s/%s is damaged (%s); set aside as %s", folder_path, name, why,
             damaged.text);
}

/* Returns as statefile_decode_map does. */
static int read_map_file(const char *name, struct stored_map *stored, int64_t *modified,
                         struct error *error)
{
    struct buffer bytes = {0};
    int result;
    if (read_file(name, &bytes, modified) < 0)
        result = error_set(error, "%m");
    else
        result = statefile_decode_map(bytes.data, bytes.size, stored, error);
    buffer_release(&bytes);
    return result;
}

/* Returns -1 only for a file from a newer rankenv. */
static int load_map(const char *name, struct error *error)
{
    struct stored_map stored = {0};
    int64_t modified = 0;
    int result = read_map_file(name, &stored, &modified, error);
    if (result == STATEFILE_TOO_NEW)
        return error_prefix(error, "%s/%s is from a newer rankenv: ", folder_path, name);
    if (!stored.map) {
        set_aside_damaged(name, error->text);
        return 0;
    }
    if (strncmp(name, stored.map->id, MAP_ID_LENGTH) == 0) {
        load_journal(&stored, &modified);
        /* Each update and each launch writes to one of the two files. */
        stored.map->used_at = modified;
        store_add(stored.map);
    } else {
        set_aside_damaged(name, "it holds another map");
        store_discard(stored.map);
    }
    statefile_release_map(&stored);
    return 0;
}

static int load_maps(DIR *listing, struct error *error)
{
    const struct dirent *entry;
    while ((entry = readdir(listing))) {
        if (!has_suffix(entry->d_name, MAP_SUFFIX))
            continue;
        if (load_map(entry->d_name, error) < 0)
            return -1;
    }
    return 0;
}

/* Whether a crash left the file behind, in the middle of a save or a removal. */
static bool is_leftover(const char *name)
{
    if (has_suffix(name, MAP_TEMPORARY_SUFFIX) || has_suffix(name, JOURNAL_TEMPORARY_SUFFIX))
        return true;
    struct file_name id = make_name(name, "");
    return has_suffix(name, JOURNAL_SUFFIX) && !store_find(id.text);
}

/* Removes leftovers, and reports the damaged files of this start and of earlier ones. */
static void tidy_folder(DIR *listing)
{
    size_t damaged = 0;
    const struct dirent *entry;
    rewinddir(listing);
    while ((entry = readdir(listing))) {
        if (has_suffix(entry->d_name, DAMAGED_SUFFIX))
            damaged++;
        else if (is_leftover(entry->d_name))
            unlinkat(folder_fd, entry->d_name, 0);
    }
    if (damaged == 0)
        return;
    struct error problem;
    error_set(&problem, "%zu damaged map%s set aside as %s/*" DAMAGED_SUFFIX, damaged,
              damaged == 1 ? " is" : "s are", folder_path);
    damage_problem = xstrdup(problem.text);
}

static int lock_folder(struct error *error)
{
    struct stat status;
    if (mkdir(folder_path, 0700) < 0 && errno != EEXIST)
        return error_set(error, "can't create state_dir %s: %m", folder_path);
    folder_fd = open(folder_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0 || fstat(folder_fd, &status) < 0)
        return error_set(error, "can't open state_dir %s: %m", folder_path);
    if (status.st_uid != node.uid || fchmod(folder_fd, 0700) < 0)
        return error_set(error, "state_dir %s must belong to the service's user", folder_path);

    /* A daemon that was just killed may still have the lock. */
    int64_t deadline = io_now_ms() + LOCK_TIMEOUT_MS;
    while (flock(folder_fd, LOCK_EX | LOCK_NB) < 0) {
        if (io_now_ms() > deadline)
            return error_set(error, "another rankenvd uses state_dir %s", folder_path);
        io_sleep_ms(LOCK_RETRY_MS);
    }
    return 0;
}

int state_open(const char *path, struct error *error)
{
    static const struct store_backend backend = {
        .save = start_save, .remove = start_removal, .journal = journal_report};
    folder_path = xstrdup(path);
    if (lock_folder(error) < 0)
        return -1;
    DIR *listing = opendir(path);
    if (!listing)
        return error_set(error, "can't read state_dir %s: %m", path);

    store_set_backend(&backend);
    int result = load_maps(listing, error);
    if (result == 0)
        tidy_folder(listing);
    closedir(listing);
    return result;
}

const char *state_storage_problem(void)
{
    return storage_problem;
}

const char *state_damage_problem(void)
{
    return damage_problem;
}

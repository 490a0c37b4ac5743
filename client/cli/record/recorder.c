/* The recorder is a fork of rankenv with a session of its own, so that Ctrl-C ends the job and not
 * its record. A record that it can't finish is left without its last newline, which tells a reader
 * that it was cut off. */
#include "client/cli/record/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/record/format.h"
#include "client/cli/record/writer.h"
#include "client/inject/map_stack.h"
#include "client/rpc/user_state.h"
#include "proto/map/template.h"
#include "proto/record/capture.h"
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"

#define KEY_FILE "/record.key"
#define KEY_HEADING "rankenv-record-key 1\n"

enum {
    KEY_NAME_LENGTH = MAP_ID_LENGTH,
    KEY_LENGTH = 4 * MAP_ID_LENGTH,
    /* Longer than a map can go unused. */
    COLLECT_TIMEOUT_MS = 8 * 24 * 3600 * 1000,
    /* How long a site daemon may be away, as for an upgrade. */
    MAX_OUTAGE_MS = 60 * 1000,
    RETRY_MS = 100,
    FILE_FD = 3,
    DAEMON_FD = 4,
};

/* The key of the digests, in hex. Its name goes into the record, so that diff can tell whether two
 * records' digests can be compared. */
struct record_key {
    char name[KEY_NAME_LENGTH + 1];
    char secret[KEY_LENGTH + 1];
};

struct recording {
    const char *path;
    const char *ticket;
    int fd;
    bool ends_in_newline; /* the file does */
    struct daemon daemon;
    struct record_key key;
    Wire__Recording wire;
    struct record_writer writer;
};

static bool read_key(const char *path, struct record_key *key)
{
    struct buffer text = {.cap = sizeof KEY_HEADING + sizeof *key};
    struct record_key found;
    io_read_file(path, &text);
    bool is_key = sscanf(buffer_text(&text), KEY_HEADING "%16[0-9a-f] %64[0-9a-f]", found.name,
                         found.secret) == 2 &&
                  strlen(found.secret) == KEY_LENGTH;
    if (is_key)
        *key = found;
    buffer_release(&text);
    return is_key;
}

/* The file gets its name by link(), so that two who make it at once both get the winner's key. If
 * it can't be kept, the new key serves this one record. */
static int load_key(struct record_key *key, struct error *error)
{
    char path[PATH_MAX];
    bool has_folder = user_state_folder(head_env(), path);
    if (has_folder)
        text_copy(path + strlen(path), sizeof KEY_FILE, KEY_FILE);
    if (has_folder && read_key(path, key))
        return 0;

    if (ticket_new_id(key->name, error) < 0)
        return -1;
    for (size_t filled = 0; filled < KEY_LENGTH; filled += MAP_ID_LENGTH)
        if (ticket_new_id(key->secret + filled, error) < 0)
            return -1;
    if (!has_folder)
        return 0;
    char *temporary = xasprintf("%s.%s", path, key->name);
    char *text = xasprintf(KEY_HEADING "%s %s\n", key->name, key->secret);
    io_make_parents(temporary, S_IRWXU);
    if (user_state_write_new(temporary, text, strlen(text)) == 0 && link(temporary, path) < 0)
        read_key(path, key);
    unlink(temporary);
    free(temporary);
    free(text);
    return 0;
}

static bool is_record(const char *path)
{
    char start[sizeof "{\"" RECORD_MARK] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t count = read(fd, start, sizeof start - 1);
    close(fd);
    /* An empty file counts, and so does one that a full disk has cut short. */
    return count >= 0 && memcmp(start, "{\"" RECORD_MARK, (size_t)count) == 0;
}

/* An old record is removed and not emptied, since its recorder may still have it open. Returns the
 * descriptor, or -1 with errno set. */
static int create_file(const char *path, struct error *error)
{
    struct stat status;
    char real[PATH_MAX];
    const char *target = path;
    if (stat(path, &status) == 0 && (S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode))) {
        errno = 0;
        if (S_ISFIFO(status.st_mode) || !is_record(path)) {
            error_set(error, "--record won't overwrite %s, which is not a record", path);
            return error_set_hint(error, "choose another name");
        }
        if (realpath(path, real) && unlink(real) == 0)
            target = real;
    }
    int fd = open(target, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return error_set(error, "can't write the record %s: %m", path);
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        fchmod(fd, S_IRUSR | S_IWUSR);
    return fd;
}

struct secret_search {
    struct trace *trace;
    struct table names; /* that the rules so far have given a secret */
};

static int stop_at_secret(void *arg, const char *name, struct error *error)
{
    struct secret_search *search = arg;
    const char *value = env_get(search->trace->before, name);
    bool is_secret = value && trace_secrecy(search->trace, name, value) != SECRECY_NONE;
    return is_secret || table_get(&search->names, name) ? -1 : 0;
}

static bool gives_secret(struct secret_search *search, const struct map_rule *rule)
{
    struct error unused;
    if (!map_kind_has_value(rule->kind))
        return false;
    return trace_secrecy(search->trace, rule->name, rule->value) != SECRECY_NONE ||
           (map_rule_expands(rule) &&
            template_scan(rule->value, stop_at_secret, search, &unused) < 0);
}

/* A rule's value may hold a secret of this shell that no node knows to look for. */
static void list_secret_names(struct recording *recording, struct trace *trace)
{
    struct secret_search search = {.trace = trace};
    struct buffer hashes = {0};
    for (const struct traced_map *each = STAILQ_FIRST(&trace->maps); each;
         each = STAILQ_NEXT(each, link)) {
        for (size_t i = 0; i < map_rule_count(each->map); i++) {
            const struct map_rule *rule = map_rule_at(each->map, i);
            if (!gives_secret(&search, rule))
                continue;
            check_oom_status(table_put(&search.names, rule->name, (void *)rule));
            char *name = xasprintf("%s%s", rule->kind == MAP_FALLBACK ? PROPERTY_PUBLISHERS : "",
                                   rule->name);
            check_oom_status(
                buffer_append(&hashes, &(uint64_t){table_hash(name)}, sizeof(uint64_t)));
            free(name);
        }
    }
    Wire__Recording *wire = &recording->wire;
    wire->n_secret_names = hashes.size / sizeof(uint64_t);
    wire->secret_names = memcpy(check_oom(arena_alloc(&recording->writer.arena, hashes.size + 1)),
                                buffer_text(&hashes), hashes.size);
    qsort(wire->secret_names, wire->n_secret_names, sizeof(uint64_t), capture_compare_hashes);
    buffer_release(&hashes);
    table_release(&search.names);
}

/* Ranks are likely to have what the maps make of this shell's environment. */
static int start_writer(struct recording *recording, struct error *error)
{
    const struct map *maps[MAP_STACK_MAX_MAPS + 1];
    struct map_stack stack = {0};
    struct trace trace = {0};
    int result = map_stack_fetch(&stack, recording->ticket, head_env(), error);
    if (result == 0) {
        map_stack_list_maps(&stack, maps);
        result = trace_apply_all(&trace, maps, stack.count, NULL, head_unmapped_env(), error);
    }
    if (result == 0) {
        const Wire__Snapshot *head = capture_snapshot(&trace, &FACTS_NONE, trace.innermost->result,
                                                      &(struct captured_process){0}, &stack.arena);
        record_writer_init(&recording->writer, recording->key.name, head, &recording->wire);
        list_secret_names(recording, &trace);
        /* The innermost map's daemon has been found, and its connection is not needed for more. */
        recording->daemon = stack.maps[stack.count - 1].daemon;
        stack.maps[stack.count - 1].daemon.fd = -1;
        recording->daemon.choice.start = false;
    }
    trace_release(&trace);
    map_stack_release(&stack);
    return result;
}

static int attach(struct recording *recording, struct error *error)
{
    struct arena arena = {0};
    Wire__Attach request = WIRE__ATTACH__INIT;
    request.map = (char *)recording->ticket;
    request.recording = &recording->wire;
    const Wire__Message *reply = daemon_ask(&recording->daemon, MESSAGE(ATTACH, attach, &request),
                                            WIRE__MESSAGE__BODY_DONE, 0, &arena, error);
    arena_release(&arena);
    return reply ? 0 : -1;
}

static int write_lines(struct recording *recording, struct error *error)
{
    struct buffer *out = &recording->writer.out;
    sighandler_t old_action = signal(SIGXFSZ, SIG_IGN);
    off_t start = lseek(recording->fd, 0, SEEK_CUR);
    int result = io_write_all(recording->fd, out->data, out->size);
    if (result < 0)
        error_set(error, "%m");
    off_t written = lseek(recording->fd, 0, SEEK_CUR) - start;
    if (written > 0)
        recording->ends_in_newline = buffer_text(out)[written - 1] == '\n';
    signal(SIGXFSZ, old_action);
    buffer_truncate(out, 0);
    return result;
}

static void give_up(const struct recording *recording, const struct error *cause)
{
    off_t size = lseek(recording->fd, 0, SEEK_CUR);
    if (size > 0 && recording->ends_in_newline)
        (void)!ftruncate(recording->fd, size - 1);
    log_error("warning: the record %s is cut off (%s); the job goes on without it", recording->path,
              cause->text);
}

/* Waits for snapshots, and writes them. Returns 1 if more may come, 0 if the map has ended, or -1.
 */
static int collect(struct recording *recording, struct arena *arena, struct error *error)
{
    struct daemon *daemon = &recording->daemon;
    const Wire__Message *reply =
        daemon_ask(daemon, BARE_MESSAGE(COLLECT, collect), WIRE__MESSAGE__BODY_COLLECTED,
                   COLLECT_TIMEOUT_MS, arena, error);
    for (size_t i = 0; reply && i < reply->collected->n_reports; i++) {
        ProtobufCBinaryData packed = reply->collected->reports[i];
        const Wire__Report *report =
            frame_unpack(&wire__report__descriptor, packed.data, packed.len, arena, error);
        if (report)
            record_writer_add(&recording->writer, report);
    }
    if (reply)
        return write_lines(recording, error) < 0 ? -1 : 1;

    /* A site daemon that restarts keeps the map, but not its recorder. */
    int64_t deadline = io_now_ms() + MAX_OUTAGE_MS;
    while (daemon->cause == WIRE__CAUSE__STALE ||
           (daemon->cause == WIRE__CAUSE__UNREACHABLE && daemon->choice.site)) {
        if (attach(recording, error) == 0)
            return 1;
        if (io_now_ms() > deadline)
            return -1;
        io_sleep_ms(RETRY_MS);
    }
    return daemon->cause == WIRE__CAUSE__REFUSED ? -1 : 0;
}

/* Keeps only the file and the daemon. The connection that holds the map must end with its owner. */
static void leave_caller(struct recording *recording, enum recorder_purpose purpose)
{
    setsid();
    prctl(PR_SET_NAME, "rankenv-record");
    signal(SIGPIPE, SIG_IGN);
    /* It may run for days, and must not keep a file system busy. */
    (void)!chdir("/");
    int file = fcntl(recording->fd, F_DUPFD, DAEMON_FD + 1);
    int daemon = fcntl(recording->daemon.fd, F_DUPFD, DAEMON_FD + 1);
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    if (purpose == RECORDER_FOR_SHELL)
        dup2(null, STDERR_FILENO);
    recording->fd = dup2(file, FILE_FD);
    recording->daemon.fd = dup2(daemon, DAEMON_FD);
    process_close_from(DAEMON_FD + 1);
}

static _Noreturn void run_recorder(struct recording *recording, enum recorder_purpose purpose)
{
    struct error error;
    int result;
    leave_caller(recording, purpose);
    do {
        struct arena arena = {0};
        result = collect(recording, &arena, &error);
        arena_release(&arena);
    } while (result > 0);
    if (result < 0)
        give_up(recording, &error);
    _exit(0);
}

static int fork_recorder(struct recorder *recorder, struct recording *recording,
                         enum recorder_purpose purpose, struct error *error)
{
    if (load_key(&recording->key, error) < 0 || start_writer(recording, error) < 0)
        return -1;
    recording->wire.key = (ProtobufCBinaryData){KEY_LENGTH, (uint8_t *)recording->key.secret};
    if (write_lines(recording, error) < 0) {
        give_up(recording, error);
        return 0;
    }
    if (attach(recording, error) < 0)
        return error_prefix(error, "can't record: ");
    pid_t pid = fork();
    if (pid == 0)
        run_recorder(recording, purpose);
    if (pid < 0)
        return error_set(error, "can't start the recorder: %m");
    recorder->pid = pid;
    return 0;
}

int recorder_start(struct recorder *recorder, const char *path, const char *ticket,
                   enum recorder_purpose purpose, struct error *error)
{
    struct recording recording = {
        .path = path, .ticket = ticket, .daemon.fd = -1, .wire = WIRE__RECORDING__INIT};
    recorder->pid = 0;
    if (!*path || *path == '-')
        return error_set(error, "--record takes the name of a file, not '%s'", path);
    recording.fd = create_file(path, error);
    if (recording.fd < 0 && errno != ENOSPC && errno != EDQUOT)
        return -1;
    if (recording.fd < 0) {
        log_error("warning: %s; the job goes on without it", error->text);
        return 0;
    }
    int result = fork_recorder(recorder, &recording, purpose, error);
    close(recording.fd);
    daemon_close(&recording.daemon);
    record_writer_release(&recording.writer);
    return result;
}

void recorder_wait(struct recorder *recorder)
{
    if (recorder->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(recorder->pid, NULL, 0));
    recorder->pid = 0;
}

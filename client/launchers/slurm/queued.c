#include "client/launchers/slurm/queued.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "client/inject/publish.h"
#include "client/launchers/hooks.h"
#include "client/rpc/maps.h"
#include "proto/map/map.pb-c.h"
#include "proto/util/capture.h"
#include "proto/util/io.h"
#include "proto/util/text.h"

#define NOTE_SUFFIX ".job"
#define EXPORT_VARIABLE "SLURM_EXPORT_ENV"

enum {
    FORMAT = 1,
    SLURM_TIMEOUT_MS = 5000,
    SWEEP_INTERVAL_S = 60,
    /* For a file whose job sbatch didn't name, and which never started. */
    MAX_UNNAMED_S_LENGTH = 90 * 24 * 3600,
    WORD_SIZE = 128,
};

/* The folder of all our state, with room left for the names in it. */
static bool find_state_folder(const struct env *env, char path[PATH_MAX])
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
            capture_account(NULL, ACCOUNT_HOME, &found);
        buffer_add_text(&found, found.size ? "/.local/state" : "");
    }
    bool fits = found.size && snprintf(path, PATH_MAX, "%s/rankenv", found.data) < PATH_MAX - 64;
    buffer_release(&found);
    return fits;
}

static void make_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

static int write_new(const char *path, const void *data, size_t size)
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

static int encode(const struct map *map, struct buffer *bytes, ProtobufCBinaryData *place,
                  struct error *error)
{
    int result = map_encode(map, bytes, error);
    *place = (ProtobufCBinaryData){bytes->size, (uint8_t *)bytes->data};
    return result;
}

/* Maps are joined where they can be, so that a long chain of jobs stays within the limit on depth.
 */
static int pack(struct map_stack *stack, struct buffer *out, struct error *error)
{
    struct buffer bytes[MAP_STACK_MAX_MAPS + 1] = {0};
    ProtobufCBinaryData maps[MAP_STACK_MAX_MAPS + 1];
    Stored__Queued queued = STORED__QUEUED__INIT;
    queued.format = FORMAT;
    queued.maps = maps;
    int result = 0;
    for (size_t i = !stack->maps[0].ticket; result == 0 && i < stack->count; queued.n_maps++) {
        struct map *map = stack->maps[i++].map;
        for (; result == 0 && i < stack->count &&
               (!map_rule_count(map) || map_can_join(map, stack->maps[i].map));
             i++)
            if (map_rule_count(map))
                result = map_extend(map, stack->maps[i].map, error);
            else
                map = stack->maps[i].map;
        if (result == 0)
            result = encode(map, &bytes[queued.n_maps], &maps[queued.n_maps], error);
    }
    uint8_t *space =
        result < 0 ? NULL : buffer_extend(out, stored__queued__get_packed_size(&queued));
    if (space)
        stored__queued__pack(&queued, space);
    else if (result == 0)
        result = error_no_memory(error);
    for (size_t i = 0; i < queued.n_maps; i++)
        buffer_release(&bytes[i]);
    return result;
}

int queued_store(struct map_stack *stack, const struct env *env, char path[PATH_MAX],
                 struct error *error)
{
    char id[MAP_ID_LENGTH + 1];
    struct buffer bytes = {0};
    if (!find_state_folder(env, path))
        return error_set(error, "the job's map is kept in your home folder; set HOME");
    if (ticket_new_id(id, error) < 0 || pack(stack, &bytes, error) < 0)
        return -1;
    snprintf(path + strlen(path), PATH_MAX - strlen(path), "/queued/%s", id);
    make_folders(path);
    int result = write_new(path, bytes.data, bytes.size);
    if (result < 0)
        error_set(error,
                  "can't keep the job's map in %s: %m; set XDG_STATE_HOME to a folder that the "
                  "nodes see",
                  path);
    buffer_release(&bytes);
    return result;
}

/* Clusters often share home folders, and each numbers its own jobs. Empty if it can't be told. */
static void find_cluster(char name[WORD_SIZE])
{
    struct buffer settings = {0};
    const char *own = getenv("SLURM_CLUSTER_NAME");
    text_copy(name, WORD_SIZE, own ? own : "");
    if (*name)
        return;
    capture_output((char *[]){"scontrol", "show", "config", NULL}, SLURM_TIMEOUT_MS, &settings);
    const char *line = strstr(buffer_text(&settings), "\nClusterName ");
    if (line)
        sscanf(line, " ClusterName = %127s", name);
    buffer_release(&settings);
}

void queued_note_job(const char *path, const char *cluster, const char *job)
{
    char own[WORD_SIZE];
    char note_path[PATH_MAX + sizeof NOTE_SUFFIX];
    char note[2 * WORD_SIZE + 2];
    snprintf(note_path, sizeof note_path, "%s" NOTE_SUFFIX, path);
    if (access(note_path, F_OK) == 0)
        return;
    if (!cluster)
        find_cluster(own);
    int size = snprintf(note, sizeof note, "%.127s %.127s\n", cluster ? cluster : own, job);
    if (*note != ' ')
        write_new(note_path, note, (size_t)size);
}

static Stored__Queued *load(const char *path, struct error *error)
{
    struct stat status;
    struct buffer bytes = {.cap = (size_t)(MAP_STACK_MAX_MAPS + 1) * MAP_MAX_BYTES};
    Stored__Queued *queued = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0 || io_read_all(fd, &bytes) < 0)
        error_set(error,
                  "can't read this job's map in %s: %m; submit it with XDG_STATE_HOME set to a "
                  "folder that the nodes see",
                  path);
    else if (status.st_uid != geteuid())
        error_set(error, "this job's map in %s is another user's", path);
    else if (!(queued = stored__queued__unpack(NULL, bytes.size, (const uint8_t *)bytes.data)))
        error_set(error, "this job's map in %s is damaged; submit it again", path);
    if (fd >= 0)
        close(fd);
    buffer_release(&bytes);
    if (!queued || (queued->format == FORMAT && queued->n_maps && !queued->base.n_unknown_fields))
        return queued;
    error_set(error, "this job's map in %s is %s", path,
              queued->format > FORMAT ? "of a newer rankenv; use one version on all nodes"
                                      : "damaged; submit it again");
    stored__queued__free_unpacked(queued, NULL);
    return NULL;
}

/* The map that `env` carries becomes the outer one, and then `env` carries this. */
static int publish(ProtobufCBinaryData encoded, struct env *env, pid_t script, struct error *error)
{
    struct arena arena = {0};
    struct daemon daemon;
    struct map *map = map_decode(encoded.data, encoded.len, error);
    if (!map)
        return -1;
    map_mark_inherited(map);
    const Wire__Summary *summary =
        maps_publish(&daemon, map, &(struct publication){.ends_with = script}, env, &arena, error);
    if (summary)
        env_set(env, TICKET_VARIABLE, summary->ticket);
    daemon_close(&daemon);
    arena_release(&arena);
    map_destroy(map);
    return summary ? 0 : -1;
}

/* Slurm hands the list for --export on to the job's own steps. */
static void restore_exports(struct env *env)
{
    const char *list = env_get(env, EXPORT_VARIABLE);
    const char *own = list ? text_after(list, QUEUED_EXPORTS) : NULL;
    if (own)
        env_set(env, EXPORT_VARIABLE, *own ? own + 1 : "NONE");
}

int queued_resume(struct env *env, pid_t script, struct error *error)
{
    const char *path = env_get(env, QUEUED_VARIABLE);
    const char *job =
        env_get(env, env_get(env, "SLURM_ARRAY_JOB_ID") ? "SLURM_ARRAY_JOB_ID" : "SLURM_JOB_ID");
    Stored__Queued *queued = load(path, error);
    if (!queued)
        return -1;
    if (job)
        queued_note_job(path, env_get(env, "SLURM_CLUSTER_NAME"), job);
    env_unset(env, QUEUED_VARIABLE);
    hooks_disarm(env);
    restore_exports(env);
    int result = 0;
    for (size_t i = 0; result == 0 && i < queued->n_maps; i++)
        result = publish(queued->maps[i], env, script, error);
    stored__queued__free_unpacked(queued, NULL);
    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (result < 0 || map_stack_apply_common(ticket, env, &(bool){false}, error) < 0)
        return -1;
    return hooks_turn_on(env, ticket, error);
}

/* Gives "\nJOB\nJOB\n...end\n". The variables would hide some. Slurm remembers a job for some
 * minutes after its end, and so long it can be requeued. */
static bool list_jobs(struct buffer *jobs)
{
    char code[] =
        "unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS "
        "SQUEUE_USERS SLURM_CLUSTERS; "
        "squeue --all --noheader --states=all --user=\"$(id -u)\" --format=%F && echo end";
    buffer_add_char(jobs, '\n');
    capture_output((char *[]){"sh", "-c", code, NULL}, SLURM_TIMEOUT_MS, jobs);
    return !jobs->failed && strstr(jobs->data, "\nend\n");
}

static int is_map_file(const struct dirent *entry)
{
    return strlen(entry->d_name) == MAP_ID_LENGTH &&
           strspn(entry->d_name, "0123456789abcdef") == MAP_ID_LENGTH;
}

static time_t age_of(const char *path)
{
    struct stat status;
    return stat(path, &status) < 0 ? -1 : time(NULL) - status.st_mtime;
}

struct kept {
    char cluster[WORD_SIZE];
    char job[WORD_SIZE + 2]; /* between line ends; empty if it isn't known */
};

static void read_note(const char *path, struct kept *kept)
{
    char job[WORD_SIZE];
    struct buffer note = {.cap = sizeof *kept};
    io_read_file(path, &note);
    if (strchr(buffer_text(&note), '\n') &&
        sscanf(note.data, "%127s %127s", kept->cluster, job) == 2)
        snprintf(kept->job, sizeof kept->job, "\n%s\n", job);
    buffer_release(&note);
}

/* The notes are read first, so each names a job that was queued before Slurm is asked. */
static void sweep_folder(const char *folder, struct dirent **entries, int count)
{
    char cluster[WORD_SIZE];
    char path[2 * PATH_MAX];
    struct buffer jobs = {0};
    struct kept *kept = calloc((size_t)count, sizeof *kept);
    for (int i = 0; kept && i < count; i++) {
        snprintf(path, sizeof path, "%s/%s" NOTE_SUFFIX, folder, entries[i]->d_name);
        read_note(path, &kept[i]);
    }
    find_cluster(cluster);
    bool is_known = kept && *cluster && list_jobs(&jobs);
    for (int i = 0; is_known && i < count; i++) {
        int length = snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        if (*kept[i].job ? strcmp(kept[i].cluster, cluster) != 0 || strstr(jobs.data, kept[i].job)
                         : age_of(path) < MAX_UNNAMED_S_LENGTH)
            continue;
        unlink(path);
        text_copy(path + length, sizeof path - (size_t)length, NOTE_SUFFIX);
        unlink(path);
    }
    free(kept);
    buffer_release(&jobs);
}

void queued_sweep(const struct env *env, bool now)
{
    char state[PATH_MAX];
    char folder[PATH_MAX + sizeof "/queued"];
    struct dirent **entries;
    if (!find_state_folder(env, state))
        return;
    /* The time of the folder itself says when the last sweep was. */
    time_t since = age_of(state);
    if (since < 0 || (!now && since < SWEEP_INTERVAL_S))
        return;
    utimensat(AT_FDCWD, state, NULL, 0);
    snprintf(folder, sizeof folder, "%s/queued", state);
    int count = scandir(folder, &entries, is_map_file, NULL);
    if (count < 0)
        return;
    if (count > 0)
        sweep_folder(folder, entries, count);
    while (count > 0)
        free(entries[--count]);
    free(entries);
}

/* The maps are in STATE/rankenv/queued/ID, as a Stored__Queued, and ID.job holds "CLUSTER JOB".
 * Both files are created once and never changed, since nodes share the folder. */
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
#include "client/rpc/user_state.h"
#include "proto/map/map.pb-c.h"
#include "proto/util/io.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

#define JOB_SUFFIX ".job"
#define EXPORT_VARIABLE "SLURM_EXPORT_ENV"

enum {
    FILE_FORMAT = 1,
    SLURM_TIMEOUT_MS = 5000,
    REAP_INTERVAL_S = 60,
    /* How long a file is kept if sbatch didn't name its job, and the job never started. */
    MAX_UNNAMED_AGE_S = 90 * 24 * 3600,
    WORD_SIZE = 128, /* the formats below spell out 127 */
};

/* Joins the map at *next with those after it, as far as they can be joined, so that a long chain
 * of jobs stays within the limit on nesting. Moves *next past them. Returns one of the stack's own
 * maps, or NULL. */
static struct map *join_maps(struct map_stack *stack, size_t *next, struct error *error)
{
    struct map *joined = stack->maps[(*next)++].map;
    for (; *next < stack->count; ++*next) {
        struct map *inner = stack->maps[*next].map;
        if (map_rule_count(joined) == 0)
            joined = inner;
        else if (!map_can_join(joined, inner))
            break;
        else if (map_extend(joined, inner, error) < 0)
            return NULL;
    }
    return joined;
}

static int pack_maps(struct map_stack *stack, struct buffer *out, struct error *error)
{
    struct buffer encoded[MAP_STACK_MAX_MAPS + 1] = {0};
    ProtobufCBinaryData maps[MAP_STACK_MAX_MAPS + 1];
    Stored__Queued queued = STORED__QUEUED__INIT;
    size_t next = stack->maps[0].ticket ? 0 : 1; /* past the site's rules */
    int result = -1;

    queued.format = FILE_FORMAT;
    queued.maps = maps;
    while (next < stack->count) {
        struct buffer *bytes = &encoded[queued.n_maps];
        const struct map *map = join_maps(stack, &next, error);
        if (!map || map_encode(map, bytes, error) < 0)
            goto out;
        maps[queued.n_maps++] = message_bytes(bytes);
    }
    uint8_t *space = buffer_extend(out, stored__queued__get_packed_size(&queued));
    if (!space) {
        error_no_memory(error);
        goto out;
    }
    stored__queued__pack(&queued, space);
    result = 0;
out:
    for (size_t i = 0; i < COUNT_OF(encoded); i++)
        buffer_release(&encoded[i]);
    return result;
}

int queued_store(struct map_stack *stack, const struct env *env, char path[PATH_MAX],
                 struct error *error)
{
    char id[MAP_ID_LENGTH + 1];
    struct buffer bytes = {0};
    if (!user_state_folder(env, path))
        return error_set(error, "the job's map is kept in your home folder; set HOME");
    if (ticket_new_id(id, error) < 0)
        return -1;
    if (pack_maps(stack, &bytes, error) < 0)
        return -1;
    snprintf(path + strlen(path), PATH_MAX - strlen(path), "/queued/%s", id);
    io_make_parents(path, S_IRWXU);
    int result = user_state_write_new(path, bytes.data, bytes.size);
    if (result < 0)
        error_set(error,
                  "can't keep the job's map in %s: %m; set XDG_STATE_HOME to a folder that the "
                  "nodes see",
                  path);
    buffer_release(&bytes);
    return result;
}

/* Clusters often share home folders, and each numbers its own jobs. `name` is left empty if
 * Slurm doesn't say. */
static void find_cluster(char name[WORD_SIZE])
{
    struct buffer settings = {0};
    const char *own = getenv("SLURM_CLUSTER_NAME");
    text_copy(name, WORD_SIZE, own ? own : "");
    if (*name)
        return;
    subprocess_tool_output((char *[]){"scontrol", "show", "config", NULL}, SLURM_TIMEOUT_MS,
                           &settings);
    const char *line = strstr(buffer_text(&settings), "\nClusterName ");
    if (line)
        sscanf(line, " ClusterName = %127s", name);
    buffer_release(&settings);
}

void queued_record_job(const char *path, const char *cluster, const char *job)
{
    char own[WORD_SIZE];
    char job_path[PATH_MAX + sizeof JOB_SUFFIX];
    char text[2 * WORD_SIZE + 2];
    snprintf(job_path, sizeof job_path, "%s" JOB_SUFFIX, path);
    if (access(job_path, F_OK) == 0)
        return;
    if (!cluster) {
        find_cluster(own);
        cluster = own;
    }
    if (!*cluster)
        return;
    int size = snprintf(text, sizeof text, "%.127s %.127s\n", cluster, job);
    user_state_write_new(job_path, text, (size_t)size);
}

static int read_map_file(const char *path, struct buffer *bytes, struct error *error)
{
    struct stat status;
    int result = 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0 || io_read_all(fd, bytes) < 0)
        result = error_set(error,
                           "can't read this job's map in %s: %m; submit it with XDG_STATE_HOME "
                           "set to a folder that the nodes see",
                           path);
    else if (status.st_uid != geteuid())
        result = error_set(error, "this job's map in %s is another user's", path);
    if (fd >= 0)
        close(fd);
    return result;
}

/* Returns a message for the caller to free, or NULL. */
static Stored__Queued *load_maps(const char *path, struct error *error)
{
    struct buffer bytes = {.cap = (size_t)(MAP_STACK_MAX_MAPS + 1) * MAP_MAX_BYTES};
    if (read_map_file(path, &bytes, error) < 0) {
        buffer_release(&bytes);
        return NULL;
    }
    Stored__Queued *queued = stored__queued__unpack(NULL, bytes.size, (const uint8_t *)bytes.data);
    buffer_release(&bytes);
    if (queued && queued->format == FILE_FORMAT && queued->n_maps && !queued->base.n_unknown_fields)
        return queued;

    if (queued && queued->format > FILE_FORMAT)
        error_set(error, "this job's map in %s is of a newer rankenv; use one version on all nodes",
                  path);
    else
        error_set(error, "this job's map in %s is damaged; submit it again", path);
    if (queued)
        stored__queued__free_unpacked(queued, NULL);
    return NULL;
}

/* The map that `env` carries becomes the outer one, and then `env` carries this. */
static int publish_stored_map(ProtobufCBinaryData encoded, struct env *env, pid_t script,
                              struct error *error)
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

/* Slurm hands the list for --export on to the job's own steps, so our names are taken out again. */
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
    const char *job = env_get(env, "SLURM_ARRAY_JOB_ID");
    if (!job)
        job = env_get(env, "SLURM_JOB_ID");
    if (env_get(env, SPANK_PENDING_VARIABLE)) {
        error_set(error,
                  "this job needs the SPANK plugin for --rankenv, and its node hasn't loaded it");
        return error_set_hint(error, "submit it with rankenv -f FILE sbatch");
    }
    Stored__Queued *queued = load_maps(path, error);
    if (!queued)
        return -1;
    if (job)
        queued_record_job(path, env_get(env, "SLURM_CLUSTER_NAME"), job);
    env_unset(env, QUEUED_VARIABLE);
    hooks_disarm(env);
    restore_exports(env);
    int result = 0;
    for (size_t i = 0; result == 0 && i < queued->n_maps; i++)
        result = publish_stored_map(queued->maps[i], env, script, error);
    stored__queued__free_unpacked(queued, NULL);
    if (result < 0)
        return -1;

    bool left_out = false;
    const char *ticket = env_get(env, TICKET_VARIABLE);
    if (map_stack_apply_common(ticket, env, &left_out, error) < 0)
        return -1;
    return hooks_turn_on(env, ticket, error);
}

/* Appends the user's jobs as "\nJOB\nJOB\n...end\n", and returns whether the list is complete. The
 * variables that are unset would hide some. Slurm lists a job for some minutes after its end, for
 * as long as it can be requeued. */
static bool list_jobs(struct buffer *jobs)
{
    char code[] =
        "unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS "
        "SQUEUE_USERS SLURM_CLUSTERS; "
        "squeue --all --noheader --states=all --user=\"$(id -u)\" --format=%F && echo end";
    buffer_add_char(jobs, '\n');
    subprocess_tool_output((char *[]){"sh", "-c", code, NULL}, SLURM_TIMEOUT_MS, jobs);
    return !jobs->failed && strstr(jobs->data, "\nend\n");
}

static int is_map_file(const struct dirent *entry)
{
    return strlen(entry->d_name) == MAP_ID_LENGTH &&
           strspn(entry->d_name, "0123456789abcdef") == MAP_ID_LENGTH;
}

/* In seconds, or -1 if the file isn't there. */
static time_t file_age(const char *path)
{
    struct stat status;
    return stat(path, &status) < 0 ? -1 : time(NULL) - status.st_mtime;
}

/* The job that a map file belongs to. */
struct queued_job {
    char cluster[WORD_SIZE];
    char id[WORD_SIZE + 2]; /* between newlines, to be found in list_jobs; empty if unknown */
};

static void read_job_file(const char *path, struct queued_job *job)
{
    char id[WORD_SIZE];
    struct buffer text = {.cap = sizeof *job};
    io_read_file(path, &text);
    /* A line without its end is still being written. */
    if (strchr(buffer_text(&text), '\n') && sscanf(text.data, "%127s %127s", job->cluster, id) == 2)
        snprintf(job->id, sizeof job->id, "\n%s\n", id);
    buffer_release(&text);
}

static bool job_is_gone(const struct queued_job *job, const char *map_path, const char *cluster,
                        const char *listed)
{
    if (!*job->id)
        return file_age(map_path) >= MAX_UNNAMED_AGE_S;
    return strcmp(job->cluster, cluster) == 0 && !strstr(listed, job->id);
}

/* The job files are read before Slurm is asked. A job that one of them names was therefore queued
 * in time to be listed, and is gone if it isn't. */
static void reap_folder(const char *folder, struct dirent **entries, int count)
{
    char cluster[WORD_SIZE];
    char path[2 * PATH_MAX];
    struct buffer listed = {0};
    struct queued_job *jobs = calloc((size_t)count, sizeof *jobs);
    if (!jobs)
        return;
    for (int i = 0; i < count; i++) {
        snprintf(path, sizeof path, "%s/%s" JOB_SUFFIX, folder, entries[i]->d_name);
        read_job_file(path, &jobs[i]);
    }
    find_cluster(cluster);
    if (!*cluster || !list_jobs(&listed))
        goto out;
    for (int i = 0; i < count; i++) {
        int length = snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        if (!job_is_gone(&jobs[i], path, cluster, listed.data))
            continue;
        unlink(path);
        text_copy(path + length, sizeof path - (size_t)length, JOB_SUFFIX);
        unlink(path);
    }
out:
    free(jobs);
    buffer_release(&listed);
}

void queued_reap(const struct env *env, bool now)
{
    char state[PATH_MAX];
    char folder[PATH_MAX + sizeof "/queued"];
    struct dirent **entries;
    if (!user_state_folder(env, state))
        return;
    /* The state folder's own time says when this last ran. */
    time_t since = file_age(state);
    if (since < 0 || (!now && since < REAP_INTERVAL_S))
        return;
    utimensat(AT_FDCWD, state, NULL, 0);
    snprintf(folder, sizeof folder, "%s/queued", state);
    int count = scandir(folder, &entries, is_map_file, NULL);
    if (count < 0)
        return;
    if (count > 0)
        reap_folder(folder, entries, count);
    while (count > 0)
        free(entries[--count]);
    free(entries);
}

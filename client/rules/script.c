/* bash tells us two things. Its report has the environment before and after the script. Its
 * trace (set -x) has each command, and so shows a variable that was given the value which it had
 * already. The report also has the user's own commands as they were written, which shows what they
 * read. The descriptors and TRACE_MARK must agree with source.bash. */
#include "client/rules/script.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/rules/script_command.h"
#include "proto/map/map.h"
#include "proto/map/value.h"
#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

#define TRACE_MARK "\1\2"
#define COPY_PATH "/dev/fd/199" /* FIRST_FD + COPY */

/* Files in memory, which bash has from FIRST_FD on; scripts use the low descriptors themselves.
 * Unlike pipes they end when bash does, even if the script has left a process behind. */
enum {
    REPORT,
    TRACE,
    COPY, /* of the script, where bash can't read that as it is */
    FILE_COUNT,
    FIRST_FD = 197,
    MAX_OUTPUT_BYTES = 64 * 1024 * 1024, /* in each, so that a script without end fills no memory */
};

struct reported_command {
    const char *file;
    const char *line;
    const char *text;
};

struct script_job {
    const char *path;
    int files[FILE_COUNT];
    bool is_copied; /* bash reads COPY, and not `path` */
    struct env *per_rank;
    /* From the report, into which they point. Their files are NULL unless there was such a command.
     */
    struct reported_command failed;
    struct reported_command reads_rank;
    char rank_variable[TEMPLATE_MAX_NAME_LENGTH + 1]; /* that `reads_rank` reads */
    bool reached_end;
};

/* Whether the text starts with a BOM, or its first line ends with a CR. bash would take the BOM for
 * part of a command, and the CR of each line for part of a value. */
static bool is_from_windows(const char *text)
{
    return *text && (text[strcspn(text, "\r\n")] == '\r' || strchr("\xef\xfe\xff", *text));
}

/* Whether bash will find under this path what we have read. A pipe is empty by then, and a name
 * such as /dev/stdin means another file there. */
static bool can_be_reopened(const char *path)
{
    struct stat status;
    return !text_after(path, "/dev/") && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/* Checks the script, and copies it if bash can't read it as it is. */
static int prepare_script(struct script_job *job, struct error *error)
{
    struct buffer bytes = {.cap = MAP_MAX_BYTES};
    struct buffer decoded = {0};
    struct buffer *text = &bytes;
    int result = -1;
    if (textfile_load(job->path, &bytes, error) < 0)
        goto out;
    bool from_windows = is_from_windows(buffer_text(&bytes));
    if (from_windows) {
        text = &decoded;
        if (textfile_decode(job->path, bytes.data, bytes.size, text, error) < 0)
            goto out;
        /* A script that looks for its own folder would not find it from the copy. */
        if (strstr(buffer_text(text), "BASH_SOURCE")) {
            error_set(error,
                      "%s has Windows line ends or a BOM, which bash can't read; save it as "
                      "plain UTF-8 with LF",
                      job->path);
            goto out;
        }
    }
    job->is_copied = from_windows || !can_be_reopened(job->path);
    if (job->is_copied && io_write_all(job->files[COPY], text->data, text->size) < 0) {
        error_set(error, "can't copy %s: %m", job->path);
        goto out;
    }
    result = 0;
out:
    buffer_release(&bytes);
    buffer_release(&decoded);
    return result;
}

static int limit_file_size(int fd)
{
    if (ftruncate(fd, MAX_OUTPUT_BYTES) < 0)
        return -1;
    return fcntl(fd, F_ADD_SEALS, F_SEAL_GROW);
}

/* The caller closes those that are not -1, even after a failure. */
static int create_memory_files(struct script_job *job, struct error *error)
{
    for (int i = 0; i < FILE_COUNT; i++)
        job->files[i] = memfd_create("script", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    for (int i = 0; i < FILE_COUNT; i++)
        if (job->files[i] < 0 || (i != COPY && limit_file_size(job->files[i]) < 0))
            return error_set(error, "can't make a file in memory: %m");
    return 0;
}

/* The file's size is its limit, so the offset, which we share with bash, tells how much was
 * written. */
static int read_memory_file(int fd, struct buffer *into, struct error *error)
{
    off_t size = lseek(fd, 0, SEEK_CUR);
    char *space = size > 0 ? buffer_extend(into, (size_t)size) : NULL;
    if (size != 0 && (!space || pread(fd, space, (size_t)size, 0) != size))
        return error_set(error, "can't read what the script has set: %m");
    return 0;
}

/* Returns a status of waitpid, or -1. subprocess_wait would not tell a signal from an exit code. */
static int spawn_bash(const struct script_job *job, char *const *argv, char *const *envp,
                      struct error *error)
{
    if (!envp)
        return error_no_memory(error);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    struct subprocess bash = {
        .path = argv[0], .argv = argv, .envp = envp, .default_signals = &signals};
    for (int i = 0; i < FILE_COUNT; i++)
        subprocess_redirect(&bash, FIRST_FD + i, job->files[i]);
    /* Our input and output are the launcher's, or a shell's that evaluates them. */
    subprocess_redirect(&bash, STDIN_FILENO, SUBPROCESS_DEV_NULL);
    if (fcntl(STDERR_FILENO, F_GETFD) >= 0)
        subprocess_redirect(&bash, STDOUT_FILENO, STDERR_FILENO);

    pid_t child = subprocess_start(&bash, error);
    if (child < 0)
        return error_set(error, "--source needs %s, which can't be run: %m", argv[0]);
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return 0; /* where SIGCHLD is ignored there is no status, and the report alone tells */
    return status;
}

/* Returns as spawn_bash. */
static int run_bash(const struct script_job *job, const struct env *env, struct error *error)
{
    char driver[PATH_MAX];
    char script[PATH_MAX + 2];
    char dollar_zero[PATH_MAX + 8];
    if (install_path(INSTALL_HELPERS "/source.bash", driver, error) < 0)
        return -1;
    struct env *own = env_copy(env);
    if (!own)
        return error_no_memory(error);
    /* bash would look for a bare name along PATH. */
    snprintf(script, sizeof script, "%s%s", strchr(job->path, '/') ? "" : "./", job->path);
    /* Scripts find their folder by $0, and compare it with their own name to see whether they are
     * sourced. So $0 is another name in the script's folder. */
    snprintf(dollar_zero, sizeof dollar_zero, "%.*sbash", (int)(text_basename(script) - script),
             script);
    env_set(own, "RANKENV_SOURCE_FILE", job->is_copied ? COPY_PATH : script);
    char *argv[] = {
        "/bin/bash", "--norc", "-c", "_rankenv_driver=$1; shift; . \"$_rankenv_driver\"",
        dollar_zero, driver,   NULL};
    int status = spawn_bash(job, argv, env_array(own), error);
    env_destroy(own);
    return status;
}

static struct env *env_of_section(const struct script_effect *effect, const char *section)
{
    if (strcmp(section, "before") == 0)
        return effect->before;
    if (strcmp(section, "unloaded") == 0)
        return effect->unloaded;
    return effect->after;
}

/* Returns the entry at *at, and moves on to the next. Past the end it returns "". */
static char *next_entry(const struct buffer *report, size_t *at)
{
    char *entry = report->data + MIN(*at, report->size);
    *at += strlen(entry) + 1;
    return entry;
}

static struct reported_command next_command(const struct buffer *report, size_t *at)
{
    struct reported_command command;
    command.file = next_entry(report, at);
    command.line = next_entry(report, at);
    command.text = next_entry(report, at);
    return command;
}

static void note_command(struct script_job *job, struct reported_command command,
                         struct script_effect *effect)
{
    if (!job->reads_rank.file &&
        script_command_reads_rank(command.text, job->per_rank, job->rank_variable))
        job->reads_rank = command;
    script_command_note_values(command.text, job->per_rank, effect->appended);
}

/* source.bash describes the report, which is split in place. */
static void read_report(struct script_job *job, struct buffer *report, struct script_effect *effect)
{
    const char *section = "";
    for (size_t at = 0; at < report->size;) {
        char *entry = next_entry(report, &at);
        if (strcmp(entry, "=command") == 0) {
            note_command(job, next_command(report, &at), effect);
        } else if (strcmp(entry, "=failed") == 0) {
            job->failed = next_command(report, &at);
        } else if (*entry == '=') {
            section = entry + 1;
            job->reached_end |= strcmp(section, "end") == 0;
            effect->has_unloaded |= strcmp(section, "unloaded") == 0;
        } else {
            const char *name = strsep(&entry, "=");
            env_set(env_of_section(effect, section), name, entry);
        }
    }
}

/* Returns the next word of a traced command, which lasts until the next call, or NULL. */
static char *next_word(struct value_scanner *scanner, struct value *word)
{
    scanner->next += textfile_blanks(scanner->next);
    const char *start = scanner->next;
    if (value_read(scanner, word, &(struct error){0}) < 0 || scanner->next == start)
        return NULL;
    return word->text.size ? word->text.data : NULL;
}

static void note_assignment(struct script_effect *effect, char *word)
{
    const char *name = strsep(&word, "=");
    env_set(effect->assigned, name, word ? word : SCRIPT_ONLY_EXPORTED);
}

/* An assignment before a command is traced as one by itself is, but then the command follows it,
 * and not the trap of source.bash. */
static bool stands_alone(const char *command)
{
    while (value_starts_assignment(command)) {
        const char *mark = strstr(command, TRACE_MARK);
        if (!mark)
            return true;
        command = mark + strlen(TRACE_MARK);
    }
    return text_after(command, "_rankenv_");
}

/* Notes what one command of the trace assigns, exports or unsets. bash has expanded its words
 * and quoted them again. `word` is scratch space. */
static void read_traced_command(const char *command, struct value *word,
                                struct script_effect *effect)
{
    static const char *const exporting[] = {"export", "declare", "typeset", NULL};
    struct value_scanner scanner = {.next = command};
    char *text = next_word(&scanner, word);
    if (text && strcmp(text, "builtin") == 0)
        text = next_word(&scanner, word);
    if (!text)
        return;
    if (value_starts_assignment(text) && stands_alone(command))
        note_assignment(effect, text);
    bool unsets = strcmp(text, "unset") == 0;
    if (!unsets && !text_is_one_of(text, exporting))
        return;
    bool exports = strcmp(text, "export") == 0;
    bool functions = false;
    while ((text = next_word(&scanner, word))) {
        if (*text == '-') {
            functions |= strchr(text, 'f') != NULL;
            exports |= strchr(text, 'x') != NULL;
        } else if (unsets && !functions) {
            env_set(effect->unset, text, "");
        } else if (exports && functions) {
            char variable[256]; /* in which bash exports the function */
            snprintf(variable, sizeof variable, "BASH_FUNC_%s%%%%", text);
            note_assignment(effect, variable);
        } else if (exports) {
            note_assignment(effect, text);
        }
    }
}

static void read_trace(const char *trace, struct script_effect *effect)
{
    struct value word = {.style = VALUE_SHELL, .verbatim = true};
    while ((trace = strstr(trace, TRACE_MARK))) {
        trace += strlen(TRACE_MARK);
        read_traced_command(trace, &word, effect);
    }
    buffer_release(&word.text);
}

static const char *file_of(const struct script_job *job, const struct reported_command *command)
{
    const char *file = command->file;
    const char *bare = text_after(file, "./");
    if (strcmp(file, COPY_PATH) == 0 || (bare && strcmp(bare, job->path) == 0))
        return job->path;
    return file;
}

/* Returns -1 unless the script ran to its end and succeeded. `status` is that of waitpid. */
static int check_outcome(const struct script_job *job, int status, struct error *error)
{
    const char *path = job->path;
    if (WIFSIGNALED(status))
        return error_set(error, "%s was ended by signal %d", path, WTERMSIG(status));
    if (job->reads_rank.file)
        return error_set(error,
                         "%s:%s: %s differs between ranks, but the script runs once; "
                         "move this line to a map file, which expands in each rank",
                         file_of(job, &job->reads_rank), job->reads_rank.line, job->rank_variable);
    if (job->failed.file)
        return error_set(error,
                         "%s:%s: this command failed with status %d; if that is harmless, put "
                         "|| true after it",
                         file_of(job, &job->failed), job->failed.line, WEXITSTATUS(status));
    if (status != 0)
        return error_set(error,
                         "%s failed with status %d; if only its last line is a test that fails, "
                         "add the line: true",
                         path, WEXITSTATUS(status));
    if (!job->reached_end)
        return error_set(error, "%s left bash by exec or exit before its environment could be read",
                         path);
    return 0;
}

static int run_and_read(struct script_job *job, const struct env *env, struct script_effect *effect,
                        struct error *error)
{
    struct buffer report = {0};
    struct buffer trace = {0};
    int status = run_bash(job, env, error);
    int result = -1;
    if (status < 0)
        goto out;
    if (read_memory_file(job->files[REPORT], &report, error) < 0)
        goto out;
    if (read_memory_file(job->files[TRACE], &trace, error) < 0)
        goto out;
    read_report(job, &report, effect);
    read_trace(buffer_text(&trace), effect);
    result = check_outcome(job, status, error);
out:
    buffer_release(&report);
    buffer_release(&trace);
    return result;
}

int script_run(const char *path, const struct env *env, struct env *per_rank,
               struct script_effect *effect, struct error *error)
{
    struct script_job job = {.path = path, .per_rank = per_rank};
    struct env **parts[] = {&effect->before,   &effect->after, &effect->unloaded,
                            &effect->assigned, &effect->unset, &effect->appended};
    *effect = (struct script_effect){0};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i] = env_create(NULL);
        if (!*parts[i])
            return error_no_memory(error);
    }

    int result = -1;
    if (create_memory_files(&job, error) < 0)
        goto out;
    if (prepare_script(&job, error) < 0)
        goto out;
    result = run_and_read(&job, env, effect, error);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (env_failed(*parts[i]))
            result = error_no_memory(error);
out:
    for (int i = 0; i < FILE_COUNT; i++)
        if (job.files[i] >= 0)
            close(job.files[i]);
    return result;
}

void script_release(struct script_effect *effect)
{
    env_destroy(effect->before);
    env_destroy(effect->after);
    env_destroy(effect->unloaded);
    env_destroy(effect->assigned);
    env_destroy(effect->unset);
    env_destroy(effect->appended);
}

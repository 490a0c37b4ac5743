#include "client/rules/script.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "proto/map/map.h"
#include "proto/map/value.h"
#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

#define TRACE_MARK "\1\2"
#define COPY_PATH "/dev/fd/199"

/* Files in memory, which bash has from FIRST_FD on; scripts use the low descriptors themselves.
 * Unlike pipes they end when bash does, even if the script has left a process behind. */
enum {
    REPORT,
    TRACE,
    COPY, /* of the script, where bash can't read that as it is */
    FILE_COUNT,
    FIRST_FD = 197,
    MAX_BYTES = 64 * 1024 * 1024, /* in each, so that a script without end fills no memory */
};

struct run {
    const char *path;
    int files[FILE_COUNT];
    bool is_copied;
    const char *failed_file;
    const char *failed_line;
    bool is_whole;
};

/* One value for all ranks would be wrong in all but one. */
static int refuse_rank_variables(const char *path, char *text, struct error *error)
{
    static const char *const names[] = {"SLURM_PROCID",     "SLURM_LOCALID", "SLURM_NODEID",
                                        "OMPI_COMM_WORLD_", "PMI_RANK",      "PMIX_RANK",
                                        "MPI_LOCALRANKID",  "RANKENV_RANK",  "RANKENV_LOCAL_RANK"};
    char *line;
    for (unsigned number = 1; (line = strsep(&text, "\n")); number++) {
        line += textfile_blanks(line);
        if (!text_after(line, "export "))
            continue;
        bool quoted = false;
        for (const char *at = line; *at && (quoted || !text_after(at, " #")); at++) {
            quoted ^= *at == '\'';
            at += *at == '\\' && at[1] == '$' ? 2 : 0;
            for (size_t i = 0; *at == '$' && !quoted && i < COUNT_OF(names); i++)
                if (text_after(at + 1 + (at[1] == '{'), names[i]))
                    return error_set(error,
                                     "%s:%u: %s differs between ranks, but the script runs once; "
                                     "move this line to a map file, which expands in each rank",
                                     path, number, names[i]);
            if (!*at)
                break;
        }
    }
    return 0;
}

/* bash would take a BOM for part of a command, and the CR of each line for part of a value. */
static int read_script(struct run *run, struct error *error)
{
    struct stat status;
    struct buffer bytes = {.cap = MAP_MAX_BYTES};
    struct buffer text = {0};
    int result = textfile_load(run->path, &bytes, error);
    const char *start = buffer_text(&bytes);
    bool from_windows =
        *start && (start[strcspn(start, "\r\n")] == '\r' || strchr("\xef\xfe\xff", *start));
    run->is_copied = from_windows || stat(run->path, &status) < 0 || !S_ISREG(status.st_mode) ||
                     text_after(run->path, "/dev/");
    if (result == 0 && from_windows)
        result = textfile_decode(run->path, bytes.data, bytes.size, &text, error);
    struct buffer *plain = from_windows ? &text : &bytes;
    if (result == 0 && from_windows && strstr(buffer_text(plain), "BASH_SOURCE"))
        result = error_set(error,
                           "%s has Windows line ends or a BOM, which bash can't read; save it as "
                           "plain UTF-8 with LF",
                           run->path);
    if (result == 0 && run->is_copied &&
        io_write_all(run->files[COPY], plain->data, plain->size) < 0)
        result = error_set(error, "can't copy %s: %m", run->path);
    if (result == 0)
        result = refuse_rank_variables(run->path, plain->data, error);
    buffer_release(&bytes);
    buffer_release(&text);
    return result;
}

static int open_files(struct run *run, struct error *error)
{
    for (int i = 0; i < FILE_COUNT; i++)
        run->files[i] = memfd_create("script", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    for (int i = 0; i < FILE_COUNT; i++)
        if (run->files[i] < 0 ||
            (i != COPY && (ftruncate(run->files[i], MAX_BYTES) < 0 ||
                           fcntl(run->files[i], F_ADD_SEALS, F_SEAL_GROW) < 0)))
            return error_set(error, "can't make a file in memory: %m");
    return 0;
}

static int read_written(int fd, struct buffer *into, struct error *error)
{
    off_t size = lseek(fd, 0, SEEK_CUR);
    char *space = size > 0 ? buffer_extend(into, (size_t)size) : NULL;
    if (size != 0 && (!space || pread(fd, space, (size_t)size, 0) != size))
        return error_set(error, "can't read what the script has set: %m");
    return 0;
}

/* Returns a status of waitpid, or -1. */
static int spawn_bash(const struct run *run, char *const *argv, char *const *envp,
                      struct error *error)
{
    pid_t child;
    int status;
    sigset_t signals;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    if (!envp || posix_spawn_file_actions_init(&actions) != 0)
        return error_no_memory(error);
    for (int i = 0; i < FILE_COUNT; i++)
        posix_spawn_file_actions_adddup2(&actions, run->files[i], FIRST_FD + i);
    /* Our input and output are the launcher's, or a shell's that evaluates them. */
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (fcntl(STDERR_FILENO, F_GETFD) >= 0)
        posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    errno = posix_spawn(&child, argv[0], &actions, &attributes, argv, envp);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (errno)
        return error_set(error, "--source needs %s, which can't be run: %m", argv[0]);
    /* Where SIGCHLD is ignored there is no status, and the report alone tells. */
    return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 ? 0 : status;
}

static int run_bash(const struct run *run, const struct env *env, struct error *error)
{
    char driver[PATH_MAX];
    char script[PATH_MAX + 2];
    char zeroth[PATH_MAX + 8];
    if (install_path(INSTALL_HELPERS "/source.bash", driver, error) < 0)
        return -1;
    struct env *own = env_copy(env);
    if (!own)
        return error_no_memory(error);
    /* bash would look for a bare name along PATH. */
    snprintf(script, sizeof script, "%s%s", strchr(run->path, '/') ? "" : "./", run->path);
    /* Scripts find their folder by $0, and compare it with their name to see if they are sourced.
     */
    snprintf(zeroth, sizeof zeroth, "%.*sbash", (int)(text_basename(script) - script), script);
    env_set(own, "RANKENV_SOURCE_FILE", run->is_copied ? COPY_PATH : script);
    char *argv[] = {
        "/bin/bash", "--norc", "-c", "_rankenv_driver=$1; shift; . \"$_rankenv_driver\"",
        zeroth,      driver,   NULL};
    int status = spawn_bash(run, argv, env_array(own), error);
    env_destroy(own);
    return status;
}

static void read_report(struct run *run, struct buffer *report, struct script_effect *effect)
{
    const char *section = "";
    for (size_t at = 0; at < report->size;) {
        char *entry = report->data + at;
        at += strlen(entry) + 1;
        if (*entry == '=') {
            section = entry + 1;
            run->is_whole |= strcmp(section, "end") == 0;
            effect->has_unloaded |= strcmp(section, "unloaded") == 0;
        } else if (strcmp(section, "failed") == 0) {
            *(run->failed_file ? &run->failed_line : &run->failed_file) = entry;
        } else {
            struct env *env = effect->unloaded;
            if (strcmp(section, "unloaded") != 0)
                env = strcmp(section, "before") == 0 ? effect->before : effect->after;
            const char *name = strsep(&entry, "=");
            env_set(env, name, entry);
        }
    }
}

static char *next_word(struct value_scanner *scanner, struct value *word)
{
    const char *start = scanner->next += textfile_blanks(scanner->next);
    if (value_read(scanner, word, &(struct error){0}) < 0 || scanner->next == start)
        return NULL;
    return word->text.size ? word->text.data : NULL;
}

static void note_assignment(struct script_effect *effect, char *word)
{
    const char *name = strsep(&word, "=");
    env_set(effect->assigned, name, word ? word : SCRIPT_AS_IT_IS);
}

/* An assignment before a command is traced as one by itself is, but then the command follows it,
 * and not the trap of source.bash. */
static bool stands_alone(const char *command)
{
    while (command && value_starts_assignment(command))
        if ((command = strstr(command, TRACE_MARK)))
            command += strlen(TRACE_MARK);
    return !command || text_after(command, "_rankenv_");
}

/* One command of the trace, in which bash has expanded the words and quoted them again. */
static void read_command(const char *command, struct value *word, struct script_effect *effect)
{
    static const char *const exporting[] = {"export", "declare", "typeset", NULL};
    struct value_scanner scanner = {.next = command};
    char *text = next_word(&scanner, word);
    if (text && strcmp(text, "builtin") == 0)
        text = next_word(&scanner, word);
    if (text && value_starts_assignment(text) && stands_alone(command))
        note_assignment(effect, text);
    bool unsets = text && strcmp(text, "unset") == 0;
    if (!text || !(unsets || text_is_one_of(text, exporting)))
        return;
    bool exports = strcmp(text, "export") == 0;
    for (bool functions = false; (text = next_word(&scanner, word));) {
        char name[256];
        snprintf(name, sizeof name, functions ? "BASH_FUNC_%s%%%%" : "%s", text);
        if (*text == '-') {
            functions |= strchr(text, 'f') != NULL;
            exports |= strchr(text, 'x') != NULL;
        } else if (unsets && !functions) {
            env_set(effect->unset, text, "");
        } else if (exports) {
            note_assignment(effect, functions ? name : text);
        }
    }
}

static void read_trace(const char *trace, struct script_effect *effect)
{
    struct value word = {.style = VALUE_SHELL, .verbatim = true};
    while ((trace = strstr(trace, TRACE_MARK)))
        read_command(trace += strlen(TRACE_MARK), &word, effect);
    buffer_release(&word.text);
}

static int judge(const struct run *run, int status, struct error *error)
{
    const char *path = run->path;
    if (WIFSIGNALED(status))
        return error_set(error, "%s was ended by signal %d", path, WTERMSIG(status));
    if (run->failed_line)
        return error_set(error,
                         "%s:%s: this command failed with status %d; if that is harmless, put "
                         "|| true after it",
                         strcmp(run->failed_file, COPY_PATH) == 0 ? path : run->failed_file,
                         run->failed_line, WEXITSTATUS(status));
    if (status != 0)
        return error_set(error,
                         "%s failed with status %d; if only its last line is a test that fails, "
                         "add the line: true",
                         path, WEXITSTATUS(status));
    if (!run->is_whole)
        return error_set(error, "%s left bash by exec or exit before its environment could be read",
                         path);
    return 0;
}

static int run_and_read(struct run *run, const struct env *env, struct script_effect *effect,
                        struct error *error)
{
    struct buffer report = {0};
    struct buffer trace = {0};
    int status = run_bash(run, env, error);
    int result = -1;
    if (status >= 0 && read_written(run->files[REPORT], &report, error) == 0 &&
        read_written(run->files[TRACE], &trace, error) == 0) {
        read_report(run, &report, effect);
        read_trace(buffer_text(&trace), effect);
        result = judge(run, status, error);
    }
    buffer_release(&report);
    buffer_release(&trace);
    return result;
}

int script_run(const char *path, const struct env *env, struct script_effect *effect,
               struct error *error)
{
    struct run run = {.path = path};
    struct env **parts[] = {&effect->before, &effect->after, &effect->unloaded, &effect->assigned,
                            &effect->unset};
    *effect = (struct script_effect){0};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (!(*parts[i] = env_create(NULL)))
            return error_no_memory(error);
    int result = open_files(&run, error) < 0 || read_script(&run, error) < 0
                     ? -1
                     : run_and_read(&run, env, effect, error);
    for (int i = 0; i < FILE_COUNT; i++)
        if (run.files[i] >= 0)
            close(run.files[i]);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (env_failed(*parts[i]))
            result = error_no_memory(error);
    return result;
}

void script_release(struct script_effect *effect)
{
    env_destroy(effect->before);
    env_destroy(effect->after);
    env_destroy(effect->unloaded);
    env_destroy(effect->assigned);
    env_destroy(effect->unset);
}

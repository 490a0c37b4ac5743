/* source.bash runs the script and reports the environment before and after it. */
#include "client/common/source.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "proto/base/exec.h"
#include "proto/base/install.h"
#include "proto/base/io.h"
#include "proto/base/text.h"
#include "proto/base/textfile.h"
#include "proto/map/fact_names.h"

enum {
    REPORT_FD = 197, /* scripts use the low ones themselves */
    COPY_FD,
    MOST_REPORT_BYTES = 64 * 1024 * 1024,
};

struct report {
    struct buffer bytes;
    struct env *before;
    struct env *after;
    struct env *unloaded; /* after, less its modules and conda environment; may be empty */
    struct env *named;    /* "export" or "unset", by the names that such commands had */
    const char *failed_line;
    bool has_unloaded;
    bool is_whole;
};

/* Returns a status of waitpid, or -1. */
static int run_bash(char *const *argv, char *const *envp, int report, int copy, struct error *error)
{
    pid_t child;
    int status;
    sigset_t all;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    if (!envp || posix_spawn_file_actions_init(&actions) != 0)
        return error_no_memory(error);
    posix_spawn_file_actions_adddup2(&actions, report, REPORT_FD);
    if (copy >= 0)
        posix_spawn_file_actions_adddup2(&actions, copy, COPY_FD);
    /* Our input and output are the launcher's, or a shell's that evaluates them. */
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (fcntl(STDERR_FILENO, F_GETFD) >= 0)
        posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    posix_spawnattr_init(&attributes);
    sigemptyset(&all);
    sigaddset(&all, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    errno = posix_spawn(&child, argv[0], &actions, &attributes, argv, envp);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (errno)
        return error_set(error, "--source needs %s, which can't be run: %m", argv[0]);
    /* Where SIGCHLD is ignored there is no status, and the report alone tells. */
    return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 ? 0 : status;
}

/* bash would take a BOM for part of a command, and the CR of each line for part of a value. For a
 * script that was saved so, *copy becomes a descriptor of the plain text. */
static int copy_if_from_windows(const char *path, int *copy, struct error *error)
{
    struct stat status;
    struct buffer bytes = {.cap = MAP_MOST_BYTES};
    struct buffer text = {0};
    if (stat(path, &status) < 0 || access(path, R_OK) < 0)
        return error_set(error, "can't read %s: %m", path);
    if (!S_ISREG(status.st_mode))
        return 0;
    int result = textfile_load(path, &bytes, error);
    const char *start = buffer_text(&bytes);
    if (result == 0 && bytes.size &&
        (start[strcspn(start, "\r\n")] == '\r' || strchr("\xef\xfe\xff", *start))) {
        result = textfile_decode(path, bytes.data, bytes.size, &text, error);
        if (result == 0 && strstr(buffer_text(&text), "BASH_SOURCE"))
            result = error_set(error,
                               "%s has Windows line ends or a BOM, which bash can't read; save it "
                               "as plain UTF-8 with LF",
                               path);
        if (result == 0 && ((*copy = memfd_create("script", MFD_CLOEXEC)) < 0 ||
                            io_write_all(*copy, text.data, text.size) < 0))
            result = error_set(error, "can't make a file in memory: %m");
    }
    buffer_release(&bytes);
    buffer_release(&text);
    return result;
}

static int run_script(const char *path, int copy, const struct env *env, struct buffer *report,
                      struct error *error)
{
    char driver[PATH_MAX];
    struct buffer text = {0};
    if (install_path(INSTALL_HELPERS "/source.bash", driver, error) < 0)
        return -1;
    struct env *own = env_copy(env);
    if (!own)
        return error_no_memory(error);
    if (copy >= 0)
        buffer_format(&text, "/dev/fd/%d", COPY_FD);
    else /* bash would look for a bare name along PATH */
        buffer_format(&text, "%s%s", strchr(path, '/') ? "" : "./", path);
    env_set_buffer(own, "RANKENV_SOURCE_FILE", &text);
    buffer_format(&text, "%d", REPORT_FD);
    env_set_buffer(own, "RANKENV_SOURCE_FD", &text);
    /* Unlike a pipe, it ends when bash does, even if the script has left a process behind. */
    int fd = memfd_create("report", MFD_CLOEXEC);
    int status = fd < 0 ? error_set(error, "can't make a file in memory: %m")
                        : run_bash((char *[]){"/bin/bash", "--norc", driver, NULL}, env_array(own),
                                   fd, copy, error);
    if (status >= 0 && (lseek(fd, 0, SEEK_SET) < 0 || io_read_all(fd, report) < 0))
        status = error_set(error, "can't read what %s has set: %m", path);
    if (fd >= 0)
        close(fd);
    env_destroy(own);
    return status;
}

/* Words within a value may pass for names, which at worst carries a variable that the script has
 * not changed. */
static void note_command(struct env *named, char *command)
{
    char *rest;
    const char *verb = strtok_r(command, " ", &rest);
    bool unsets = strcmp(verb, "unset") == 0;
    bool functions = false;
    if (!unsets && strcmp(verb, "export") != 0 && strcmp(verb, "declare") != 0)
        return;
    for (char *word; (word = strtok_r(NULL, " ", &rest));) {
        char function[256];
        size_t length = strspn(word, TEXT_NAME_BYTES);
        functions |= *word == '-' && strchr(word, 'f');
        if (!length || (word[length] && word[length] != '='))
            continue;
        word[length] = '\0';
        snprintf(function, sizeof function, "BASH_FUNC_%s%%%%", word);
        /* Scripts also unset their own working variables, which aren't in capitals. */
        bool is_variable = *word != '_' && !strpbrk(word, "abcdefghijklmnopqrstuvwxyz");
        if (!unsets)
            env_set(named, functions ? function : word, "export");
        else if (!functions && is_variable && !env_get(named, word))
            env_set(named, word, "unset");
    }
}

static void read_report(struct report *report)
{
    const char *section = "";
    for (size_t at = 0; at < report->bytes.size;) {
        char *entry = report->bytes.data + at;
        at += strlen(entry) + 1;
        if (*entry == '=') {
            section = entry + 1;
            report->is_whole |= strcmp(section, "end") == 0;
            report->has_unloaded |= strcmp(section, "unloaded") == 0;
        } else if (strcmp(section, "failed") == 0) {
            report->failed_line = entry;
        } else if (strcmp(section, "commands") == 0) {
            if (*entry)
                note_command(report->named, entry);
        } else {
            struct env *env = report->unloaded;
            if (strcmp(section, "unloaded") != 0)
                env = strcmp(section, "before") == 0 ? report->before : report->after;
            const char *name = strsep(&entry, "=");
            env_set(env, name, entry);
        }
    }
}

static bool has_element(const char *list, const char *element, size_t length)
{
    for (; list; list = strchr(list, ':'), list += list != NULL)
        if (strcspn(list, ":") == length && memcmp(list, element, length) == 0)
            return true;
    return false;
}

/* Appends ":A:B:" for the elements of `list` that aren't empty, and that `filter` has unless it is
 * NULL. */
static void add_elements(struct buffer *out, const char *list, const char *filter)
{
    buffer_add_char(out, ':');
    while (list && *(list += strspn(list, ":"))) {
        size_t length = strcspn(list, ":");
        if (!filter || has_element(filter, list, length))
            buffer_format(out, "%.*s:", (int)length, list);
        list += length;
    }
}

/* For anything else, such as host:port, only the whole value is right on every node. */
static bool is_search_list(const char *name, const char *before, const char *after)
{
    static const char *const known[] = {"PATH",
                                        "LD_LIBRARY_PATH",
                                        "LIBRARY_PATH",
                                        "LD_PRELOAD",
                                        "CPATH",
                                        "C_INCLUDE_PATH",
                                        "CPLUS_INCLUDE_PATH",
                                        "PYTHONPATH",
                                        "PKG_CONFIG_PATH",
                                        "CMAKE_PREFIX_PATH",
                                        "MODULEPATH",
                                        "CLASSPATH",
                                        "PERL5LIB",
                                        NULL};
    if (text_is_one_of(name, known))
        return true;
    /* For man and info, an empty element stands for their own folders. */
    if (!strchr(after, ':') || strcmp(name, "MANPATH") == 0 || strcmp(name, "INFOPATH") == 0)
        return false;
    for (const char *element = after; element; element = strchr(element + 1, ':'))
        if (!strchr("/:", element[*element == ':']) || text_after(element, "://"))
            return false;
    return before || *after == ':' || after[strlen(after) - 1] == ':';
}

/* Returns 1 if the list has only grown, and its rules have been added. */
static int add_growth(struct map_reader *reader, const struct report *report, const char *name,
                      struct error *error)
{
    struct buffer before = {0};
    struct buffer base = {0};
    struct buffer after = {0};
    const char *unloaded = env_get(report->unloaded, name);
    add_elements(&before, env_get(report->before, name), NULL);
    add_elements(&base, env_get(report->before, name),
                 report->has_unloaded && !unloaded ? "" : unloaded);
    add_elements(&after, env_get(report->after, name), NULL);
    int result = before.failed || base.failed || after.failed ? error_no_memory(error) : 0;
    char *core = NULL;
    if (result == 0 && strstr(after.data, before.data) && strcmp(after.data, base.data) != 0)
        core = base.size > 1 ? strstr(after.data, base.data) : after.data + after.size - 1;
    if (core) {
        char *tail = core + base.size;
        result = 1;
        after.data[after.size - 1] = *core = '\0';
        if ((core > after.data &&
             map_reader_add(reader, MAP_PREPEND, name, after.data + 1, error) < 0) ||
            (*tail && map_reader_add(reader, MAP_APPEND, name, tail, error) < 0))
            result = -1;
    }
    buffer_release(&before);
    buffer_release(&base);
    buffer_release(&after);
    return result;
}

static bool is_same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* What bash keeps for itself, and what names the head or our own state. */
static bool stays_here(const char *name, bool changed)
{
    static const char *const names[] = {"PWD",  "OLDPWD",    "SHLVL",    "_",        "HOSTNAME",
                                        "HOST", "SHELLOPTS", "BASHOPTS", "LD_AUDIT", NULL};
    return (text_is_one_of(name, names) && !(changed && strcmp(name, "LD_AUDIT") == 0)) ||
           fact_named(name) != FACT_NONE || (!changed && text_after(name, OWN_PREFIX));
}

static int add_rule(struct map_reader *reader, const struct report *report, const char *name,
                    struct error *error)
{
    const char *before = env_get(report->before, name);
    const char *after = env_get(report->after, name);
    bool changed = !is_same(before, after);
    bool is_loaded = report->has_unloaded && !is_same(after, env_get(report->unloaded, name));
    bool is_named = is_same(env_get(report->named, name), "export");
    if (stays_here(name, changed) || !(changed || is_loaded || is_named))
        return 0;
    int grown = is_search_list(name, before, after) ? add_growth(reader, report, name, error) : 0;
    return grown ? grown : map_reader_add(reader, MAP_SET, name, after, error);
}

static int add_removal(struct map_reader *reader, const char *name, struct error *error)
{
    struct buffer glob = {0};
    for (; *name; name++)
        buffer_format(&glob, "%s%c", strchr("*?[\\", *name) ? "\\" : "", *name);
    int result = glob.failed ? error_no_memory(error)
                             : map_reader_add(reader, MAP_UNSET, buffer_text(&glob), NULL, error);
    buffer_release(&glob);
    return result;
}

static int add_rules(struct map_reader *reader, struct report *report, struct error *error)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(report->after, &cursor, &variable);)
        if (add_rule(reader, report, variable.name, error) < 0)
            return -1;
    for (size_t cursor = 0; env_next(report->before, &cursor, &variable);)
        env_set(report->named, variable.name, "unset");
    for (size_t cursor = 0; env_next(report->named, &cursor, &variable);)
        if (is_same(variable.value, "unset") && !env_get(report->after, variable.name) &&
            !stays_here(variable.name, true) && add_removal(reader, variable.name, error) < 0)
            return -1;
    return 0;
}

static int judge_run(const struct report *report, const char *path, int status, struct error *error)
{
    if (WIFSIGNALED(status))
        return error_set(error, "%s was ended by signal %d", path, WTERMSIG(status));
    if (report->failed_line)
        return error_set(error,
                         "%s:%s: this command failed with status %d; if that is harmless, put "
                         "|| true after it",
                         path, report->failed_line, WEXITSTATUS(status));
    if (status != 0)
        return error_set(error, "%s failed with status %d", path, WEXITSTATUS(status));
    if (!report->is_whole)
        return error_set(error, "%s left bash by exec or exit before its environment could be read",
                         path);
    return 0;
}

int source_run(struct map_reader *reader, const char *path, const struct env *env,
               struct error *error)
{
    struct report report = {.bytes.cap = MOST_REPORT_BYTES};
    struct env **envs[] = {&report.before, &report.after, &report.unloaded, &report.named};
    int copy = -1;
    int result = copy_if_from_windows(path, &copy, error);
    for (size_t i = 0; i < COUNT_OF(envs); i++)
        if (!(*envs[i] = env_create(NULL)))
            result = error_no_memory(error);
    int status = result < 0 ? -1 : run_script(path, copy, env, &report.bytes, error);
    if (copy >= 0)
        close(copy);
    if (status >= 0)
        read_report(&report);
    if (status < 0 || judge_run(&report, path, status, error) < 0 ||
        add_rules(reader, &report, error) < 0)
        result = -1;
    for (size_t i = 0; i < COUNT_OF(envs); i++) {
        if (*envs[i] && env_failed(*envs[i]))
            result = error_no_memory(error);
        env_destroy(*envs[i]);
    }
    buffer_release(&report.bytes);
    return result;
}

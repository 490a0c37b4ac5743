/* Slurm's sbatch. It starts no rank, but its job must have the maps as they are now, however long
 * it waits. They are kept as queued.h says, and the shim has the job's script pick them up. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "client/launchers/hooks.h"
#include "client/launchers/slurm/queued.h"
#include "client/rpc/maps.h"
#include "proto/map/eval.h"
#include "proto/map/facts.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

/* The short options that take no value. That of -k must be attached. */
#define FLAG_LETTERS "hHOQsuvVW"
#define SCRIPT_PID_VARIABLE "SLURM_TASK_PID"

enum {
    MAX_SCRIPT_BYTES = 512 * 1024 * 1024, /* the most that Slurm can be set to take */
    MAX_OUTPUT_KEPT = 64 * 1024,
};

static const struct command_options sbatch_options = {
    .flags = "contiguous exclusive get-user-env help hold ignore-pbs nice no-kill no-requeue "
             "oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue "
             "resv-ports spread-job spread-segments stepmgr test-only usage use-min-nodes verbose "
             "version wait",
    .with_one = "",
    .with_two = "",
};

static bool is_script_file(const char *path)
{
    char start[2];
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool is_script = read(fd, start, sizeof start) == 2 && memcmp(start, "#!", 2) == 0;
    close(fd);
    return is_script;
}

/* An option that isn't a known flag has a value, unless the script follows it: then it is taken
 * for a flag of a newer release. */
static size_t sbatch_syntax(char *const *words)
{
    const char *word = words[0];
    if (word[1] != '-') {
        const char *letter = word + 1 + strspn(word + 1, FLAG_LETTERS);
        return *letter && !letter[1] && *letter != 'k' ? 2 : 1;
    }
    if (!word[2] || strchr(word, '=') || command_is_option(word, sbatch_options.flags) || !words[1])
        return 1;
    /* The value of these may well be the name of a script. */
    if (command_is_option(word, "wrap job-name comment"))
        return 2;
    return is_script_file(words[1]) ? 1 : 2;
}

/* What sbatch's options and the script's directives say. */
struct submission {
    size_t script; /* the index of its word; the command's count if there is none */
    bool wraps;
    bool ignores_pbs;
    bool queues_nothing;
    bool has_export_file;
    const char *exports;   /* the value of --export, or NULL */
    size_t exports_holder; /* the word that has that value, or 0 */
};

static struct submission read_options(const struct argv *command)
{
    struct submission found = {0};
    size_t at = 1;
    for (; at < command->count; at += sbatch_syntax(command->words + at)) {
        size_t holder;
        if (strcmp(command->words[at], ":") == 0)
            at++;
        if (at == command->count)
            break;
        const char *word = command->words[at];
        if (*word != '-' || !word[1])
            break;
        const char *exports = command_option(command, at, "--export", strlen("--export"), &holder);
        if (exports) {
            found.exports = exports;
            found.exports_holder = holder;
        }
        found.wraps |= command_is_option(word, "wrap wra wr");
        found.ignores_pbs |= text_after(word, "--ig") != NULL;
        found.has_export_file |= text_after(word, "--export-") != NULL;
        found.queues_nothing |= command_is_option(word, "h help u usage V version test-only");
    }
    found.script = at < command->count ? at : command->count;
    return found;
}

/* Reads the file, or stdin if `name` is NULL. Returns the descriptor of a copy in memory, which
 * stays open across the exec, or -1. */
static int copy_piped_script(const char *name, struct buffer *text)
{
    int copy = memfd_create("script", 0);
    if (copy < 0)
        return -1;
    int result = name ? io_read_file(name, text) : io_read_all(STDIN_FILENO, text);
    if (result < 0 || io_write_all(copy, text->data, text->size) < 0)
        return -1;
    return lseek(copy, 0, SEEK_SET) < 0 ? -1 : copy;
}

/* Reads the script that word `at` names, or stdin if that is past the last word. What comes from a
 * pipe can be read only once, so sbatch is then given a copy. */
static int read_script(struct argv *command, size_t at, const struct env *env, struct buffer *text,
                       struct error *error)
{
    char path[PATH_MAX];
    struct stat status;
    const char *name = command->words[at];
    if (name && access(name, F_OK) < 0 && exec_find(name, env_get(env, "PATH"), path, error) == 0)
        name = path;
    if (name && (stat(name, &status) < 0 || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))) {
        io_read_file(name, text); /* if this fails, sbatch will say why */
        return 0;
    }
    int copy = copy_piped_script(name, text);
    if (copy < 0 || (!name && dup2(copy, STDIN_FILENO) < 0))
        return error_set(error, "can't read the job's script: %m");
    if (name)
        argv_replace(command, at, "/dev/fd/%d", copy);
    else
        close(copy);
    return 0;
}

/* Cuts off the next word of a directive, in place, without its quotes and backslashes. Returns NULL
 * at the end of the line, or at a comment. */
static char *next_directive_word(char **rest)
{
    char *word = *rest + strspn(*rest, " \t");
    char *from = word;
    char *to = word;
    char quote = '\0';
    for (; *from && (quote || !strchr(" \t#", *from)); from++) {
        if (*from == quote) {
            quote = '\0';
        } else if (!quote && strchr("\"'", *from)) {
            quote = *from;
        } else {
            if (*from == '\\' && from[1])
                from++;
            *to++ = *from;
        }
    }
    /* After the last word, *rest is left at the NUL that ends it. */
    bool is_last = !*from || *from == '#';
    *rest = is_last ? to : from + 1;
    *to = '\0';
    return from > word ? word : NULL;
}

/* sbatch takes "#PBS -v LIST" for --export, also further down in the script. */
static void read_pbs_directives(char *script, struct submission *found)
{
    while (script) {
        char *line = strsep(&script, "\n");
        if (!text_after(line, "#PBS"))
            continue;
        line += strlen("#PBS");
        for (const char *word; (word = next_directive_word(&line));)
            if (text_after(word, "-v"))
                found->exports = word[2] ? word + 2 : next_directive_word(&line);
    }
}

/* The directives end at the first line that is neither blank nor a comment. */
static void read_sbatch_directives(char *script, struct submission *found)
{
    while (script) {
        char *line = strsep(&script, "\n");
        char first = line[strspn(line, " \t")];
        if (first && first != '#')
            break;
        if (text_after(line, "#SBATCH"))
            line += strlen("#SBATCH");
        else if (text_after(line, "#SLURM"))
            line += strlen("#SLURM");
        else
            continue;
        for (const char *word; (word = next_directive_word(&line));) {
            if (strcmp(word, "--export") == 0)
                found->exports = next_directive_word(&line);
            else if (text_after(word, "--export="))
                found->exports = text_after(word, "--export=");
            found->has_export_file |= text_after(word, "--export-") != NULL;
        }
    }
}

/* Adds our variables to a restrictive --export. A list acts as NONE does, except for the names in
 * it, so NONE can be replaced by one. */
static int widen_exports(struct argv *command, const struct submission *submission,
                         struct error *error)
{
    const char *list = submission->exports;
    if (submission->has_export_file || text_list_has(list, "NIL", strncasecmp))
        return error_set(error, "a job with --export-file or --export=NIL can't be given the map; "
                                "use --export=NONE, or put rankenv inside the script");
    if (!list || text_list_has(list, "ALL", strncasecmp))
        return 0;
    struct buffer wider = {0};
    buffer_add_text(&wider, submission->exports_holder ? "" : "--export=");
    buffer_add_text(&wider, QUEUED_EXPORTS);
    if (!text_list_has(list, "NONE", strncasecmp))
        buffer_format(&wider, ",%s", list);
    if (submission->exports_holder)
        command_set_option(command, submission->exports_holder, list, buffer_text(&wider));
    else
        argv_insert(command, 1, buffer_text(&wider));
    command->failed |= wider.failed;
    buffer_release(&wider);
    return 0;
}

/* For --export, sbatch prefers its command line, then its variable, then the directives. */
static int pass_on_our_variables(struct argv *command, struct submission *submission,
                                 const struct env *env, struct error *error)
{
    struct buffer script = {.cap = MAX_SCRIPT_BYTES};
    struct submission directives = {0};
    struct buffer pbs_script = {0}; /* a copy, since reading directives cuts the text up */
    int result = -1;

    if (!submission->wraps && read_script(command, submission->script, env, &script, error) < 0)
        goto out;
    /* The SPANK plugin has started sbatch again, and the first had emptied the pipe. */
    if (!submission->wraps && script.size == 0 && env_get(env, SPANK_RUN_VARIABLE)) {
        error_set(error,
                  "with --export, --rankenv needs a script that is named on the command line");
        error_set_hint(error, "use rankenv -f FILE sbatch");
        goto out;
    }
    if (!submission->ignores_pbs && !strstr(buffer_text(&script), "--ignore-pbs"))
        buffer_append(&pbs_script, script.data, script.size);
    read_pbs_directives(pbs_script.data, &directives);
    read_sbatch_directives(script.data, &directives);
    submission->has_export_file |= directives.has_export_file;
    if (!submission->exports)
        submission->exports = env_get(env, "SBATCH_EXPORT");
    if (!submission->exports)
        submission->exports = directives.exports;
    result = widen_exports(command, submission, error);
out:
    buffer_release(&pbs_script);
    buffer_release(&script);
    return result;
}

/* A job that a rank submits is no part of that rank, so it gets none of its facts or maps. */
static int remove_rank_state(const struct map_stack *stack, struct env *env, struct error *error)
{
    struct env_variable variable;
    hooks_disarm(env);
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (fact_from_name(variable.name) != FACT_NONE)
            env_unset(env, variable.name);
    env_unset(env, TAKEN_VARIABLE);
    env_unset(env, LAUNCH_VARIABLE);
    env_unset(env, APP_SIZES_VARIABLE);
    env_unset(env, EARLIER_TICKETS_VARIABLE);
    env_unset(env, SCRIPT_PID_VARIABLE);
    return map_stack_revert(stack, env, error);
}

/* Warns now of a variable that the map reads and that is unset, since the job may wait for long
 * before it fails. What outer maps set can't be told here, so only the outermost is checked. */
static int check_names(const struct map_stack *stack, const struct env *env, struct error *error)
{
    size_t outermost = stack->maps[0].ticket ? 0 : 1; /* past the site's rules */
    int lacks = map_check_names(stack->maps[outermost].map, env, error);
    if (lacks > 0)
        log_error("warning: unless the job's node has it, the job will fail: %s", error->text);
    return lacks;
}

/* The submission counts as a launch, with a receipt, so that rankenv status shows it and rankenv
 * run doesn't complain that the map was never used. */
static int store_maps(struct env *env, const char *ticket, char path[PATH_MAX], struct error *error)
{
    static struct injection injection;
    if (inject_init_alone(&injection, error) < 0)
        return -1;
    injection.facts.launcher = "sbatch";
    if (inject_pull_only(&injection, ticket, env, error) < 0)
        return -1;
    if (map_stack_is_recorded(&injection.stack)) {
        error_set(error, "--record can't follow a job into the queue");
        error_set_hint(error, "put rankenv --record FILE inside the job's script");
        /* Without a receipt, withdraw would report a rank as lost. */
        inject_confirm(&injection, &(struct error){0});
        return -1;
    }
    if (remove_rank_state(&injection.stack, env, error) < 0)
        return -1;
    if (check_names(&injection.stack, env, error) < 0)
        return -1;
    if (queued_store(&injection.stack, env, path, error) < 0)
        return -1;
    if (inject_confirm(&injection, error) < 0) {
        unlink(path);
        return -1;
    }
    return 0;
}

/* Reads a line that is "Submitted batch job 12 on cluster c", or "12;c" as --parsable has it. The
 * cluster may be missing. Returns false for any other line. */
static bool record_job_in_line(const char *path, const char *line)
{
    char job[21];
    char cluster[128] = "";
    const char *after_phrase = text_after(line, "Submitted batch job ");
    const char *number = after_phrase ? after_phrase : line;
    size_t digits = strspn(number, TEXT_DIGITS);
    if (digits == 0 || digits >= sizeof job)
        return false;
    if (!after_phrase && !strchr(";\n", number[digits]))
        return false;
    text_copy(job, digits + 1, number);
    const char *name = text_after(number + digits, after_phrase ? " on cluster " : ";");
    if (name)
        sscanf(name, "%127s", cluster);
    queued_record_job(path, *cluster ? cluster : NULL, job);
    return true;
}

/* Looks only at whole lines. Returns whether one has named the job. */
static bool record_submitted_job(const char *path, const char *output)
{
    for (const char *line = output; strchr(line, '\n'); line = strchr(line, '\n') + 1)
        if (record_job_in_line(path, line))
            return true;
    return false;
}

/* Passes sbatch's output on, and returns whether that named a job. */
static bool relay_output(int from, const char *path)
{
    char chunk[4096];
    struct buffer output = {.cap = MAX_OUTPUT_KEPT};
    bool is_recorded = false;
    for (;;) {
        ssize_t size = TEMP_FAILURE_RETRY(read(from, chunk, sizeof chunk));
        if (size <= 0)
            break;
        io_write_all(STDOUT_FILENO, chunk, (size_t)size);
        if (!is_recorded && buffer_append(&output, chunk, (size_t)size) == 0)
            is_recorded = record_submitted_job(path, output.data);
    }
    buffer_release(&output);
    return is_recorded;
}

/* Only sbatch's output tells the job's id. So this forks, and returns only in the child, which goes
 * on to exec sbatch. The parent reads the output, and exits with sbatch's status. */
static int supervise_sbatch(const char *path, const struct env *env, struct error *error)
{
    int ends[2];
    int status = 0;
    signal(SIGCHLD, SIG_DFL);
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0) {
        error_set(error, "can't start sbatch: %m");
        unlink(path);
        return -1;
    }
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        return dup2(ends[1], STDOUT_FILENO) < 0 ? error_set(error, "can't start sbatch: %m") : 0;
    }
    close(ends[1]);
    signal(SIGPIPE, SIG_IGN);
    bool is_recorded = relay_output(ends[0], path);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (!is_recorded && WIFEXITED(status) && WEXITSTATUS(status) != 0)
        unlink(path);
    queued_reap(env, false);
    _exit(subprocess_shell_status(status));
}

static int sbatch_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                               struct error *error)
{
    char path[PATH_MAX];
    struct submission submission = read_options(command);
    if (submission.queues_nothing)
        return 0;
    if (pass_on_our_variables(command, &submission, env, error) < 0)
        return -1;
    if (store_maps(env, hook->ticket, path, error) < 0)
        return -1;
    if (hooks_turn_on(env, QUEUED_TICKET, error) < 0)
        return -1;
    /* This is set after the hooks have recorded what they saw, so that the shim finds it new. */
    env_set(env, QUEUED_VARIABLE, path);
    return supervise_sbatch(path, env, error);
}

/* The job's script is told by its pid. A site's wrapper for sbatch has our variable too, and so
 * have the site's task prolog and epilog. */
static enum exec_kind sbatch_classify_exec(const struct exec_call *call, const struct env *env,
                                           const struct hook *hook, struct error *error)
{
    if (!env_get(env, QUEUED_VARIABLE))
        return EXEC_UNRELATED;
    bool is_script = text_number(env_get(env, SCRIPT_PID_VARIABLE), INT32_MAX) == getpid();
    return is_script && !call->in_process ? EXEC_JOB : EXEC_DAEMON;
}

const struct launcher launcher_sbatch = {
    .name = "sbatch",
    .programs = (const char *const[]){"sbatch", NULL},
    .exec = {.variables = (const char *const[]){QUEUED_VARIABLE, NULL},
             .classify = sbatch_classify_exec},
    .rewrite_argv = sbatch_rewrite_argv,
};

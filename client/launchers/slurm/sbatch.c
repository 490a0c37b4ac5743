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
#include "proto/map/fact_names.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

#define FLAG_LETTERS "hHOQsuvVW"
#define SCRIPT_PID_VARIABLE "SLURM_TASK_PID"

enum {
    MAX_SCRIPT_BYTES = 512 * 1024 * 1024, /* the most that Slurm can be set to take */
    MAX_OUTPUT_KEPT = 64 * 1024,
};

static const struct command_options sbatch_options = {
    .flags = "contiguous exclusive get-user-env help hold ignore-pbs nice no-kill no-requeue "
             "oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue "
             "resv-ports spread-job stepmgr test-only usage use-min-nodes verbose version wait",
    .with_one = "",
    .with_two = "",
};

/* Every other option has a value, unless it is a newer release's and the script follows it. */
static size_t syntax(char *const *words)
{
    const char *word = words[0];
    if (word[1] != '-') {
        const char *letter = word + 1 + strspn(word + 1, FLAG_LETTERS);
        return *letter && !letter[1] && *letter != 'k' ? 2 : 1;
    }
    if (!word[2] || strchr(word, '=') || command_is_option(word, sbatch_options.flags) || !words[1])
        return 1;
    char start[2] = "";
    struct stat status;
    bool is_file = stat(words[1], &status) == 0 && S_ISREG(status.st_mode);
    int fd = is_file ? open(words[1], O_RDONLY | O_CLOEXEC) : -1;
    bool is_script = fd >= 0 && read(fd, start, 2) == 2 && memcmp(start, "#!", 2) == 0;
    if (fd >= 0)
        close(fd);
    return is_script && !command_is_option(word, "wrap job-name comment") ? 1 : 2;
}

struct submission {
    size_t script; /* its word; the command's count if there is none */
    bool wraps;
    bool ignores_pbs;
    bool queues_nothing;
    bool has_export_file;
    const char *exports;
    size_t exports_holder; /* the word that has them, or 0 */
};

static struct submission read_options(const struct argv *command)
{
    struct submission found = {0};
    size_t at = 1;
    for (size_t holder; at < command->count; at += syntax(command->words + at)) {
        const char *word = command->words[at];
        if (strcmp(word, ":") == 0 && ++at >= command->count)
            break;
        word = command->words[at];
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

/* What comes from a pipe can be read only once, so sbatch gets a copy. */
static int read_script(struct argv *command, size_t at, const struct env *env, struct buffer *text,
                       struct error *error)
{
    char path[PATH_MAX];
    struct stat status;
    const char *name = command->words[at];
    if (name && access(name, F_OK) < 0 && exec_find(name, env_get(env, "PATH"), path, error) == 0)
        name = path;
    if (name && (stat(name, &status) < 0 || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))) {
        io_read_file(name, text); /* sbatch says what is wrong with it */
        return 0;
    }
    int copy = memfd_create("script", 0);
    if (copy < 0 || (name ? io_read_file(name, text) : io_read_all(STDIN_FILENO, text)) < 0 ||
        io_write_all(copy, text->data, text->size) < 0 || lseek(copy, 0, SEEK_SET) < 0 ||
        (!name && dup2(copy, STDIN_FILENO) < 0))
        return error_set(error, "can't read the job's script: %m");
    if (name)
        argv_replace(command, at, "/dev/fd/%d", copy);
    else
        close(copy);
    return 0;
}

/* Cuts off the next word of a directive, without its quotes; NULL at the end or at a comment. */
static char *next_word(char **rest)
{
    char *word = *rest + strspn(*rest, " \t");
    char *from = word;
    char *to = word;
    for (char quote = 0; *from && (quote || !strchr(" \t#", *from)); from++) {
        if (quote ? *from == quote : strchr("\"'", *from) != NULL)
            quote = (char)(quote ? 0 : *from);
        else
            *to++ = *(from += *from == '\\' && from[1]);
    }
    *rest = *from && *from != '#' ? from + 1 : from;
    bool at_comment = *from == '#';
    *to = '\0';
    if (at_comment)
        *rest = to;
    return from > word ? word : NULL;
}

/* sbatch takes "#PBS -v LIST" for --export, also further down in the script. */
static void read_pbs_directives(char *script, struct submission *found)
{
    for (char *line; (line = strsep(&script, "\n"));) {
        if (!text_after(line, "#PBS"))
            continue;
        line += strlen("#PBS");
        for (const char *word; (word = next_word(&line));)
            if (text_after(word, "-v"))
                found->exports = word[2] ? word + 2 : next_word(&line);
    }
}

/* They end at the first line that is neither blank nor a comment. */
static void read_directives(char *script, struct submission *found)
{
    for (char *line; (line = strsep(&script, "\n")) && strchr("#", line[strspn(line, " \t")]);) {
        if (!text_after(line, "#SBATCH") && !text_after(line, "#SLURM"))
            continue;
        line += strlen(line[2] == 'B' ? "#SBATCH" : "#SLURM");
        for (const char *word; (word = next_word(&line));) {
            if (strcmp(word, "--export") == 0)
                found->exports = next_word(&line);
            else if (text_after(word, "--export="))
                found->exports = text_after(word, "--export=");
            found->has_export_file |= text_after(word, "--export-") != NULL;
        }
    }
}

static bool has_word(const char *list, const char *word)
{
    for (; list; list = strchr(list, ','), list += list != NULL)
        if (strcspn(list, ",") == strlen(word) && strncasecmp(list, word, strlen(word)) == 0)
            return true;
    return false;
}

/* A list has the same effect as NONE, but for the names in it. */
static int widen_exports(struct argv *command, const struct submission *submission,
                         struct error *error)
{
    const char *list = submission->exports;
    if (submission->has_export_file || has_word(list, "NIL"))
        return error_set(error, "a job with --export-file or --export=NIL can't be given the map; "
                                "use --export=NONE, or put rankenv inside the script");
    if (!list || has_word(list, "ALL"))
        return 0;
    struct buffer wider = {0};
    buffer_add_text(&wider, submission->exports_holder ? "" : "--export=");
    buffer_add_text(&wider, QUEUED_EXPORTS);
    if (!has_word(list, "NONE"))
        buffer_format(&wider, ",%s", list);
    if (submission->exports_holder)
        command_set_option(command, submission->exports_holder, list, buffer_text(&wider));
    else
        argv_insert(command, 1, buffer_text(&wider));
    command->failed |= wider.failed;
    buffer_release(&wider);
    return 0;
}

static int settle_exports(struct argv *command, struct submission *submission,
                          const struct env *env, struct error *error)
{
    struct buffer script = {.cap = MAX_SCRIPT_BYTES};
    struct submission directives = {0};
    int result =
        submission->wraps ? 0 : read_script(command, submission->script, env, &script, error);
    struct buffer again = {0};
    if (!submission->ignores_pbs && !strstr(buffer_text(&script), "--ignore-pbs"))
        buffer_append(&again, script.data, script.size);
    read_pbs_directives(again.data, &directives);
    read_directives(script.data, &directives);
    submission->has_export_file |= directives.has_export_file;
    if (!submission->exports)
        submission->exports = env_get(env, "SBATCH_EXPORT");
    if (!submission->exports)
        submission->exports = directives.exports;
    if (result == 0)
        result = widen_exports(command, submission, error);
    buffer_release(&again);
    buffer_release(&script);
    return result;
}

/* A job that a rank submits is no part of that rank. */
static int leave_maps(const struct map_stack *stack, struct env *env, struct error *error)
{
    struct env_variable variable;
    hooks_disarm(env);
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (fact_named(variable.name) != FACT_NONE)
            env_unset(env, variable.name);
    env_unset(env, TAKEN_VARIABLE);
    env_unset(env, LAUNCH_VARIABLE);
    env_unset(env, APP_SIZES_VARIABLE);
    env_unset(env, EARLIER_TICKETS_VARIABLE);
    env_unset(env, SCRIPT_PID_VARIABLE);
    return map_stack_revert(stack, env, error);
}

/* The job may wait for long before it finds that a name is unset. What an outer map sets can't be
 * told here, so only the outermost is checked. */
static int check_names(const struct map_stack *stack, const struct env *env, struct error *error)
{
    int lacks = map_check_names(stack->maps[!stack->maps[0].ticket].map, env, error);
    if (lacks > 0)
        log_error("warning: unless the job's node has it, the job will fail: %s", error->text);
    return lacks;
}

/* The job is a launch of the maps, for status to show and for run to be content with. */
static int keep_maps(struct env *env, const char *ticket, char path[PATH_MAX], struct error *error)
{
    static struct injection injection;
    if (inject_init_alone(&injection, error) < 0)
        return -1;
    injection.facts.launcher = "sbatch";
    if (inject_pull_only(&injection, ticket, env, error) < 0 ||
        leave_maps(&injection.stack, env, error) < 0)
        return -1;
    if (check_names(&injection.stack, env, error) < 0 ||
        queued_store(&injection.stack, env, path, error) < 0)
        return -1;
    if (inject_confirm(&injection, error) == 0)
        return 0;
    unlink(path);
    return -1;
}

/* From "Submitted batch job 12 on cluster c", or "12;c" as --parsable has it. */
static bool note_job(const char *path, const char *output)
{
    char job[21];
    char cluster[128] = "";
    for (const char *end; (end = strchr(output, '\n')); output = end + 1) {
        const char *rest = text_after(output, "Submitted batch job ");
        size_t digits = strspn(rest ? rest : output, TEXT_DIGITS);
        if (!digits || digits >= sizeof job || (!rest && !strchr(";\n", output[digits])))
            continue;
        text_copy(job, digits + 1, rest ? rest : output);
        rest = text_after((rest ? rest : output) + digits, rest ? " on cluster " : ";");
        if (rest)
            sscanf(rest, "%127s", cluster);
        queued_note_job(path, *cluster ? cluster : NULL, job);
        return true;
    }
    return false;
}

/* Passes sbatch's output on, and returns whether that named a job. */
static bool relay_output(int from, const char *path)
{
    char chunk[4096];
    struct buffer output = {.cap = MAX_OUTPUT_KEPT};
    bool is_noted = false;
    for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(from, chunk, sizeof chunk))) > 0;) {
        io_write_all(STDOUT_FILENO, chunk, (size_t)size);
        if (!is_noted && buffer_append(&output, chunk, (size_t)size) == 0)
            is_noted = note_job(path, output.data);
    }
    buffer_release(&output);
    return is_noted;
}

/* Only sbatch's output tells the job's id. This returns in a child, which is to become sbatch. */
static int follow_submission(const char *path, const struct env *env, struct error *error)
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
    bool is_noted = relay_output(ends[0], path);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (!is_noted && WIFEXITED(status) && WEXITSTATUS(status) != 0)
        unlink(path);
    queued_sweep(env, false);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static int rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                        struct error *error)
{
    char path[PATH_MAX];
    struct submission submission = read_options(command);
    if (submission.queues_nothing)
        return 0;
    if (settle_exports(command, &submission, env, error) < 0 ||
        keep_maps(env, hook->ticket, path, error) < 0 ||
        hooks_turn_on(env, QUEUED_TICKET, error) < 0)
        return -1;
    /* After the hooks have noted what they saw, so that the shim finds it new. */
    env_set(env, QUEUED_VARIABLE, path);
    return follow_submission(path, env, error);
}

/* A site's wrapper for sbatch has the variable too, and so have its task prolog and epilog. */
static enum exec_verdict judge(const struct exec_call *call, const struct env *env,
                               const struct hook *hook, struct error *error)
{
    if (!env_get(env, QUEUED_VARIABLE))
        return EXEC_NOT_MINE;
    bool is_script = text_number(env_get(env, SCRIPT_PID_VARIABLE), INT32_MAX) == getpid();
    return is_script && !call->in_process ? EXEC_JOB : EXEC_DAEMON;
}

const struct launcher launcher_sbatch = {
    .name = "sbatch",
    .programs = (const char *const[]){"sbatch", NULL},
    .exec = {.variables = (const char *const[]){QUEUED_VARIABLE, NULL}, .judge = judge},
    .rewrite_argv = rewrite_argv,
};

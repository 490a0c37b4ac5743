/* Visits the other nodes. Each gets an srun or ssh of its own, so that a dead one holds up no
 * other. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/doctor/groups.h"
#include "client/cli/doctor/recipes.h"
#include "client/cli/doctor/timed_command.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* Goes to sh's stdin, so the login shell has nothing to misread. The version is compared before
 * the node's rankenv is asked anything that another version might not understand. */
static char *write_script(const struct doctor *doctor)
{
    struct error error;
    char path[PATH_MAX];
    struct buffer script = {0};
    check_oom_status(install_path(INSTALL_CLI, path, &error));
    buffer_add_text(&script, "rankenv=");
    text_shell_quote(&script, path);
    buffer_add_text(
        &script,
        "\nfail() { printf '\\n%s\\t%s\\n' '" FINDINGS_RELAYED_FAILURE "install' \"$1\"; exit; }\n"
        "[ -x \"$rankenv\" ] ||\n"
        "  fail \"there is no $rankenv; install rankenv at the same path on every node\"\n"
        "version=$(\"$rankenv\" --version 2>&1 </dev/null | head -n 1)\n"
        "[ \"$version\" = 'rankenv " RANKENV_VERSION "' ] ||\n"
        "  fail \"$rankenv --version says '$version', not " RANKENV_VERSION "; \\\n"
        "install one version, with its libraries, on every node\"\n"
        "exec \"$rankenv\" doctor --visit");
    for (int way = 0; way < WAY_COUNT; way++) {
        buffer_add_char(&script, ' ');
        text_shell_quote(&script, *doctor->trials[way].ticket ? doctor->trials[way].ticket : "-");
    }
    buffer_add_text(&script, " </dev/null\n");
    return check_oom(buffer_take(&script));
}

static void add_ssh(struct argv *command, const struct node_options *node_options, const char *host)
{
    const char *own = node_options->ssh;
    char *words = xstrdup(own && own[strspn(own, " ")] ? own : "ssh -x -T -o BatchMode=yes");
    for (char *rest = words, *word; (word = strsep(&rest, " "));)
        if (*word)
            argv_add(command, word);
    if (node_options_ssh_port(node_options, host)) {
        argv_add(command, "");
        argv_replace(command, command->count - 1, "-oPort=%u",
                     node_options_ssh_port(node_options, host));
    }
    argv_add(command, host);
    free(words);
}

static void prepare(const struct doctor *doctor, const char *host, struct task *task)
{
    if (node_options_uses_srun(&doctor->node_options)) {
        argv_add(&task->command, "srun");
        recipes_place_step(&task->command, host, 1);
    } else {
        add_ssh(&task->command, &doctor->node_options, host);
    }
    argv_add(&task->command, "/bin/sh");
    task->env = doctor->env;
}

/* So that the same complaint about many nodes folds. */
static char *hide_name(const char *text, const char *host)
{
    static const char in_names[] = "abcdefghijklmnopqrstuvwxyz0123456789-_";
    struct buffer hidden = {0};
    for (const char *at = text; *at;) {
        const char *after = at > text && strchr(in_names, at[-1]) ? NULL : text_after(at, host);
        if (after && !strspn(after, in_names)) {
            buffer_add_text(&hidden, "NODE");
            at = after;
        } else {
            buffer_add_char(&hidden, *at++);
        }
    }
    return check_oom(buffer_take(&hidden));
}

static void explain_silence(const struct doctor *doctor, const char *host, const struct task *task,
                            bool began, struct error *error)
{
    char summary[300];
    bool by_srun = node_options_uses_srun(&doctor->node_options);
    const char *starter = task->command.words[0];
    task_summarise(task, summary, sizeof summary);
    char *said = hide_name(summary, host);
    if (task->end == TASK_NOT_TRIED)
        error_set(error,
                  "not tried, because so many others hung; mend those, or name these with -H");
    else if (task->end == TASK_TIMED_OUT)
        error_set(error,
                  "%s within %" PRId64
                  " s; check the node and its file systems, or raise --timeout",
                  began     ? "the checks didn't end"
                  : by_srun ? "no answer through srun"
                            : "no answer through ssh",
                  doctor->limit_ms / 1000);
    else if (began)
        error_set(error, "the checks broke off with status %d; run rankenv doctor on that node",
                  task->status);
    else
        error_set(error, "%s can't start a shell there (%s); %s", starter, said,
                  by_srun
                      ? "check that the node is in the job, and that slurmd and munged run there"
                      : "check the name, and that ssh gets in without a password");
    free(said);
}

/* Returns whether a launcher may be expected to work there. */
static bool digest(const struct doctor *doctor, const char *host, const struct task *task,
                   struct groups *groups)
{
    bool began = false;
    bool failed = false;
    char *lines = xstrdup(buffer_text(&task->output));
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        struct finding finding;
        if (!findings_parse(line, &finding))
            continue;
        groups_add(groups, host, &finding);
        began = true;
        failed |= finding.level == LEVEL_FAILED;
    }
    free(lines);
    if (began && task_succeeded(task))
        return !failed;
    struct error error;
    explain_silence(doctor, host, task, began, &error);
    groups_add(groups, host, &(struct finding){LEVEL_FAILED, "node", error.text});
    return false;
}

void check_nodes(struct doctor *doctor)
{
    struct error error;
    const struct hosts *nodes = &doctor->nodes;
    struct task *tasks = xcalloc(nodes->count, sizeof *tasks);
    const char **visited = xcalloc(nodes->count, sizeof *visited);
    char *script = write_script(doctor);
    size_t count = 0;
    for (size_t i = 0; i < nodes->count; i++) {
        const char *host = nodes->items[i].name;
        if (hosts_is_this_machine(host)) {
            check_oom_status(hosts_add(&doctor->sound, host, 0, &error));
            continue;
        }
        prepare(doctor, host, &tasks[count]);
        tasks[count].input = script;
        visited[count++] = host;
    }
    tasks_run(tasks, count, doctor->limit_ms);

    struct groups groups = {0};
    for (size_t i = 0; i < count; i++) {
        if (digest(doctor, visited[i], &tasks[i], &groups))
            check_oom_status(hosts_add(&doctor->sound, visited[i], 0, &error));
        task_release(&tasks[i]);
    }
    groups_show(&groups, &doctor->findings);
    free(script);
    free(visited);
    free(tasks);
}

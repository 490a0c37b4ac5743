/* Each node gets an srun or ssh of its own, so that a dead one holds up no other. */
#include "client/cli/doctor/node_check.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/doctor/timed_command.h"
#include "client/cli/doctor/variable_check.h"
#include "client/cli/launch/task_command.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

#define DEFAULT_SSH "ssh -x -T -o BatchMode=yes"
#define HOST_NAME_BYTES "abcdefghijklmnopqrstuvwxyz" TEXT_DIGITS "-_"

enum {
    SUMMARY_SIZE = 300, /* of what srun or ssh printed */
    STARTUP_SHARE = 4,  /* startup files get one part in so many of a node's time */
};

/* Returns the script, for the caller to free. It goes to sh's standard input, so that the login
 * shell has nothing to misread. It compares versions before it asks the node's rankenv anything
 * that another version might not understand. */
static char *write_visit_script(const struct doctor *doctor, bool with_tickets)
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
    buffer_format(&script, " %s %" PRId64, node_options_starter(&doctor->node_options),
                  doctor->limit_ms / STARTUP_SHARE);
    for (size_t i = 0; with_tickets && i < TRIAL_TRANSPORT_COUNT; i++) {
        const char *ticket = doctor->trial_maps[i].ticket;
        buffer_add_char(&script, ' ');
        text_shell_quote(&script, *ticket ? ticket : "-");
    }
    buffer_add_text(&script, " </dev/null\n");
    return check_oom(buffer_take(&script));
}

/* One task on that node, beside the job's other steps. */
static void add_srun(struct argv *argv, const char *host)
{
    argv_add_all(argv, (char *[]){"srun", "--job-name=rankenv", "--overlap", "--whole", "--nodes=1",
                                  "--ntasks=1", "--ntasks-per-node=1", "--cpu-bind=none",
                                  "--mpi=none", "--chdir=/", "--quiet", NULL});
    argv_addf(argv, "--nodelist=%s", host);
}

static void add_ssh(struct argv *argv, const struct node_options *node_options, const char *host)
{
    const char *ssh = node_options->ssh;
    if (!ssh || !ssh[strspn(ssh, " ")])
        ssh = DEFAULT_SSH;
    char *words = xstrdup(ssh);
    char *rest = words;
    while (rest) {
        const char *word = strsep(&rest, " ");
        if (*word)
            argv_add(argv, word);
    }
    free(words);
    uint16_t port = node_options_ssh_port(node_options, host);
    if (port)
        argv_addf(argv, "-oPort=%u", port);
    argv_add(argv, host);
}

static int prepare_visit(const struct doctor *doctor, const char *host, const char *script,
                         struct timed_command *visit, struct error *error)
{
    const struct node_options *options = &doctor->node_options;
    *visit = (struct timed_command){.env = doctor->env, .input = script};
    if (node_options_uses_srun(options))
        add_srun(&visit->argv, host);
    else if (!node_options_uses_tasks(options))
        add_ssh(&visit->argv, options, host);
    else if (task_command_compose(node_options_starter(options), host, &visit->argv, error) < 0)
        return -1;
    argv_add(&visit->argv, "/bin/sh");
    return 0;
}

/* Returns the text with NODE in place of the host's name, for the caller to free. The same message
 * about many nodes can then be grouped. */
static char *hide_host_name(const char *text, const char *host)
{
    struct buffer hidden = {0};
    const char *at = text;
    while (*at) {
        bool starts_word = at == text || !strchr(HOST_NAME_BYTES, at[-1]);
        const char *after = text_after(at, host);
        if (starts_word && after && !strspn(after, HOST_NAME_BYTES)) {
            buffer_add_text(&hidden, "NODE");
            at = after;
        } else {
            buffer_add_char(&hidden, *at++);
        }
    }
    return check_oom(buffer_take(&hidden));
}

static void explain_timeout(const struct doctor *doctor, bool checks_began, struct error *error)
{
    if (checks_began)
        error_set(error, "the checks didn't end");
    else
        error_set(error, "no answer through %s", node_options_starter(&doctor->node_options));
    error_set(error, "%s within %" PRId64 " s", error->text, doctor->limit_ms / 1000);
    error_set_hint(error, "check the node and its file systems, or raise --timeout");
}

static void explain_missing_shell(const struct doctor *doctor, const char *host,
                                  const struct timed_command *visit, struct error *error)
{
    char summary[SUMMARY_SIZE];
    timed_command_summarise(visit, summary, sizeof summary);
    char *said = hide_host_name(summary, host);
    error_set(error, "%s can't start a shell there (%s)", visit->argv.words[0], said);
    free(said);
    if (node_options_uses_srun(&doctor->node_options))
        error_set_hint(error,
                       "check that the node is in the job, and that slurmd and munged run there");
    else if (node_options_uses_tasks(&doctor->node_options))
        error_set_hint(error, "check that the job may start a task there, or add --start ssh");
    else
        error_set_hint(error, "check the name, and that ssh gets in without a password");
}

static void explain_failed_visit(const struct doctor *doctor, const char *host,
                                 const struct timed_command *visit, bool checks_began,
                                 struct error *error)
{
    if (visit->end == TIMED_COMMAND_NOT_TRIED)
        error_set(error,
                  "not tried, because so many others hung; mend those, or name these with -H");
    else if (visit->end == TIMED_COMMAND_TIMED_OUT)
        explain_timeout(doctor, checks_began, error);
    else if (checks_began)
        error_set(error, "the checks broke off with status %d; run rankenv doctor on that node",
                  visit->status);
    else
        explain_missing_shell(doctor, host, visit, error);
}

/* Returns whether a launcher may be expected to work on that node. */
static bool collect_findings(const struct doctor *doctor, const char *host,
                             const struct timed_command *visit, struct finding_groups *groups)
{
    bool checks_began = false;
    bool failed = false;
    char *lines = xstrdup(buffer_text(&visit->output));
    char *rest = lines;
    while (rest) {
        struct finding finding;
        if (!findings_parse(strsep(&rest, "\n"), &finding))
            continue;
        findings_group(groups, host, &finding);
        checks_began = true;
        failed |= finding.level == FINDING_FAILED;
    }
    free(lines);
    if (checks_began && timed_command_succeeded(visit))
        return !failed;

    struct error error;
    explain_failed_visit(doctor, host, visit, checks_began, &error);
    findings_group(groups, host, &(struct finding){FINDING_FAILED, "node", error.text});
    return false;
}

void node_check_all(struct doctor *doctor)
{
    struct error error;
    const struct hosts *nodes = &doctor->nodes;
    struct timed_command *visits = xcalloc(nodes->count, sizeof *visits);
    const char **hosts = xcalloc(nodes->count, sizeof *hosts);
    const char **outputs = xcalloc(nodes->count, sizeof *outputs);
    char *script = write_visit_script(doctor, true);
    char *head_script = write_visit_script(doctor, false);
    struct finding_groups groups = {0};
    size_t count = 0;
    for (size_t i = 0; i < nodes->count; i++) {
        const char *host = nodes->items[i].name;
        /* The head has passed its checks already. It is visited for its variables, since ours are
         * those of the user's shell, and it is no fault if that visit fails. */
        if (hosts_is_this_machine(host)) {
            check_oom_status(hosts_add(&doctor->healthy_nodes, host, 0, &error));
            if (nodes->count > 1 &&
                prepare_visit(doctor, host, head_script, &visits[count], &error) == 0)
                hosts[count++] = host;
            continue;
        }
        if (prepare_visit(doctor, host, script, &visits[count], &error) < 0) {
            findings_group(&groups, host, &(struct finding){FINDING_FAILED, "node", error.text});
            continue;
        }
        hosts[count] = host;
        count++;
    }
    timed_command_run_all(visits, count, doctor->limit_ms);

    for (size_t i = 0; i < count; i++) {
        outputs[i] = buffer_text(&visits[i].output);
        if (visits[i].input != head_script &&
            collect_findings(doctor, hosts[i], &visits[i], &groups))
            check_oom_status(hosts_add(&doctor->healthy_nodes, hosts[i], 0, &error));
    }
    findings_add_groups(&doctor->findings, &groups);
    variable_check_compare(doctor, hosts, outputs, count);
    for (size_t i = 0; i < count; i++)
        timed_command_release(&visits[i]);
    free(outputs);
    free(head_script);
    free(script);
    free(hosts);
    free(visits);
}

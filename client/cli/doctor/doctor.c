/* rankenv doctor tries each thing that a map depends on: first this node, then the other nodes, and
 * then the launchers. A check is skipped when one that it builds on has failed, so that each fault
 * is reported once. */
#include <string.h>

#include "client/cli/doctor/checks.h"
#include "client/cli/doctor/interrupt.h"
#include "client/cli/doctor/launcher_check.h"
#include "client/cli/doctor/node_check.h"
#include "client/cli/doctor/transport_check.h"
#include "client/cli/doctor/variable_check.h"
#include "client/cli/head.h"
#include "client/cli/verbs.h"
#include "client/rpc/settings.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    DEFAULT_LIMIT_S = 30
};

static int read_settings(const struct env *env, enum daemon_setting *daemon, struct error *error)
{
    Wire__Reach reach = WIRE__REACH__INIT;
    if (settings_daemon(env, daemon, error) < 0)
        return -1;
    return settings_reach(env, &reach, error);
}

static bool wants_site_daemon(enum daemon_setting setting)
{
    if (setting == DAEMON_SETTING_AUTO)
        return checks_has_site_service();
    return setting == DAEMON_SETTING_SITE;
}

/* Returns whether a map can be published here. */
static bool check_head(struct doctor *doctor)
{
    struct error error;
    enum daemon_setting setting;
    if (read_settings(doctor->env, &setting, &error) < 0) {
        findings_add(&doctor->findings, FINDING_FAILED, "settings", "%s; change or unset it",
                     error.text);
        return false;
    }
    if (!checks_install(doctor))
        return false;

    /* The connection stays open, so that the daemon doesn't end between the checks. */
    struct daemon own = daemon_private(doctor->env);
    bool can_publish = false;
    if (!checks_private_daemon(doctor, &own))
        goto out;
    bool use_site = false;
    if (wants_site_daemon(setting))
        use_site = checks_site_daemon(doctor);
    /* Otherwise each later check would wait for a site daemon that doesn't answer. */
    if (!use_site)
        env_set(doctor->env, "RANKENV_DAEMON", "private");
    can_publish = transport_check_publish(doctor, use_site);
    checks_shell_map(doctor);
out:
    daemon_close(&own);
    return can_publish;
}

static void check_launchers(struct doctor *doctor)
{
    if (doctor->nodes.count && !doctor->healthy_nodes.count)
        findings_add(&doctor->findings, FINDING_SKIPPED, "launcher",
                     "no node is fit to try one on");
    else
        launcher_check_all(doctor);
}

static void check_all(struct doctor *doctor, bool with_launchers)
{
    struct findings *findings = &doctor->findings;
    if (!check_head(doctor)) {
        findings_add(findings, FINDING_SKIPPED, "node",
                     "no node or launcher can be tried until that is mended");
        return;
    }
    if (doctor->nodes.count)
        node_check_all(doctor);
    else
        findings_add(findings, FINDING_SKIPPED, "node",
                     "no other is known; run this in a job, or name some with -H");
    if (with_launchers)
        check_launchers(doctor);
    transport_check_report(doctor);
}

static int parse_timeout(void *limit_ms, const char *value, struct error *error)
{
    int64_t seconds = text_duration(value);
    if (seconds <= 0)
        return error_set(error, "--timeout is a time such as 10s or 2m, not '%s'", value);
    *(int64_t *)limit_ms = seconds * 1000;
    return 0;
}

/* The option must be there. */
static struct option_spec find_option(const struct option_spec *options, const char *name)
{
    while (strcmp(options->name, name) != 0)
        options++;
    return *options;
}

static int find_nodes(struct doctor *doctor, struct error *error)
{
    bool named = doctor->node_options.named.count > 0;
    int allocated = node_options_take_hosts(&doctor->node_options, &doctor->node_options.named,
                                            &doctor->nodes, error);
    if (allocated < 0)
        return -1;
    /* The list then holds only this machine, which is no other node. */
    if (!allocated && !named)
        hosts_release(&doctor->nodes);
    return 0;
}

static int run_on_head(struct doctor *doctor, char **args)
{
    struct error error;
    bool json = false;
    bool no_launchers = false;
    struct option_spec shared[NODE_OPTION_COUNT];
    node_options_init(&doctor->node_options, shared);
    const struct option_spec options[] = {
        find_option(shared, "--hosts"),
        find_option(shared, "--hostfile"),
        find_option(shared, "--start"),
        find_option(shared, "--ssh"),
        {"--no-launchers", NULL, NULL, "start no ranks", .flag = &no_launchers},
        {"--timeout", NULL, "TIME", "how long one node or launcher may take (default 30s)",
         .take = parse_timeout, .arg = &doctor->limit_ms},
        {"--json", NULL, NULL, "print JSON", .flag = &json},
        {0},
    };
    const struct command_spec command = {
        .verb = "doctor",
        .usage = "[OPTIONS]",
        .about =
            "Tries the daemons, MUNGE and the key file, each node of the job or of -H, and each\n"
            "launcher in PATH, and says how to mend what fails. It warns of variables that differ\n"
            "between the nodes. Outside a job, trying srun takes a job of one task for a moment.\n"
            "The exit status is 1 if a check failed.",
        .options = options,
    };
    args = options_read(&command, args, NULL);
    if (*args)
        return log_error("doctor takes no '%s'; name nodes with -H", *args);
    if (find_nodes(doctor, &error) < 0)
        return log_error("%s", error.text);
    findings_init(&doctor->findings, json ? FINDINGS_JSON : FINDINGS_TEXT);
    check_all(doctor, !no_launchers);
    transport_check_clean_up(doctor);
    interrupt_allow();
    return findings_finish(&doctor->findings);
}

/* rankenv doctor --visit STARTER MILLISECONDS [TICKET...], which node_check.c has each node run.
 * The time is for the startup files. The head gets no tickets, since only its variables are wanted.
 * The findings say what failed, so the exit status doesn't. */
static int run_on_visited_node(struct doctor *doctor, char **args)
{
    size_t count = 0;
    while (args[count])
        count++;
    bool has_tickets = count == 2 + TRIAL_TRANSPORT_COUNT;
    int64_t limit_ms = count == 2 || has_tickets ? text_number(args[1], INT64_MAX) : -1;
    if (limit_ms < 0)
        return log_error("doctor --visit is for rankenv doctor itself to call");
    findings_init(&doctor->findings, FINDINGS_RELAYED);
    if (has_tickets && checks_install(doctor))
        transport_check_fetch(doctor, args + 2);
    variable_check_print(doctor, strcmp(args[0], "ssh") == 0, limit_ms);
    return 0;
}

int verb_doctor(char **args)
{
    struct doctor doctor = {.env = check_oom(env_copy(head_plain_env())),
                            .limit_ms = DEFAULT_LIMIT_S * 1000L};
    for (size_t i = 0; i < TRIAL_TRANSPORT_COUNT; i++)
        doctor.trial_maps[i].daemon.fd = -1;
    int status;
    if (*args && strcmp(*args, "--visit") == 0)
        status = run_on_visited_node(&doctor, args + 1);
    else
        status = run_on_head(&doctor, args);
    node_options_release(&doctor.node_options);
    hosts_release(&doctor.nodes);
    hosts_release(&doctor.healthy_nodes);
    env_destroy(doctor.env);
    return status;
}

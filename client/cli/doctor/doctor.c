/* rankenv doctor: tries each thing that a map depends on, from the inside out. A check is skipped
 * when one that it builds on has failed, so that a fault is told once. */
#include <string.h>

#include "client/cli/doctor/checks.h"
#include "client/cli/head.h"
#include "client/cli/verbs.h"
#include "client/rpc/settings.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    DEFAULT_LIMIT_S = 30
};

static bool check_settings(struct doctor *doctor, enum daemon_setting *daemon)
{
    struct error error;
    Wire__Reach node_options = WIRE__REACH__INIT;
    if (settings_daemon(doctor->env, daemon, &error) == 0 &&
        settings_reach(doctor->env, &node_options, &error) == 0)
        return true;
    findings_add(&doctor->findings, LEVEL_FAILED, "settings", "%s; change or unset it", error.text);
    return false;
}

/* Returns whether a map can be published here. */
static bool check_head(struct doctor *doctor)
{
    enum daemon_setting wanted;
    struct daemon own = daemon_private(doctor->env);
    bool sound =
        check_settings(doctor, &wanted) && check_parts(doctor) && check_daemon(doctor, &own);
    if (sound) {
        bool site =
            wanted == DAEMON_SETTING_SITE || (wanted == DAEMON_SETTING_AUTO && has_site_service());
        site = site && check_site_daemon(doctor);
        /* Or the later checks would each wait for it. */
        if (!site)
            env_set(doctor->env, "RANKENV_DAEMON", "private");
        sound = check_ways(doctor, site);
        check_carried_map(doctor);
    }
    daemon_close(&own);
    return sound;
}

static void check_all(struct doctor *doctor, bool launchers)
{
    struct findings *findings = &doctor->findings;
    if (!check_head(doctor)) {
        findings_add(findings, LEVEL_SKIPPED, "node",
                     "no node or launcher can be tried until that is mended");
        return;
    }
    if (doctor->nodes.count)
        check_nodes(doctor);
    else
        findings_add(findings, LEVEL_SKIPPED, "node",
                     "no other is known; run this in a job, or name some with -H");
    if (launchers && doctor->nodes.count && !doctor->sound.count)
        findings_add(findings, LEVEL_SKIPPED, "launcher", "no node is fit to try one on");
    else if (launchers)
        check_launchers(doctor);
}

static int take_limit(void *limit_ms, const char *value, struct error *error)
{
    int64_t seconds = text_duration(value);
    *(int64_t *)limit_ms = seconds * 1000;
    return seconds > 0 ? 0
                       : error_set(error, "--timeout is a time such as 10s or 2m, not '%s'", value);
}

static struct option_spec row_named(const struct option_spec *rows, const char *name)
{
    while (strcmp(rows->name, name) != 0)
        rows++;
    return *rows;
}

static int find_nodes(struct doctor *doctor, struct error *error)
{
    bool named = doctor->node_options.named.count > 0;
    int allocated = node_options_take_hosts(&doctor->node_options, &doctor->node_options.named,
                                            &doctor->nodes, error);
    if (allocated == 0 && !named)
        hosts_release(&doctor->nodes);
    return allocated;
}

static int examine(struct doctor *doctor, char **args)
{
    struct error error;
    bool json = false;
    bool no_launchers = false;
    struct option_spec shared[NODE_OPTION_COUNT];
    node_options_init(&doctor->node_options, shared);
    const struct option_spec options[] = {
        row_named(shared, "--hosts"),
        row_named(shared, "--hostfile"),
        row_named(shared, "--start"),
        row_named(shared, "--ssh"),
        {"--no-launchers", NULL, NULL, "start no ranks", .flag = &no_launchers},
        {"--timeout", NULL, "TIME", "how long one node or launcher may take (default 30s)",
         .take = take_limit, .arg = &doctor->limit_ms},
        {"--json", NULL, NULL, "print JSON", .flag = &json},
        {0},
    };
    const struct command_spec command = {
        .verb = "doctor",
        .usage = "[OPTIONS]",
        .about =
            "Tries the daemons, MUNGE and the key file, each node of the job or of -H, and each\n"
            "launcher in PATH, and says how to mend what fails. Outside a job, trying srun takes\n"
            "a job of one task for a moment. The exit status is 1 if a check failed.",
        .options = options,
    };
    args = options_read(&command, args, NULL);
    if (*args)
        return log_error("doctor takes no '%s'; name nodes with -H", *args);
    if (find_nodes(doctor, &error) < 0)
        return log_error("%s", error.text);
    findings_init(&doctor->findings, json ? FINDINGS_JSON : FINDINGS_TEXT);
    check_all(doctor, !no_launchers);
    release_ways(doctor);
    return findings_finish(&doctor->findings);
}

/* What nodes.c has each node run. The findings tell what failed, so the status doesn't. */
static int visit(struct doctor *doctor, char **tickets)
{
    for (int way = 0; way < WAY_COUNT; way++)
        if (!tickets[way])
            return log_error("doctor --visit is for rankenv doctor itself to call");
    findings_init(&doctor->findings, FINDINGS_RELAYED);
    check_from_node(doctor, tickets);
    return 0;
}

int verb_doctor(char **args)
{
    struct doctor doctor = {.env = check_oom(env_copy(head_plain_env())),
                            .limit_ms = DEFAULT_LIMIT_S * 1000L};
    for (int way = 0; way < WAY_COUNT; way++)
        doctor.trials[way].daemon.fd = -1;
    int status =
        *args && strcmp(*args, "--visit") == 0 ? visit(&doctor, args + 1) : examine(&doctor, args);
    node_options_release(&doctor.node_options);
    hosts_release(&doctor.nodes);
    hosts_release(&doctor.sound);
    env_destroy(doctor.env);
    return status;
}

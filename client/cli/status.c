
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/rank_set.h"
#include "client/cli/report.h"
#include "client/cli/verbs.h"
#include "client/rpc/daemon.h"
#include "client/rpc/daemon_scope.h"
#include "client/rpc/maps.h"
#include "client/rpc/settings.h"
#include "proto/util/program.h"
#include "proto/util/table.h"

/* rankenv status --daemon. */

enum health_format {
    HEALTH_TEXT,
    HEALTH_JSON,
    HEALTH_PROMETHEUS,
};

/* Asks the site daemon, or else the user's own. Returns the exit status: 1 if it has a problem. */
int health_show(enum health_format format);

static void print_health_text(const Wire__Health *health)
{
    report_line("rankenvd %s on %s, %s, pid %u: %s", health->version, health->host, health->mode,
                health->pid, health->n_problems ? "has problems" : "healthy");
    for (size_t i = 0; i < health->n_problems; i++)
        report_line("  problem: %s", health->problems[i]);
    for (size_t i = 0; i < health->n_metrics; i++)
        report_line("  %-18s %12" PRIu64 "  %s", health->metrics[i]->name,
                    health->metrics[i]->value, health->metrics[i]->help);
}

static void print_health_json(const Wire__Health *health)
{
    json_t *problems = check_oom(json_array());
    json_t *metrics = check_oom(json_object());
    for (size_t i = 0; i < health->n_problems; i++)
        json_array_append_new(problems, report_string(health->problems[i]));
    for (size_t i = 0; i < health->n_metrics; i++)
        json_object_set_new(metrics, health->metrics[i]->name,
                            json_integer((json_int_t)health->metrics[i]->value));
    report_print_json(json_pack("{s:o, s:o, s:o, s:I, s:b, s:o, s:o}", "version",
                                report_string(health->version), "host", report_string(health->host),
                                "mode", report_string(health->mode), "pid", (json_int_t)health->pid,
                                "healthy", health->n_problems == 0, "problems", problems, "metrics",
                                metrics));
}

static void print_metric(const char *name, bool counter, const char *help, uint64_t value)
{
    const char *ending = counter ? "_total" : "";
    report_line("# HELP rankenv_%s%s %s.", name, ending, help);
    report_line("# TYPE rankenv_%s%s %s", name, ending, counter ? "counter" : "gauge");
    report_line("rankenv_%s%s %" PRIu64, name, ending, value);
}

/* No label holds anything that a user chose. */
static void print_prometheus(const Wire__Health *health)
{
    print_metric("up", false, "Whether the daemon answers", health != NULL);
    if (!health)
        return;
    print_metric("problems", false, "What rankenv status --daemon would complain of",
                 health->n_problems);
    for (size_t i = 0; i < health->n_metrics; i++)
        print_metric(health->metrics[i]->name, health->metrics[i]->counter,
                     health->metrics[i]->help, health->metrics[i]->value);
}

/* This process's own daemon, or else another of its job. */
static uint64_t nearest_scope(void)
{
    uint64_t scope = daemon_scope_home(head_env());
    enum daemon_distance nearest = DAEMON_FOREIGN;
    struct buffer running = {0};
    daemon_scope_list(&running);
    const uint64_t *scopes = (const void *)running.data;
    for (size_t i = 0; i < running.size / sizeof *scopes; i++) {
        enum daemon_distance distance = daemon_scope_distance(scopes[i], head_env());
        if (distance < nearest) {
            nearest = distance;
            scope = scopes[i];
        }
    }
    buffer_release(&running);
    return scope;
}

int health_show(enum health_format format)
{
    struct error error;
    struct arena arena = {0};
    enum daemon_setting wanted;
    if (settings_daemon(head_env(), &wanted, &error) < 0)
        return log_error("%s", error.text);
    struct daemon daemon = daemon_running(DAEMON_HOME, nearest_scope());
    daemon.choice.site = wanted != DAEMON_SETTING_PRIVATE;
    daemon.choice.home = wanted != DAEMON_SETTING_SITE;
    const Wire__Message *reply = daemon_ask(&daemon, BARE_MESSAGE(CHECK_HEALTH, check_health),
                                            WIRE__MESSAGE__BODY_HEALTH, 0, &arena, &error);
    if (format == HEALTH_PROMETHEUS)
        print_prometheus(reply ? reply->health : NULL);
    else if (reply)
        (format == HEALTH_JSON ? print_health_json : print_health_text)(reply->health);
    int status = reply ? reply->health->n_problems > 0 && format != HEALTH_PROMETHEUS
                       : log_error("%s", error.text);
    daemon_close(&daemon);
    arena_release(&arena);
    return status;
}

/* rankenv status: who took which version of a map. */

/* "n[1-2]: ranks 0-3 WHAT", or without the ranks where the launcher numbers none. */
static void print_roll(struct rank_set roll, const char *what, const char *detail)
{
    if (roll.rank_count)
        report_line("  %s: %s %s %s%s", buffer_text(&roll.hosts), rank_set_noun(&roll),
                    buffer_text(&roll.ranks), what, detail);
    else
        report_line("  %s: %s%s", buffer_text(&roll.hosts), what, detail);
    rank_set_release(&roll);
}

static void print_failures(const Wire__LaunchStatus *launch)
{
    enum {
        MAX_REASONS = 10
    };
    struct table shown = {0};
    for (size_t i = 0; i < launch->n_receipts && shown.count < MAX_REASONS; i++) {
        char *reason = launch->receipts[i]->reason;
        if (launch->receipts[i]->outcome != WIRE__OUTCOME__FAILED || table_get(&shown, reason))
            continue;
        check_oom_status(table_put(&shown, reason, reason));
        print_roll(rank_set_of(launch, WIRE__OUTCOME__FAILED, reason), "failed: ", reason);
    }
    table_release(&shown);
}

static bool came_by(const Wire__LaunchStatus *launch, const char *transport)
{
    for (size_t i = 0; i < launch->n_receipts; i++)
        if (strcmp(launch->receipts[i]->transport, transport) == 0)
            return true;
    return false;
}

static void print_launch(const Wire__LaunchStatus *launch)
{
    static const char *const ways[] = {"", ", over tcp", ", over pmix", ", over tcp and pmix"};
    char age[24];
    char count[48];
    char version[16];
    report_duration(time(NULL) - launch->started_at, age, sizeof age);
    snprintf(count, sizeof count, launch->launch->size ? "%u of %u" : "%u", launch->took,
             launch->launch->size);
    snprintf(version, sizeof version, "%u", launch->version);
    report_line("%s launch %s, %s ago: %s took the map%s", launch->launch->launcher,
                launch->launch->id, age, count,
                ways[came_by(launch, "tcp") | came_by(launch, "pmix") << 1]);
    if (launch->took && launch->n_receipts)
        print_roll(rank_set_of(launch, WIRE__OUTCOME__TOOK, NULL), "took version ", version);
    print_failures(launch);
    struct rank_set missing = rank_set_of_missing(launch);
    if (missing.hosts.size)
        report_line("  no word from %s", buffer_text(&missing.hosts));
    else if (missing.rank_count)
        report_line("  no word from %s %s", rank_set_noun(&missing), buffer_text(&missing.ranks));
    rank_set_release(&missing);
}

static void print_text(const Wire__Status *status)
{
    const Wire__Summary *map = status->summary;
    struct ticket ticket = report_ticket(map);
    char ending[48];
    report_ending(map, ending, sizeof ending);
    report_line("map %s%s%s, version %u, in the %s daemon on %s; ends %s", ticket.id,
                *map->name ? " named " : "", map->name, map->version,
                ticket.origin.site ? "site" : "private", ticket.origin.host, ending);
    if (map->launches == 0)
        puts("no launch has taken it yet");
    if (map->launches > status->n_launches)
        report_line("%" PRIu64 " earlier launches are not shown",
                    map->launches - status->n_launches);
    for (size_t i = 0; i < status->n_launches; i++)
        print_launch(status->launches[i]);
}

static json_t *receipts_json(const Wire__LaunchStatus *launch)
{
    json_t *list = check_oom(json_array());
    for (size_t i = 0; i < launch->n_receipts; i++) {
        const Wire__Receipt *receipt = launch->receipts[i];
        bool failed = receipt->outcome == WIRE__OUTCOME__FAILED;
        if (!rank_set_is_answer(receipt))
            continue;
        struct rank_set roll = rank_set_of_receipt(receipt);
        json_array_append_new(
            list,
            json_pack("{s:o, s:s, s:s, s:o, s:o}", "host", report_string(receipt->host), "ranks",
                      buffer_text(&roll.ranks), "outcome", failed ? "failed" : "took", "reason",
                      failed ? report_string(receipt->reason) : json_null(), "transport",
                      report_string(*receipt->transport ? receipt->transport : "local")));
        rank_set_release(&roll);
    }
    return list;
}

static json_t *launch_json(const Wire__LaunchStatus *launch)
{
    struct rank_set missing = rank_set_of_missing(launch);
    uint32_t size = launch->launch->size;
    json_t *object = json_pack(
        "{s:o, s:o, s:I, s:I, s:o, s:I, s:I, s:b, s:s, s:o}", "id",
        report_string(launch->launch->id), "launcher", report_string(launch->launch->launcher),
        "version", (json_int_t)launch->version, "started_at", (json_int_t)launch->started_at,
        "size", size ? json_integer(size) : json_null(), "took", (json_int_t)launch->took, "failed",
        (json_int_t)launch->failed, "complete", rank_set_is_complete(launch), "missing",
        buffer_text(&missing.ranks), "receipts", receipts_json(launch));
    rank_set_release(&missing);
    return object;
}

static void print_json(const Wire__Status *status)
{
    json_t *map = report_summary_json(status->summary);
    json_t *launches = check_oom(json_array());
    for (size_t i = 0; i < status->n_launches; i++)
        json_array_append_new(launches, launch_json(status->launches[i]));
    json_object_set_new(map, "launches", launches);
    report_print_json(map);
}

static int show_map(const char *name, bool json)
{
    struct error error;
    struct arena arena = {0};
    struct map_handle map;
    head_warn_if_unhooked();
    const Wire__Status *status =
        maps_open(&map, name, head_env(), &error) < 0 ? NULL : maps_inspect(&map, &arena, &error);
    if (status)
        (json ? print_json : print_text)(status);
    daemon_close(&map.daemon);
    arena_release(&arena);
    return status ? 0 : log_error("%s", error.text);
}

int verb_status(char **args)
{
    bool json = false;
    bool daemon = false;
    bool prometheus = false;
    const struct option_spec options[] = {
        {"--json", NULL, NULL, "print JSON", .flag = &json},
        {"--daemon", NULL, NULL, "show the health of this node's daemon instead", .flag = &daemon},
        {"--prometheus", NULL, NULL, "the same, in Prometheus's text format", .flag = &prometheus},
        {0},
    };
    const struct command_spec command = {
        .verb = "status",
        .usage = "[OPTIONS] [MAP]",
        .about =
            "Shows a map's launches, and which ranks on which hosts took which version. MAP is\n"
            "a name or a ticket; by default $RANKENV_TICKET.",
        .options = options,
    };
    const char *name = operand_map(&command, args);
    if (!daemon && !prometheus)
        return show_map(name, json);
    if (name || (json && prometheus))
        return log_error("status --daemon takes no map, and one format; see rankenv status --help");
    return health_show(prometheus ? HEALTH_PROMETHEUS : json ? HEALTH_JSON : HEALTH_TEXT);
}

/* rankenv status: shows which ranks took which version of a map. With --daemon or --prometheus it
 * shows the health of this node's daemon instead. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/processes.h"
#include "client/cli/rank_set.h"
#include "client/cli/report.h"
#include "client/cli/verbs.h"
#include "client/rpc/daemon.h"
#include "client/rpc/daemon_scope.h"
#include "client/rpc/maps.h"
#include "client/rpc/settings.h"
#include "proto/util/program.h"
#include "proto/util/table.h"

enum {
    MAX_REASONS_SHOWN = 10 /* for each launch */
};

enum health_format {
    HEALTH_TEXT,
    HEALTH_JSON,
    HEALTH_PROMETHEUS,
};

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

    json_t *object = check_oom(json_object());
    json_object_set_new(object, "version", report_string(health->version));
    json_object_set_new(object, "host", report_string(health->host));
    json_object_set_new(object, "mode", report_string(health->mode));
    json_object_set_new(object, "pid", json_integer(health->pid));
    json_object_set_new(object, "healthy", json_boolean(health->n_problems == 0));
    json_object_set_new(object, "problems", problems);
    json_object_set_new(object, "metrics", metrics);
    report_print_json(object);
}

static void print_metric(const char *name, bool counter, const char *help, uint64_t value)
{
    const char *suffix = counter ? "_total" : "";
    report_line("# HELP rankenv_%s%s %s.", name, suffix, help);
    report_line("# TYPE rankenv_%s%s %s", name, suffix, counter ? "counter" : "gauge");
    report_line("rankenv_%s%s %" PRIu64, name, suffix, value);
}

/* `health` is NULL if the daemon didn't answer. Nothing that a user chose is printed. */
static void print_health_prometheus(const Wire__Health *health)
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

/* Returns the scope of this process's own private daemon, or else of another in its job. */
static uint64_t find_nearest_scope(void)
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

/* Asks the site daemon, or else the user's own. Returns the exit status, which is 1 if the daemon
 * has a problem. For Prometheus a problem is only a metric. */
static int show_health(enum health_format format)
{
    struct error error;
    struct arena arena = {0};
    enum daemon_setting wanted;
    if (settings_daemon(head_env(), &wanted, &error) < 0)
        return log_error("%s", error.text);
    struct daemon daemon = daemon_running(DAEMON_HOME, find_nearest_scope());
    daemon.choice.site = wanted != DAEMON_SETTING_PRIVATE;
    daemon.choice.home = wanted != DAEMON_SETTING_SITE;
    const Wire__Message *reply = daemon_ask(&daemon, BARE_MESSAGE(CHECK_HEALTH, check_health),
                                            WIRE__MESSAGE__BODY_HEALTH, 0, &arena, &error);
    const Wire__Health *health = reply ? reply->health : NULL;
    if (format == HEALTH_PROMETHEUS)
        print_health_prometheus(health);
    else if (health && format == HEALTH_JSON)
        print_health_json(health);
    else if (health)
        print_health_text(health);

    int status = 0;
    if (!health)
        status = log_error("%s", error.text);
    else if (health->n_problems > 0 && format != HEALTH_PROMETHEUS)
        status = 1;
    daemon_close(&daemon);
    arena_release(&arena);
    return status;
}

/* Prints "n[1-2]: ranks 0-3 WHAT", without the ranks if they have no numbers. Releases the set. */
static void print_rank_set(struct rank_set set, const char *what, const char *detail)
{
    if (set.rank_count)
        report_line("  %s: %s %s %s%s", buffer_text(&set.hosts), rank_set_noun(&set),
                    buffer_text(&set.ranks), what, detail);
    else
        report_line("  %s: %s%s", buffer_text(&set.hosts), what, detail);
    rank_set_release(&set);
}

/* Prints a line for each different reason. */
static void print_failures(const Wire__LaunchStatus *launch)
{
    struct table shown = {0};
    for (size_t i = 0; i < launch->n_receipts && shown.count < MAX_REASONS_SHOWN; i++) {
        char *reason = launch->receipts[i]->reason;
        if (launch->receipts[i]->outcome != WIRE__OUTCOME__FAILED || table_get(&shown, reason))
            continue;
        check_oom_status(table_put(&shown, reason, reason));
        print_rank_set(rank_set_with_outcome(launch, WIRE__OUTCOME__FAILED, reason),
                       "failed: ", reason);
    }
    table_release(&shown);
}

static bool used_transport(const Wire__LaunchStatus *launch, const char *transport)
{
    for (size_t i = 0; i < launch->n_receipts; i++)
        if (strcmp(launch->receipts[i]->transport, transport) == 0)
            return true;
    return false;
}

static const char *describe_transports(const Wire__LaunchStatus *launch)
{
    bool tcp = used_transport(launch, "tcp");
    bool pmix = used_transport(launch, "pmix");
    if (tcp && pmix)
        return ", over tcp and pmix";
    if (tcp)
        return ", over tcp";
    return pmix ? ", over pmix" : "";
}

static void print_launch(const Wire__LaunchStatus *launch)
{
    char age[REPORT_DURATION_SIZE];
    char of_size[24] = "";
    char version[16];
    report_duration(time(NULL) - launch->started_at, age, sizeof age);
    if (launch->launch->size)
        snprintf(of_size, sizeof of_size, " of %u", launch->launch->size);
    snprintf(version, sizeof version, "%u", launch->version);
    report_line("%s launch %s, %s ago: %u%s took the map%s", launch->launch->launcher,
                launch->launch->id, age, launch->took, of_size, describe_transports(launch));
    if (launch->took && launch->n_receipts)
        print_rank_set(rank_set_with_outcome(launch, WIRE__OUTCOME__TOOK, NULL), "took version ",
                       version);
    print_failures(launch);
    struct rank_set missing = rank_set_of_missing(launch);
    if (missing.hosts.size)
        report_line("  no word from %s", buffer_text(&missing.hosts));
    else if (missing.rank_count)
        report_line("  no word from %s %s", rank_set_noun(&missing), buffer_text(&missing.ranks));
    rank_set_release(&missing);
    processes_print(launch->launch->id);
}

static void print_map_text(const Wire__Status *status)
{
    const Wire__Summary *map = status->summary;
    struct ticket ticket = report_ticket(map);
    char lifetime[REPORT_LIFETIME_SIZE];
    report_lifetime(map, lifetime, sizeof lifetime);
    report_line("map %s%s%s, version %u, in the %s daemon on %s; ends %s", ticket.id,
                *map->name ? " named " : "", map->name, map->version,
                ticket.origin.site ? "site" : "private", ticket.origin.host, lifetime);
    if (map->launches == 0)
        puts("no launch has taken it yet");
    if (map->launches > status->n_launches)
        report_line("%" PRIu64 " earlier launches are not shown",
                    map->launches - status->n_launches);
    for (size_t i = 0; i < status->n_launches; i++)
        print_launch(status->launches[i]);
}

static json_t *receipt_json(const Wire__Receipt *receipt)
{
    bool failed = receipt->outcome == WIRE__OUTCOME__FAILED;
    const char *transport = *receipt->transport ? receipt->transport : "local";
    struct rank_set set = rank_set_of_receipt(receipt);
    json_t *object = check_oom(json_object());
    json_object_set_new(object, "host", report_string(receipt->host));
    json_object_set_new(object, "ranks", report_string(buffer_text(&set.ranks)));
    json_object_set_new(object, "outcome", report_string(failed ? "failed" : "took"));
    json_object_set_new(object, "reason", failed ? report_string(receipt->reason) : json_null());
    json_object_set_new(object, "transport", report_string(transport));
    rank_set_release(&set);
    return object;
}

static json_t *launch_json(const Wire__LaunchStatus *launch)
{
    json_t *receipts = check_oom(json_array());
    for (size_t i = 0; i < launch->n_receipts; i++)
        if (rank_set_receipt_is_final(launch->receipts[i]))
            json_array_append_new(receipts, receipt_json(launch->receipts[i]));

    struct rank_set missing = rank_set_of_missing(launch);
    uint32_t size = launch->launch->size;
    json_t *object = check_oom(json_object());
    json_object_set_new(object, "id", report_string(launch->launch->id));
    json_object_set_new(object, "launcher", report_string(launch->launch->launcher));
    json_object_set_new(object, "version", json_integer(launch->version));
    json_object_set_new(object, "started_at", json_integer(launch->started_at));
    json_object_set_new(object, "size", size ? json_integer(size) : json_null());
    json_object_set_new(object, "took", json_integer(launch->took));
    json_object_set_new(object, "failed", json_integer(launch->failed));
    json_object_set_new(object, "complete", json_boolean(rank_set_launch_is_complete(launch)));
    json_object_set_new(object, "missing", report_string(buffer_text(&missing.ranks)));
    json_object_set_new(object, "receipts", receipts);
    json_object_set_new(object, "processes", processes_json(launch->launch->id));
    rank_set_release(&missing);
    return object;
}

static void print_map_json(const Wire__Status *status)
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
    const char *ticket = env_get(head_env(), TICKET_VARIABLE);
    if (!name && (!ticket || !*ticket) && processes_show_all(json))
        return 0;
    head_warn_if_unhooked();
    const Wire__Status *status = NULL;
    if (maps_open(&map, name, head_env(), &error) == 0)
        status = maps_inspect(&map, &arena, &error);
    if (status && json)
        print_map_json(status);
    else if (status)
        print_map_text(status);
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
            "a name or a ticket; by default $RANKENV_TICKET. A running rankenv launch also has "
            "its\n"
            "ranks' hosts and pids shown; with no map at all, each of yours on this node does.",
        .options = options,
    };
    const char *name = options_read_map_name(&command, args);
    if (!daemon && !prometheus)
        return show_map(name, json);
    if (name || (json && prometheus))
        return log_error("status --daemon takes no map, and one format; see rankenv status --help");
    if (prometheus)
        return show_health(HEALTH_PROMETHEUS);
    return show_health(json ? HEALTH_JSON : HEALTH_TEXT);
}

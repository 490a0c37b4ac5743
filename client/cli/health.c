#include "client/cli/health.h"

#include <inttypes.h>
#include <stdio.h>

#include "client/cli/head.h"
#include "client/cli/report.h"
#include "client/rpc/daemon.h"
#include "client/rpc/daemon_scope.h"
#include "client/rpc/settings.h"
#include "proto/util/program.h"

static void print_text(const Wire__Health *health)
{
    report_line("rankenvd %s on %s, %s, pid %u: %s", health->version, health->host, health->mode,
                health->pid, health->n_problems ? "has problems" : "healthy");
    for (size_t i = 0; i < health->n_problems; i++)
        report_line("  problem: %s", health->problems[i]);
    for (size_t i = 0; i < health->n_metrics; i++)
        report_line("  %-18s %12" PRIu64 "  %s", health->metrics[i]->name,
                    health->metrics[i]->value, health->metrics[i]->help);
}

static void print_json(const Wire__Health *health)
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
        (format == HEALTH_JSON ? print_json : print_text)(reply->health);
    int status = reply ? reply->health->n_problems > 0 && format != HEALTH_PROMETHEUS
                       : log_error("%s", error.text);
    daemon_close(&daemon);
    arena_release(&arena);
    return status;
}

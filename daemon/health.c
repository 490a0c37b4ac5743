#include "daemon/health.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/maps/relay.h"
#include "daemon/net/credential.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static char *problems[PROBLEM_COUNT];

void health_set_problem(enum problem problem, const char *text)
{
    free(problems[problem]);
    problems[problem] = text ? xstrdup(text) : NULL;
}

static uint64_t resident_bytes(void)
{
    struct buffer statm = {0};
    char *resident = NULL;
    io_read_file("/proc/self/statm", &statm);
    strtoull(buffer_text(&statm), &resident, 10);
    uint64_t pages = strtoull(resident, NULL, 10);
    buffer_release(&statm);
    return pages * (uint64_t)getpagesize();
}

static void reply(struct request *request, Wire__Metric **metrics, size_t count)
{
    static char *const modes[] = {
        [DAEMON_HOME] = "private", [DAEMON_CACHE] = "cache", [DAEMON_SITE] = "site"};
    char *found[PROBLEM_COUNT + 1];
    struct error error;
    Wire__Health health = WIRE__HEALTH__INIT;
    health.version = RANKENV_VERSION;
    health.mode = modes[node.kind];
    health.host = node.host;
    health.pid = (uint32_t)getpid();
    health.metrics = metrics;
    health.n_metrics = count;
    health.problems = found;
    for (int i = 0; i < PROBLEM_COUNT; i++)
        if (problems[i])
            found[health.n_problems++] = problems[i];
    if (node.kind == DAEMON_SITE && !node.key_file && credential_try_munge(&error) < 0)
        found[health.n_problems++] = error.text;
    request_reply(request, MESSAGE(HEALTH, health, &health));
}

#define METRIC(is_counter, metric_name, metric_help, metric_value)                                 \
    (&(Wire__Metric){.base = PROTOBUF_C_MESSAGE_INIT(&wire__metric__descriptor),                   \
                     .name = (metric_name),                                                        \
                     .help = (metric_help),                                                        \
                     .counter = (is_counter),                                                      \
                     .value = (metric_value)})
#define GAUGE(name, help, value) METRIC(false, name, help, value)
#define COUNTER(name, help) METRIC(true, #name, help, node.counters.name)

void health_check(struct request *request)
{
    Wire__Metric *metrics[] = {
        GAUGE("uptime_seconds", "Time since the daemon started",
              (uint64_t)(io_now_ms() - node.started_ms) / 1000),
        GAUGE("resident_bytes", "Memory in use", resident_bytes()),
        GAUGE("maps", "Maps published here", quota_total(RESOURCE_MAPS)),
        GAUGE("cached_maps", "Copies of maps published elsewhere", cache_map_count()),
        GAUGE("user_bytes", "Maps, copies and receipts held", quota_total(RESOURCE_BYTES)),
        GAUGE("users", "Users with a map or a connection", quota_users()),
        GAUGE("connections", "Open connections", quota_total(RESOURCE_CONNECTIONS)),
        COUNTER(requests, "Requests handled"),
        COUNTER(refusals, "Requests and connections refused"),
        COUNTER(busy_microseconds, "Time spent on requests"),
        COUNTER(slow_requests, "Requests that took over 10 ms"),
        COUNTER(links_accepted, "Connections from other daemons"),
        COUNTER(links_dialled, "Connections to other daemons"),
        COUNTER(handshakes_failed, "Connections that failed to authenticate"),
        COUNTER(link_messages, "Messages on connections from other daemons"),
        COUNTER(link_bytes, "Bytes in those messages"),
        COUNTER(maps_sent, "Maps sent to other daemons"),
        COUNTER(maps_received, "Maps received from other daemons"),
    };
    reply(request, metrics, COUNT_OF(metrics));
}

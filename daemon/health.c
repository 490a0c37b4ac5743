/* Nothing is kept here. Each answer is gathered afresh from the modules that know. */
#include "daemon/health.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/maps/relay.h"
#include "daemon/net/credential.h"
#include "daemon/site/service.h"
#include "daemon/site/state.h"
#include "proto/util/io.h"
#include "proto/util/text.h"

#define METRIC(is_counter, metric_name, metric_help, metric_value)                                 \
    (&(Wire__Metric){.base = PROTOBUF_C_MESSAGE_INIT(&wire__metric__descriptor),                   \
                     .name = (metric_name),                                                        \
                     .help = (metric_help),                                                        \
                     .counter = (is_counter),                                                      \
                     .value = (metric_value)})
#define GAUGE(name, help, value) METRIC(false, name, help, value)
#define COUNTER(name, help) METRIC(true, #name, help, node.counters.name)

static uint64_t resident_bytes(void)
{
    struct buffer statm = {0};
    char *second_field = NULL;
    io_read_file("/proc/self/statm", &statm);
    strtoull(buffer_text(&statm), &second_field, 10);
    uint64_t pages = strtoull(second_field, NULL, 10);
    buffer_release(&statm);
    return pages * (uint64_t)getpagesize();
}

/* Returns the text of `error`, or NULL if munged works or this daemon can do without it. */
static const char *find_munge_problem(struct error *error)
{
    if (node.kind != DAEMON_SITE || node.key_file)
        return NULL;
    return credential_try_munge(error) < 0 ? error->text : NULL;
}

void health_check(struct request *request)
{
    static char *const modes[] = {
        [DAEMON_HOME] = "private", [DAEMON_CACHE] = "cache", [DAEMON_SITE] = "site"};
    Wire__Metric *metrics[] = {
        GAUGE("uptime_seconds", "Time since the daemon started",
              (uint64_t)(io_now_ms() - node.started_ms) / 1000),
        GAUGE("resident_bytes", "Memory in use", resident_bytes()),
        GAUGE("maps", "Maps published here", quota_total(RESOURCE_MAPS)),
        GAUGE("cached_maps", "Copies of maps published elsewhere", relay_map_count()),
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
    struct error error;
    const char *possible_problems[] = {service_reload_problem(), state_storage_problem(),
                                       state_damage_problem(), find_munge_problem(&error)};
    char *problems[COUNT_OF(possible_problems)];

    Wire__Health health = WIRE__HEALTH__INIT;
    health.version = RANKENV_VERSION;
    health.mode = modes[node.kind];
    health.host = node.host;
    health.pid = (uint32_t)getpid();
    health.metrics = metrics;
    health.n_metrics = COUNT_OF(metrics);
    health.problems = problems;
    for (size_t i = 0; i < COUNT_OF(possible_problems); i++)
        if (possible_problems[i])
            problems[health.n_problems++] = (char *)possible_problems[i];
    request_reply(request, MESSAGE(HEALTH, health, &health));
}

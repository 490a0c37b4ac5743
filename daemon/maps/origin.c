#include "daemon/maps/origin.h"

#include <time.h>

#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/maps/rendezvous.h"
#include "daemon/site/state.h"

static int make_room(struct published *map, struct error *error)
{
    ledger_trim(&map->ledger, false);
    store_charge(map);
    if (quota_check(map->owner, RESOURCE_BYTES, 0, error) == 0)
        return 0;
    ledger_trim(&map->ledger, true);
    store_charge(map);
    return quota_check(map->owner, RESOURCE_BYTES, 0, error);
}

/* `version` is 0 unless the launch's ranks already have one. */
static struct launch *find_launch(struct request *request, struct published *map,
                                  const Wire__Launch *wire, uint32_t version)
{
    struct error error;
    struct launch *launch = ledger_find(&map->ledger, wire->id);
    map->used_at = time(NULL);
    if (launch && quota_check(map->owner, RESOURCE_BYTES, 0, &error) == 0)
        return launch;
    if (make_room(map, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return NULL;
    }
    launch = ledger_find(&map->ledger, wire->id);
    if (launch)
        return launch;
    launch = ledger_open(&map->ledger, wire, version ? version : map->rules->version);
    if (launch->version == map->rules->version)
        launch->rules = blob_share(map->rules);
    launch->site_rules = blob_share(store_site_rules(map));
    state_journal(map, launch, NULL);
    return launch;
}

void origin_grant(struct request *request, uint32_t have_version, struct blob *rules,
                  struct blob *site_rules, const char *outer)
{
    Wire__Grant grant = WIRE__GRANT__INIT;
    grant.version = rules->version;
    grant.outer = (char *)outer;
    grant.site_rules = blob_bytes(site_rules);
    if (have_version != rules->version) {
        grant.rules = blob_bytes(rules);
        node.counters.maps_sent += request->peer.remote;
    }
    request_reply_sharing(request, MESSAGE(GRANT, grant, &grant), rules);
}

void origin_pull(struct request *request, struct published *map)
{
    const Wire__Pull *pull = request->message->pull;
    struct launch *launch = find_launch(request, map, pull->launch, 0);
    if (launch && launch->rules)
        origin_grant(request, pull->have_version, launch->rules, launch->site_rules, map->outer);
    else if (launch)
        request_fail(request, WIRE__CAUSE__REFUSED,
                     "launch %s had version %u of the map, which is no longer kept; launch again",
                     launch->wire.id, launch->version);
}

static void settle(struct launch *launch)
{
    struct error error;
    if (!waiters_any(&launch->waiters, WAITERS_ALL_PARTS))
        return;
    const Wire__Receipt *failure = ledger_first_receipt(launch, WIRE__OUTCOME__FAILED);
    if (failure) {
        error_set(&error, "a rank on %s failed: %s", failure->host, failure->reason);
        waiters_fail(&launch->waiters, WIRE__CAUSE__REFUSED, error.text);
        return;
    }
    uint32_t wanted = waiters_wanted_parts(&launch->waiters);
    if (wanted & WIRE__PART__PROBE && !launch->wire.size &&
        !launch->count[WIRE__OUTCOME__AWAITED]) {
        error_set(&error,
                  "the map needs RANKENV_ROOT_ADDR, which every node must try, but %s doesn't give "
                  "the number of ranks; use RANKENV_ROOT_HOST",
                  launch->wire.launcher);
        waiters_fail(&launch->waiters, WIRE__CAUSE__REFUSED, error.text);
        return;
    }
    if (!rendezvous_has_root(launch) ||
        !waiters_any(&launch->waiters, rendezvous_ready_parts(launch)))
        return;
    struct arena arena = {0};
    Wire__Agreement agreement;
    rendezvous_fill_agreement(launch, wanted, &agreement, &arena);
    waiters_answer(&launch->waiters, &agreement);
    arena_release(&arena);
}

void origin_report(struct request *request, struct published *map)
{
    const Wire__Report *report = request->message->report;
    struct error error;
    struct launch *launch = find_launch(request, map, report->launch, report->version);
    if (!launch)
        return;
    bool had_failed = launch->count[WIRE__OUTCOME__FAILED] > 0;
    if (ledger_record(&map->ledger, launch, report, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    store_charge(map);
    state_journal(map, launch, report);

    Wire__Alarm alarm = WIRE__ALARM__INIT;
    alarm.launch = &launch->wire;
    alarm.receipt =
        had_failed ? NULL : (Wire__Receipt *)ledger_first_receipt(launch, WIRE__OUTCOME__FAILED);
    Wire__Reported reported = WIRE__REPORTED__INIT;
    reported.watched = store_alarm(map, alarm.receipt ? &alarm : NULL);
    request_reply(request, MESSAGE(REPORTED, reported, &reported));
    settle(launch);
}

void origin_await(struct request *request, struct published *map)
{
    struct launch *launch = find_launch(request, map, request->message->await->launch, 0);
    if (!launch)
        return;
    waiters_add(&launch->waiters, request);
    settle(launch);
}

/* Any of the three requests may be a launch's first, and then opens it in the map's ledger. Each
 * change of the ledger is journaled before the request is answered. */
#include "daemon/maps/origin.h"

#include <time.h>

#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "daemon/maps/feed.h"
#include "daemon/maps/rendezvous.h"
#include "proto/util/program.h"

/* Forgets old launches. Returns -1 if the map's owner is over the quota even so. */
static int make_room(struct published_map *map, struct error *error)
{
    ledger_trim(&map->ledger, false);
    store_charge(map);
    if (quota_check(map->owner, RESOURCE_BYTES, 0, error) == 0)
        return 0;
    ledger_trim(&map->ledger, true);
    store_charge(map);
    return quota_check(map->owner, RESOURCE_BYTES, 0, error);
}

static struct launch *open_launch(struct published_map *map, const Wire__Launch *wire,
                                  uint32_t version)
{
    if (version == 0)
        version = map->rules->version;
    struct launch *launch = ledger_open(&map->ledger, wire, version);
    if (version == map->rules->version)
        launch->rules = blob_share(map->rules);
    launch->site_rules = blob_share(store_site_rules(map));
    store_journal(map, launch, NULL);
    return launch;
}

/* Finds or opens the launch, or else fails the request and returns NULL. `version` is 0 unless the
 * launch's ranks already have one. */
static struct launch *use_launch(struct request *request, struct published_map *map,
                                 const Wire__Launch *wire, uint32_t version)
{
    struct error error;
    map->used_at = time(NULL);
    struct launch *launch = ledger_find(&map->ledger, wire->id);
    if (launch && quota_check(map->owner, RESOURCE_BYTES, 0, &error) == 0)
        return launch;

    if (make_room(map, &error) < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return NULL;
    }
    /* Making room may have freed this very launch. */
    launch = ledger_find(&map->ledger, wire->id);
    if (launch)
        return launch;
    return open_launch(map, wire, version);
}

void origin_grant(struct request *request, uint32_t have_version, struct blob *rules,
                  struct blob *site_rules, const char *outer, Wire__Recording *recording)
{
    Wire__Grant grant = WIRE__GRANT__INIT;
    grant.version = rules->version;
    grant.outer = (char *)outer;
    grant.recording = recording;
    grant.site_rules = blob_bytes(site_rules);
    if (have_version != rules->version) {
        grant.rules = blob_bytes(rules);
        if (request->peer.remote)
            node.counters.maps_sent++;
    }
    request_reply_sharing(request, MESSAGE(GRANT, grant, &grant), rules);
}

void origin_pull(struct request *request, struct published_map *map)
{
    const Wire__Pull *pull = request->message->pull;
    struct launch *launch = use_launch(request, map, pull->launch, 0);
    if (!launch)
        return;
    if (!launch->rules) {
        struct error error;
        error_set(&error, "launch %s had version %u of the map, which is no longer kept",
                  launch->wire.id, launch->version);
        error_set_hint(&error, "launch again");
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    origin_grant(request, pull->have_version, launch->rules, launch->site_rules, map->outer,
                 feed_recording(map));
}

/* Tells the map's watchers of the launch's first failed rank, if it has one. */
static void raise_alarm(struct published_map *map, struct launch *launch)
{
    Wire__Alarm alarm = WIRE__ALARM__INIT;
    alarm.launch = &launch->wire;
    alarm.receipt = (Wire__Receipt *)ledger_first_receipt(launch, WIRE__OUTCOME__FAILED);
    if (alarm.receipt)
        store_send_alarm(map, &alarm);
}

/* Returns what the ledger and its journal are to keep of a report. They get no variables, and once
 * two ranks have differed, the ranks that follow don't start and so haven't taken the map. */
static Wire__Report receipts_to_keep(const Wire__Report *report, const struct launch *launch,
                                     struct arena *arena)
{
    Wire__Report kept = WIRE__REPORT__INIT;
    kept.ticket = report->ticket;
    kept.launch = report->launch;
    kept.version = report->version;
    kept.matched_scopes = report->matched_scopes;
    kept.receipts = report->receipts;
    kept.n_receipts = report->n_receipts;
    if (!launch->comparison.conflict)
        return kept;
    kept.receipts = check_oom(arena_alloc(arena, (kept.n_receipts + 1) * sizeof(Wire__Receipt *)));
    kept.n_receipts = 0;
    for (size_t i = 0; i < report->n_receipts; i++)
        if (report->receipts[i]->outcome != WIRE__OUTCOME__TOOK)
            kept.receipts[kept.n_receipts++] = report->receipts[i];
    return kept;
}

/* A loop of remote commands ends when it comes to its first host again, or the map changes. */
static void join_loop(struct ledger *ledger, struct launch *launch, const Wire__Snapshot *sample)
{
    struct comparison *loop = &ledger->first_command;
    if (loop->first && ledger->first_command_version == launch->version &&
        strcmp(loop->first->host, sample->host) != 0) {
        comparison_add(&launch->comparison, loop->first);
        return;
    }
    arena_release(&loop->arena);
    *loop = (struct comparison){0};
    comparison_add(loop, sample);
    ledger->first_command_version = launch->version;
}

static int take_report(const struct request *request, struct published_map *map,
                       struct launch *launch, struct arena *arena, struct error *error)
{
    const Wire__Report *report = request->message->report;
    if (snapshots_prepare(request, &launch->reducer, arena, error) < 0)
        return -1;
    if (report->n_samples && !launch->comparison.first &&
        fact_launcher_runs_one_command(launch->wire.launcher))
        join_loop(&map->ledger, launch, report->samples[0]);
    for (size_t i = 0; i < report->n_samples; i++)
        comparison_add(&launch->comparison, report->samples[i]);

    bool had_failed = launch->count[WIRE__OUTCOME__FAILED] > 0;
    Wire__Report kept = receipts_to_keep(report, launch, arena);
    if (ledger_record(&map->ledger, launch, &kept, error) < 0)
        return -1;
    store_charge(map);
    store_journal(map, launch, &kept);
    if (!had_failed)
        raise_alarm(map, launch);
    return 0;
}

void origin_report(struct request *request, struct published_map *map)
{
    const Wire__Report *report = request->message->report;
    struct arena arena = {0};
    struct error error;
    struct launch *launch = use_launch(request, map, report->launch, report->version);
    if (!launch)
        return;
    if (take_report(request, map, launch, &arena, &error) < 0) {
        reducer_release(&launch->reducer);
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
    } else {
        Wire__Reported reported = WIRE__REPORTED__INIT;
        reported.watched = store_is_watched(map);
        reported.compares = launch->comparison.first != NULL;
        reported.conflict = launch->comparison.conflict;
        feed_add(map, request, &reported);
        rendezvous_serve_waiters(launch);
    }
    arena_release(&arena);
}

void origin_await(struct request *request, struct published_map *map)
{
    struct launch *launch = use_launch(request, map, request->message->await->launch, 0);
    if (!launch)
        return;
    waiters_add(&launch->waiters, request);
    rendezvous_serve_waiters(launch);
}

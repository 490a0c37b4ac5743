/* A sample's digests are compared only within its launch and are never stored, so the map's ticket
 * serves as their key. */
#include "daemon/maps/snapshots.h"

#include <string.h>

#include "proto/record/capture.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"
#include "proto/wire/ticket.h"

enum {
    MAX_SECRETS = 20000 /* in one report, since the loop waits for their digests */
};

static size_t count_secrets(Wire__Snapshot *const *snapshots, size_t count)
{
    size_t secrets = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < snapshots[i]->n_variables; j++)
            secrets += snapshots[i]->variables[j]->form == WIRE__FORM__SECRET;
    return secrets;
}

static size_t packed_size(Wire__Snapshot *const *snapshots, size_t count)
{
    Wire__Report report = WIRE__REPORT__INIT;
    report.snapshots = (Wire__Snapshot **)snapshots;
    report.n_snapshots = count;
    return wire__report__get_packed_size(&report);
}

static int prepare_samples(const Wire__Report *report, struct arena *arena, struct error *error)
{
    struct ticket ticket;
    if (report->n_samples == 0)
        return 0;
    if (ticket_parse(report->ticket, &ticket, error) < 0)
        return -1;
    if (count_secrets(report->samples, report->n_samples) > MAX_SECRETS)
        return error_set(error, "same rules can compare at most 20,000 secrets");
    ProtobufCBinaryData key = {strlen(ticket.id), (uint8_t *)ticket.id};
    for (size_t i = 0; i < report->n_samples; i++)
        if (reduce_conceal(report->samples[i], key, arena, error) < 0)
            return -1;
    if (packed_size(report->samples, report->n_samples) > SNAPSHOTS_MAX_BYTES)
        return error_set(error, "same rules can compare at most 8 MiB of variables");
    return 0;
}

/* A rank's report has one snapshot, which is whole. Any other has only reduced ones. */
static bool prepare_snapshots(const Wire__Report *report, struct reducer *reducer, size_t room,
                              struct arena *arena)
{
    struct error ignored;
    size_t secrets = count_secrets(report->snapshots, report->n_snapshots);
    if (report->n_snapshots == 1 && !report->snapshots[0]->base_id) {
        if (!report->recording || secrets > MAX_SECRETS)
            return false;
        Wire__Snapshot *snapshot = report->snapshots[0];
        struct reducer own = {0};
        int result = reduce_snapshot(snapshot->in_container ? &own : reducer, report->recording,
                                     snapshot, arena, &ignored);
        reducer_release(&own);
        if (result < 0)
            return false;
    } else if (secrets > 0) {
        return false;
    }
    return packed_size(report->snapshots, report->n_snapshots) <= room;
}

int snapshots_prepare(const struct request *request, struct reducer *reducer, struct arena *arena,
                      struct error *error)
{
    Wire__Report *report = request->message->report;
    if (prepare_samples(report, arena, error) < 0)
        return -1;
    size_t room = SNAPSHOTS_MAX_BYTES - packed_size(report->samples, report->n_samples);
    if (!prepare_snapshots(report, reducer, room, arena)) {
        report->n_snapshots = 0;
        reducer_release(reducer);
    }
    return 0;
}

void comparison_add(struct comparison *comparison, const Wire__Snapshot *sample)
{
    const Wire__Snapshot *first = comparison->first;
    if (!first) {
        comparison->first = check_oom(frame_copy(&sample->base, &comparison->arena));
        return;
    }
    const char *name = comparison->conflict ? NULL : capture_first_difference(first, sample);
    if (!name)
        return;

    struct error reason;
    error_set(&reason, "%.80s must be the same in all ranks, but differs from that on %s", name,
              first->host);
    if (first->rank >= 0)
        error_set(&reason, "%s, rank %d", reason.text, first->rank);
    error_set_hint(&reason, "to see how, run with --record FILE, and then rankenv diff FILE");
    uint32_t rank = (uint32_t)sample->rank;
    Wire__Receipt conflict = WIRE__RECEIPT__INIT;
    conflict.outcome = WIRE__OUTCOME__FAILED;
    conflict.host = sample->host;
    conflict.ranks = &rank;
    conflict.n_ranks = sample->rank >= 0;
    conflict.reason = reason.text;
    comparison->conflict = check_oom(frame_copy(&conflict.base, &comparison->arena));
}

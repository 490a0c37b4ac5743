/* A status lists only the latest launches. For earlier ones there is just a count of the
 * incomplete. */
#include "client/cli/delivery_check.h"

#include <inttypes.h>

#include "client/cli/options.h"
#include "client/cli/rank_set.h"
#include "proto/util/bitset.h"

static int describe_incomplete_launch(const Wire__LaunchStatus *launch, struct error *error)
{
    struct rank_set missing = rank_set_of_missing(launch);
    const Wire__Launch *name = launch->launch;
    if (launch->failed)
        error_set(error, "%u rank%s of %s launch %s could not take the map", launch->failed,
                  launch->failed == 1 ? "" : "s", name->launcher, name->id);
    else if (missing.hosts.size)
        error_set(
            error,
            "only %u of %u hosts of %s launch %s took the map, not %.300s; run rankenv doctor",
            launch->took, launch->awaited, name->launcher, name->id, buffer_text(&missing.hosts));
    else if (!missing.rank_count)
        error_set(error, "not all ranks of %s launch %s took the map; run rankenv doctor",
                  name->launcher, name->id);
    else
        error_set(
            error,
            "only %u of %u ranks of %s launch %s took the map, not %s %.300s; run rankenv doctor",
            launch->took, name->size, name->launcher, name->id, rank_set_noun(&missing),
            buffer_text(&missing.ranks));
    rank_set_release(&missing);
    return -1;
}

int delivery_check_launches(const Wire__Status *status, struct error *error)
{
    for (size_t i = 0; i < status->n_launches; i++)
        if (!rank_set_launch_is_complete(status->launches[i]))
            return describe_incomplete_launch(status->launches[i], error);
    if (status->incomplete)
        return error_set(error,
                         "in %" PRIu64 " launches not all ranks took the map; run rankenv doctor",
                         status->incomplete);
    return 0;
}

int delivery_check_any_rank(const Wire__Status *status, const char *command, bool is_launcher,
                            struct error *error)
{
    if (status->took)
        return 0;
    if (is_launcher)
        return error_set(
            error,
            "no rank took the map: %s started none, or none through a hook; run rankenv doctor",
            command);
    return error_set(error,
                     "no rank took the map: %s called no launcher that has a hook, so the rules "
                     "that are only for ranks did nothing; for a single process use rankenv exec",
                     command);
}

void delivery_check_scopes(const struct map *map, const ProtobufCBinaryData *matched)
{
    for (size_t scope = 0; scope < map_scope_count(map); scope++) {
        if (bitset_has(matched->data, matched->len, scope) || map_scope_is_for_hardware(map, scope))
            continue;
        struct buffer text = {0};
        map_describe_scope(map, scope, &text);
        buffer_add_text(&text, " matched no rank, so its rules did nothing");
        options_warn(NULL, buffer_text(&text));
        buffer_release(&text);
    }
}

/* rankenv list: shows the maps that the user has published on this node. It also deletes the saved
 * maps of Slurm jobs that are gone, except with --names. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/name_service.h"
#include "client/cli/options.h"
#include "client/cli/report.h"
#include "client/cli/verbs.h"
#include "client/launchers/slurm/queued.h"
#include "client/rpc/maps.h"
#include "proto/util/program.h"
#include "proto/util/table.h"

#define ROW_FORMAT "%-16s  %-16s  %7s  %8s  %4s  %s%s"

struct owner {
    char uid[16];
    char column[48];
};

/* Returns the padded name, in the arena. Each owner is looked up only once, because a lookup runs
 * getent and there may be thousands of maps. */
static const char *owner_column(uid_t uid, struct table *known, struct arena *arena)
{
    struct owner wanted;
    snprintf(wanted.uid, sizeof wanted.uid, "%u", uid);
    struct owner *owner = table_get(known, wanted.uid);
    if (owner)
        return owner->column;

    char *name = name_service_user(uid);
    snprintf(wanted.column, sizeof wanted.column, "%-10s  ", name ? name : wanted.uid);
    free(name);
    owner = check_oom(arena_alloc(arena, sizeof *owner));
    *owner = wanted;
    check_oom_status(table_put(known, owner->uid, owner));
    return owner->column;
}

static void print_row(const Wire__Summary *map, const char *owner)
{
    char version[16];
    char launches[24];
    char age[REPORT_DURATION_SIZE];
    char lifetime[REPORT_LIFETIME_SIZE];
    snprintf(version, sizeof version, "%u", map->version);
    snprintf(launches, sizeof launches, "%" PRIu64, map->launches);
    report_duration(time(NULL) - map->published_at, age, sizeof age);
    report_lifetime(map, lifetime, sizeof lifetime);
    struct ticket ticket = report_ticket(map);
    report_line(ROW_FORMAT, ticket.id, *map->name ? map->name : "-", version, launches, age, owner,
                lifetime);
}

static void print_table(const Wire__Listing *listing)
{
    bool with_owner = geteuid() == 0;
    struct table owners = {0};
    struct arena arena = {0};
    if (listing->n_maps)
        report_line(ROW_FORMAT, "ID", "NAME", "VERSION", "LAUNCHES", "AGE",
                    with_owner ? "OWNER       " : "", "ENDS");
    for (size_t i = 0; i < listing->n_maps; i++)
        print_row(listing->maps[i],
                  with_owner ? owner_column(listing->maps[i]->owner, &owners, &arena) : "");
    table_release(&owners);
    arena_release(&arena);
}

static void print_json(const Wire__Listing *listing)
{
    json_t *maps = check_oom(json_array());
    for (size_t i = 0; i < listing->n_maps; i++)
        json_array_append_new(maps, report_summary_json(listing->maps[i]));
    report_print_json(maps);
}

/* Another user's map is given by its id, since a name finds only one's own. */
static void print_names(const Wire__Listing *listing)
{
    for (size_t i = 0; i < listing->n_maps; i++) {
        const Wire__Summary *map = listing->maps[i];
        struct ticket ticket = report_ticket(map);
        report_line("%s", *map->name && map->owner == geteuid() ? map->name : ticket.id);
    }
}

int verb_list(char **args)
{
    struct error error;
    struct arena arena = {0};
    bool json = false;
    bool names = false;
    const struct option_spec options[] = {
        {"--json", NULL, NULL, "print JSON", .flag = &json},
        {"--names", NULL, NULL, "print only each map's name, or its id if it has none",
         .flag = &names},
        {0},
    };
    const struct command_spec command = {
        .verb = "list",
        .usage = "[OPTIONS]",
        .about =
            "Lists the maps that you have published on this node. For root, it lists all that\n"
            "the site daemon holds.",
        .options = options,
    };
    args = options_read(&command, args, NULL);
    if (*args)
        return log_error("list takes no '%s'; for one map, use rankenv status", *args);
    if (!names)
        queued_reap(head_env(), true);
    const Wire__Listing *listing = maps_list(&arena, &error);
    int status = 0;
    if (!listing)
        status = log_error("%s", error.text);
    else if (names)
        print_names(listing);
    else if (json)
        print_json(listing);
    else
        print_table(listing);
    arena_release(&arena);
    return status;
}

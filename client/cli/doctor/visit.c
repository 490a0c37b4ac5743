/* What doctor does on each other node: the same as a rank would, step by step. */
#include "client/cli/doctor/checks.h"

static int fetch(struct doctor *doctor, const char *ticket, struct error *error)
{
    struct arena arena = {0};
    struct map_handle trial;
    bool fetched =
        maps_open(&trial, ticket, doctor->env, error) == 0 && maps_fetch(&trial, &arena, error);
    daemon_close(&trial.daemon);
    arena_release(&arena);
    return fetched ? 0 : -1;
}

/* `trouble` is the level of a failure. */
static bool check_way(struct doctor *doctor, enum way way, const char *ticket, enum level trouble)
{
    static const char *const means[WAY_COUNT] = {
        "over tcp, with MUNGE", "over tcp, with the key file", "from the site daemon"};
    struct error error;
    if (!ticket_like(ticket))
        return false;
    bool fetched = fetch(doctor, ticket, &error) == 0;
    if (fetched)
        findings_add(&doctor->findings, LEVEL_OK, way_names[way], "got a map %s", means[way]);
    else
        findings_add(&doctor->findings, trouble, way_names[way], "%s", error.text);
    return fetched;
}

static void check_private_ways(struct doctor *doctor, char **tickets)
{
    struct error absent;
    struct ticket ticket;
    if (ticket_parse(tickets[WAY_MUNGE], &ticket, &absent) < 0 &&
        ticket_parse(tickets[WAY_KEY], &ticket, &absent) < 0)
        return;
    struct daemon daemon = daemon_for_ticket(&ticket, doctor->env);
    if (check_daemon(doctor, &daemon) && check_addresses(doctor, &ticket.origin)) {
        bool has_munge = check_way(doctor, WAY_MUNGE, tickets[WAY_MUNGE], LEVEL_FAILED);
        check_way(doctor, WAY_KEY, tickets[WAY_KEY], has_munge ? LEVEL_WARNING : LEVEL_FAILED);
    }
    daemon_close(&daemon);
}

void check_from_node(struct doctor *doctor, char **tickets)
{
    if (!check_parts(doctor))
        return;
    check_private_ways(doctor, tickets);
    if (ticket_like(tickets[WAY_SITE]) && (!has_site_service() || check_site_daemon(doctor)))
        check_way(doctor, WAY_SITE, tickets[WAY_SITE], LEVEL_FAILED);
}

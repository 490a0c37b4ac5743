/* Publishes one empty map for each way between nodes: MUNGE, the key file, the site daemon. That
 * tries the head's half of each, and the nodes then try theirs by fetching the maps. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/checks.h"
#include "client/cli/doctor/interrupt.h"
#include "client/cli/name_service.h"
#include "client/cli/report.h"
#include "client/inject/publish.h"
#include "client/rpc/dvm.h"
#include "client/rpc/settings.h"
#include "proto/util/exec.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/key_path.h"

const char *const way_names[WAY_COUNT] = {"munge", "key", "site"};

static int publish_trial(struct doctor *doctor, enum way way, struct contact *contact,
                         struct error *error)
{
    struct arena arena = {0};
    struct map_handle *trial = &doctor->trials[way];
    struct map *map = check_oom(map_create());
    struct env *env = check_oom(env_copy(doctor->env));
    struct publication publication = {.held = true, .transport = WIRE__TRANSPORT__TRANSPORT_TCP};
    env_set(env, "RANKENV_DAEMON", way == WAY_SITE ? "site" : "private");
    env_set(env, "RANKENV_AUTH", way == WAY_SITE ? "auto" : way_names[way]);
    const Wire__Summary *summary =
        maps_publish(&trial->daemon, map, &publication, env, &arena, error);
    if (summary) {
        text_copy(trial->ticket, sizeof trial->ticket, summary->ticket);
        *contact = report_ticket(summary).origin;
    }
    env_destroy(env);
    map_destroy(map);
    arena_release(&arena);
    return summary ? 0 : -1;
}

static bool munge_is_installed(const struct doctor *doctor)
{
    char path[PATH_MAX];
    struct error absent;
    return exec_find("munge", env_get(doctor->env, "PATH"), path, &absent) == 0 ||
           access("/run/munge", F_OK) == 0;
}

static void check_munge(struct doctor *doctor, Wire__Auth wanted, struct contact *contact)
{
    struct error error;
    struct findings *findings = &doctor->findings;
    if (wanted == WIRE__AUTH__AUTH_KEY)
        findings_add(findings, LEVEL_SKIPPED, "munge", "RANKENV_AUTH is key");
    else if (publish_trial(doctor, WAY_MUNGE, contact, &error) == 0)
        findings_add(findings, LEVEL_OK, "munge", "munged gives credentials");
    else if (wanted == WIRE__AUTH__AUTH_AUTO && !munge_is_installed(doctor))
        findings_add(findings, LEVEL_SKIPPED, "munge",
                     "MUNGE isn't installed, so the key file is used");
    else
        findings_add(findings, LEVEL_FAILED, "munge", "%s", error.text);
}

static void find_key_file(char path[PATH_MAX])
{
    char *home = name_service_home(geteuid());
    key_path_in(home, path);
    free(home);
}

static void check_key(struct doctor *doctor, Wire__Auth wanted, struct contact *contact)
{
    struct error error;
    struct findings *findings = &doctor->findings;
    char path[PATH_MAX];
    find_key_file(path);
    bool existed = access(path, F_OK) == 0;
    /* A home that can't be written matters only where the key is needed. */
    bool spare = !existed && *doctor->trials[WAY_MUNGE].ticket;
    if (wanted == WIRE__AUTH__AUTH_MUNGE) {
        findings_add(findings, LEVEL_SKIPPED, "key", "RANKENV_AUTH is munge");
    } else if (publish_trial(doctor, WAY_KEY, contact, &error) < 0) {
        findings_add(findings, spare ? LEVEL_WARNING : LEVEL_FAILED, "key", "%s%s", error.text,
                     strchr(error.text, ';') ? ""
                                             : "; make your home folder writable, or use MUNGE");
    } else if (existed) {
        findings_add(findings, LEVEL_OK, "key", "%s is yours alone", path);
    } else {
        interrupt_defer();
        text_copy(doctor->new_key, sizeof doctor->new_key, contact->key);
        findings_add(findings, LEVEL_OK, "key", "%s can be made when it is needed", path);
    }
}

static void tell_transport(struct doctor *doctor)
{
    bool pmix = dvm_transport(WIRE__TRANSPORT__TRANSPORT_AUTO, doctor->env) ==
                WIRE__TRANSPORT__TRANSPORT_PMIX;
    findings_add(&doctor->findings, LEVEL_OK, "transport", "maps travel over %s",
                 pmix ? "pmix, as a PRRTE DVM of yours runs, and over tcp to nodes outside it"
                 : *doctor->trials[WAY_SITE].ticket ? "tcp, between site daemons"
                                                    : "tcp, between private daemons");
}

bool check_ways(struct doctor *doctor, bool site_answers)
{
    struct error error;
    struct contact contact = {0};
    Wire__Reach wanted = WIRE__REACH__INIT;
    settings_reach(doctor->env, &wanted, &error);
    check_munge(doctor, wanted.auth, &contact);
    check_key(doctor, wanted.auth, &contact);
    bool usable = contact.port != 0;
    /* Or each later map would wait for a munged that hangs. */
    if (usable && !*doctor->trials[WAY_MUNGE].ticket)
        env_set(doctor->env, "RANKENV_AUTH", "key");
    if (site_answers && publish_trial(doctor, WAY_SITE, &contact, &error) < 0)
        findings_add(&doctor->findings, LEVEL_FAILED, "site", "%s", error.text);
    usable |= *doctor->trials[WAY_SITE].ticket != '\0';
    if (usable)
        tell_transport(doctor);
    return usable;
}

/* Another rankenv may have taken the new key up meanwhile. */
static bool is_in_use(const char *fingerprint)
{
    struct error error;
    struct arena arena = {0};
    const Wire__Listing *listing = maps_list(&arena, &error);
    bool used = !listing;
    for (size_t i = 0; listing && i < listing->n_maps; i++)
        used |= strcmp(report_ticket(listing->maps[i]).origin.key, fingerprint) == 0;
    arena_release(&arena);
    return used;
}

void release_ways(struct doctor *doctor)
{
    struct error ignored;
    struct arena arena = {0};
    for (struct map_handle *trial = doctor->trials; trial < doctor->trials + WAY_COUNT; trial++) {
        if (*trial->ticket)
            maps_withdraw(trial, &arena, &ignored);
        daemon_close(&trial->daemon);
    }
    arena_release(&arena);
    if (*doctor->new_key && !is_in_use(doctor->new_key)) {
        char path[PATH_MAX];
        find_key_file(path);
        unlink(path);
    }
    interrupt_allow();
}

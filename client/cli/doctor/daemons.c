/* Whether the daemons of this node answer. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/checks.h"
#include "client/cli/head.h"
#include "client/inject/map_stack.h"
#include "proto/wire/frame.h"

enum {
    ANSWER_MS = 5000
};

/* Not daemon_ask, which is patient with a daemon that is stuck or keeps dying. */
static const Wire__Health *ask_health(struct daemon *daemon, struct arena *arena,
                                      struct error *error)
{
    struct buffer frame = {0};
    Wire__Message *request = BARE_MESSAGE(CHECK_HEALTH, check_health);
    request->id = ++daemon->last_id;
    if (daemon_open(daemon, error) < 0 || frame_pack(&request->base, &frame, error) < 0)
        return NULL;
    send(daemon->fd, frame.data, frame.size, MSG_NOSIGNAL);
    buffer_release(&frame);
    const Wire__Message *reply = daemon_receive(daemon, ANSWER_MS, arena, error);
    if (reply && MESSAGE_IS(reply, HEALTH))
        return reply->health;
    if (reply)
        error_set(error, "%s",
                  MESSAGE_IS(reply, FAILURE) ? reply->failure->text : "its answer makes no sense");
    else if (errno == ETIMEDOUT)
        error_set(error, "rankenvd doesn't answer; if it is stopped, continue it with kill -CONT, "
                         "or else kill it");
    return NULL;
}

bool check_daemon(struct doctor *doctor, struct daemon *daemon)
{
    struct error error;
    struct arena arena = {0};
    const Wire__Health *health = ask_health(daemon, &arena, &error);
    if (!health)
        findings_add(&doctor->findings, LEVEL_FAILED, "daemon", "%s", error.text);
    else if (strcmp(health->version, RANKENV_VERSION) != 0)
        findings_add(&doctor->findings, LEVEL_WARNING, "daemon",
                     "your rankenvd is still version %s; withdraw your maps and run rankenv down, "
                     "and it will end",
                     health->version);
    else
        findings_add(&doctor->findings, LEVEL_OK, "daemon", "your private daemon answers");
    arena_release(&arena);
    return health != NULL;
}

bool has_site_service(void)
{
    return access(SITE_RUN_FOLDER, F_OK) == 0;
}

bool check_site_daemon(struct doctor *doctor)
{
    static const char remedy[] = "ask an admin to look at systemctl status rankenvd, and meanwhile "
                                 "set RANKENV_DAEMON=private";
    struct error error;
    struct arena arena = {0};
    struct findings *findings = &doctor->findings;
    struct daemon site = daemon_running(DAEMON_SITE, 0);
    const Wire__Health *health = ask_health(&site, &arena, &error);
    bool sound = health && !health->n_problems;
    if (!health)
        findings_add(findings, LEVEL_FAILED, "site", "%.*s; %s", (int)strcspn(error.text, ";"),
                     error.text, remedy);
    for (size_t i = 0; health && i < health->n_problems; i++)
        findings_add(findings, LEVEL_FAILED, "site", "%s; %s", health->problems[i], remedy);
    if (sound && strcmp(health->version, RANKENV_VERSION) != 0)
        findings_add(findings, LEVEL_WARNING, "site",
                     "the site daemon is version %s; ask an admin to upgrade and restart it",
                     health->version);
    else if (sound)
        findings_add(findings, LEVEL_OK, "site", "the site daemon answers");
    daemon_close(&site);
    arena_release(&arena);
    return sound;
}

void check_carried_map(struct doctor *doctor)
{
    struct error error;
    struct map_stack stack = {0};
    const char *ticket = env_get(head_env(), TICKET_VARIABLE);
    if (!ticket || !*ticket)
        return;
    if (map_stack_fetch(&stack, ticket, doctor->env, &error) < 0)
        findings_add(&doctor->findings, LEVEL_FAILED, "shell",
                     "the map in $" TICKET_VARIABLE " can't apply, so every launch from this shell "
                     "fails (%s); eval \"$(rankenv withdraw)\"",
                     error.text);
    else
        findings_add(&doctor->findings, LEVEL_OK, "shell", "it carries map %s, version %u",
                     stack.maps[stack.count - 1].id, stack.maps[stack.count - 1].version);
    map_stack_release(&stack);
}

/* Checks of the installed files and of this node's daemons. They run on the head, and again on each
 * node that it visits. */
#include "client/cli/doctor/checks.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/timed_command.h"
#include "client/cli/head.h"
#include "client/inject/map_stack.h"
#include "client/launchers/containers/container.h"
#include "client/launchers/hooks.h"
#include "client/launchers/slurm/srun.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"

#define HELPER(name) INSTALL_HELPERS "/" name
#define SITE_REMEDY                                                                                \
    "ask an admin to look at systemctl status rankenvd, and meanwhile set RANKENV_DAEMON=private"

enum {
    VERSION_TIMEOUT_MS = 20000,
    HEALTH_TIMEOUT_MS = 5000,
};

static const struct installed_file {
    const char *path; /* for install_path */
    int access_mode;
    bool tells_version;
} installed_files[] = {
    {INSTALL_DAEMON, X_OK, true},
    {HELPER(HOOKS_HELPER), X_OK, true},
    {HELPER(SRUN_PROLOG), X_OK, false},
    {HELPER(CONTAINER_ENTRY), X_OK, false},
    {HELPER("enroot-rc"), R_OK, false},
    {HELPER(HOOKS_SHIM), R_OK, false},
    {HELPER("rankenv-step"), X_OK, false},
    {HELPER("rankenv-pmix"), X_OK, false},
    {HELPER("rankenv-facts"), X_OK, false},
    {HELPER("rankenv-place"), X_OK, false},
    {HELPER("rankenv-scancel"), X_OK, false},
    {HELPER("source.bash"), R_OK, false},
    {HELPER("rankenv-adapt"), X_OK, false},
    {HELPER(HOOKS_FLUX_PLUGINS "/rankenv.lua"), R_OK, false},
    {HELPER(HOOKS_FLUX_PLUGINS "/rankenv_env.py"), R_OK, false},
};

static int check_version(struct doctor *doctor, const char *path, struct error *error)
{
    char *expected = xasprintf("%s " RANKENV_VERSION, text_basename(path));
    char *answer = timed_command_ask_version(path, doctor->env, VERSION_TIMEOUT_MS);
    int result = 0;
    if (strcmp(answer, expected) != 0)
        result = error_set(error,
                           "%s --version says '%s', not " RANKENV_VERSION
                           "; install one version, with its libraries, on every node",
                           path, answer);
    free(answer);
    free(expected);
    return result;
}

static int check_file(struct doctor *doctor, const struct installed_file *file, struct error *error)
{
    char path[PATH_MAX];
    if (install_path(file->path, path, error) < 0)
        return -1;
    if (access(path, file->access_mode) < 0)
        return error_set(error, "can't use %s (%m); install rankenv at the same path on every node",
                         path);
    return file->tells_version ? check_version(doctor, path, error) : 0;
}

static int check_wrapper(struct doctor *doctor, const char *name, struct error *error)
{
    char *path = xasprintf(HELPER(HOOKS_WRAPPERS "/%s/%s"), name, name);
    int result = check_file(doctor, &(struct installed_file){path, X_OK, false}, error);
    free(path);
    return result;
}

static int check_files_and_hook(struct doctor *doctor, struct hook *hook, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(installed_files); i++)
        if (check_file(doctor, &installed_files[i], error) < 0)
            return -1;
    for (const struct launcher *const *each = launchers; *each; each++)
        for (const char *const *name = (*each)->in_path; name && *name; name++)
            if (check_wrapper(doctor, *name, error) < 0)
                return -1;
    if (hook_init(hook, "", doctor->env, error) < 0)
        return -1;
    return hook_check(hook, error);
}

bool checks_install(struct doctor *doctor)
{
    struct error error;
    struct hook hook = {0};
    if (check_files_and_hook(doctor, &hook, &error) < 0) {
        findings_add(&doctor->findings, FINDING_FAILED, "install", "%s", error.text);
        return false;
    }
    findings_add(&doctor->findings, FINDING_OK, "install",
                 "rankenv " RANKENV_VERSION ", with its helpers in %s", hook.helpers);
    return true;
}

/* This avoids daemon_ask, which waits long for a daemon that is stuck, and asks again if one dies.
 * The answer is in the arena. */
static const Wire__Health *ask_health(struct daemon *daemon, struct arena *arena,
                                      struct error *error)
{
    struct buffer frame = {0};
    Wire__Message *request = BARE_MESSAGE(CHECK_HEALTH, check_health);
    request->id = ++daemon->last_id;
    if (daemon_open(daemon, error) < 0)
        return NULL;
    if (frame_pack(&request->base, &frame, error) < 0)
        return NULL;
    send(daemon->fd, frame.data, frame.size, MSG_NOSIGNAL);
    buffer_release(&frame);

    const Wire__Message *reply = daemon_receive(daemon, HEALTH_TIMEOUT_MS, arena, error);
    if (!reply) {
        if (errno == ETIMEDOUT) {
            error_set(error, "rankenvd doesn't answer");
            error_set_hint(error, "if it is stopped, continue it with kill -CONT, or else kill it");
        }
        return NULL;
    }
    if (MESSAGE_IS(reply, HEALTH))
        return reply->health;
    if (!MESSAGE_IS(reply, FAILURE)) {
        error_set(error, "its answer makes no sense");
        return NULL;
    }
    error_set(error, "%s", reply->failure->text);
    if (reply->failure->hint_length < strlen(error->text))
        error->hint_length = reply->failure->hint_length;
    return NULL;
}

bool checks_private_daemon(struct doctor *doctor, struct daemon *daemon)
{
    struct error error;
    struct arena arena = {0};
    const Wire__Health *health = ask_health(daemon, &arena, &error);
    bool answers = health != NULL;
    if (!answers)
        findings_add(&doctor->findings, FINDING_FAILED, "daemon", "%s", error.text);
    else if (strcmp(health->version, RANKENV_VERSION) != 0)
        findings_add(&doctor->findings, FINDING_WARNING, "daemon",
                     "your rankenvd is still version %s; withdraw your maps and run rankenv down, "
                     "and it will end",
                     health->version);
    else
        findings_add(&doctor->findings, FINDING_OK, "daemon", "your private daemon answers");
    arena_release(&arena);
    return answers;
}

bool checks_has_site_service(void)
{
    return access(SITE_RUN_FOLDER, F_OK) == 0;
}

bool checks_site_daemon(struct doctor *doctor)
{
    struct error error;
    struct arena arena = {0};
    struct findings *findings = &doctor->findings;
    struct daemon site = daemon_running(DAEMON_SITE, 0);
    const Wire__Health *health = ask_health(&site, &arena, &error);
    bool healthy = health && !health->n_problems;
    if (!health) {
        /* Any earlier hint is for a daemon that the user can restart. */
        error_set_hint(&error, SITE_REMEDY);
        findings_add(findings, FINDING_FAILED, "site", "%s", error.text);
    } else if (!healthy) {
        for (size_t i = 0; i < health->n_problems; i++)
            findings_add(findings, FINDING_FAILED, "site", "%s; " SITE_REMEDY, health->problems[i]);
    } else if (strcmp(health->version, RANKENV_VERSION) != 0) {
        findings_add(findings, FINDING_WARNING, "site",
                     "the site daemon is version %s; ask an admin to upgrade and restart it",
                     health->version);
    } else {
        findings_add(findings, FINDING_OK, "site", "the site daemon answers");
    }
    daemon_close(&site);
    arena_release(&arena);
    return healthy;
}

void checks_shell_map(struct doctor *doctor)
{
    struct error error;
    struct map_stack stack = {0};
    const char *ticket = env_get(head_env(), TICKET_VARIABLE);
    if (!ticket || !*ticket)
        return;
    if (map_stack_fetch(&stack, ticket, doctor->env, &error) < 0)
        findings_add(&doctor->findings, FINDING_FAILED, "shell",
                     "the map in $" TICKET_VARIABLE " can't apply, so every launch from this shell "
                     "fails (%s); eval \"$(rankenv withdraw)\"",
                     error.text);
    else
        findings_add(&doctor->findings, FINDING_OK, "shell", "it carries map %s, version %u",
                     stack.maps[stack.count - 1].id, stack.maps[stack.count - 1].version);
    map_stack_release(&stack);
}

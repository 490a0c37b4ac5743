/* Whether this node has all of rankenv, in one version. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/checks.h"
#include "client/cli/doctor/timed_command.h"
#include "client/launchers/hooks.h"
#include "client/launchers/slurm/srun.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

#define HELPER(name) INSTALL_HELPERS "/" name

enum {
    VERSION_MS = 20000
};

static const struct part {
    const char *path;
    int access;
    bool tells_version;
} parts[] = {
    {INSTALL_DAEMON, X_OK, true},
    {HELPER(HOOKS_HELPER), X_OK, true},
    {HELPER(SRUN_PROLOG), X_OK, false},
    {HELPER(HOOKS_SHIM), R_OK, false},
    {HELPER("rankenv-step"), X_OK, false},
    {HELPER("rankenv-pmix"), X_OK, false},
    {HELPER("rankenv-facts"), X_OK, false},
    {HELPER("rankenv-scancel"), X_OK, false},
    {HELPER("source.bash"), R_OK, false},
    {HELPER("rankenv-adapt"), X_OK, false},
    {HELPER(HOOKS_FLUX_PLUGINS "/rankenv.lua"), R_OK, false},
    {HELPER(HOOKS_FLUX_PLUGINS "/rankenv_env.py"), R_OK, false},
};

static int check_part(struct doctor *doctor, const struct part *part, struct error *error)
{
    char path[PATH_MAX];
    if (install_path(part->path, path, error) < 0)
        return -1;
    if (access(path, part->access) < 0)
        return error_set(error, "can't use %s (%m); install rankenv at the same path on every node",
                         path);
    if (!part->tells_version)
        return 0;
    char *expected = xasprintf("%s " RANKENV_VERSION, text_basename(path));
    char *answer = task_ask_version(path, doctor->env, VERSION_MS);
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

static int check_wrapper(struct doctor *doctor, const char *name, struct error *error)
{
    char *path = xasprintf(HELPER(HOOKS_WRAPPERS "/%s/%s"), name, name);
    int result = check_part(doctor, &(struct part){path, X_OK, false}, error);
    free(path);
    return result;
}

static int check_files(struct doctor *doctor, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (check_part(doctor, &parts[i], error) < 0)
            return -1;
    for (const struct launcher *const *each = launchers; *each; each++)
        for (const char *const *name = (*each)->in_path; name && *name; name++)
            if (check_wrapper(doctor, *name, error) < 0)
                return -1;
    return 0;
}

bool check_parts(struct doctor *doctor)
{
    struct error error;
    struct hook hook;
    if (check_files(doctor, &error) < 0 || hook_init(&hook, "", doctor->env, &error) < 0 ||
        hook_check(&hook, &error) < 0) {
        findings_add(&doctor->findings, LEVEL_FAILED, "install", "%s", error.text);
        return false;
    }
    findings_add(&doctor->findings, LEVEL_OK, "install",
                 "rankenv " RANKENV_VERSION ", with its helpers in %s", hook.helpers);
    return true;
}

/* Apptainer and Singularity. Only `exec` takes a program, so `run`, `shell` and `test` become an
 * `exec` of what they would have run. An instance can't be given a mount later, so it gets ours as
 * it starts.
 */
#include <string.h>

#include "client/launchers/containers/container.h"
#include "proto/util/text.h"

#define START_SHELL                                                                                \
    "if test -x \"$0\"; then exec \"$0\" \"$@\"; fi; "                                             \
    "if test -x /bin/bash; then SHELL=/bin/bash exec /bin/bash --norc \"$@\"; fi; "                \
    "SHELL=/bin/sh exec /bin/sh \"$@\""
#define START_TEST "if test -x \"$0\"; then exec \"$0\" \"$@\"; fi; echo No test in the container"
#define START_RUNSCRIPT "if test -x \"$0\"; then exec \"$0\" \"$@\"; fi; exec /bin/sh \"$@\""

static const struct container_options global_options = {.letters = "c", .names = "config"};
static const struct container_options options = {
    .letters = "BHoSsW",
    .names = "add-caps app apply-cgroups authfile bind blkio-weight blkio-weight-device cdi-dirs "
             "containlibs cpu-shares cpus cpuset-cpus cpuset-mems cwd data device dns docker-host "
             "docker-password docker-username drop-caps env env-file fusemount home hostname "
             "memory memory-reservation memory-swap mount netns-path network network-args no-mount "
             "overlay pem-path pid-file pids-limit pwd scratch security shell tmpdir vm-cpu vm-ip "
             "vm-ram workdir",
};

/* What the options, or the variables that stand for them, say. */
struct settings {
    const char *app;
    const char *shell;
    bool writable;
};

static const char *setting_in(const struct env *env, const char *name, const char *older_name)
{
    const char *value = env_get(env, name);
    return value ? value : env_get(env, older_name);
}

/* Whether `letter` is among the joined short options of `word`, before any that takes a value. */
static bool has_letter(const char *word, char letter)
{
    if (word[1] == '-')
        return false;
    size_t flags = strcspn(word, options.letters);
    return memchr(word, letter, flags) || word[flags] == letter;
}

/* `exec` refuses --shell, so that is replaced by an option that changes nothing. */
static struct settings take_settings(const struct container_call *call, size_t first, size_t image)
{
    struct argv *command = call->command;
    struct settings settings = {
        .app = setting_in(call->env, "APPTAINER_APP", "SINGULARITY_APP"),
        .shell = setting_in(call->env, "APPTAINER_SHELL", "SINGULARITY_SHELL"),
        .writable = setting_in(call->env, "APPTAINER_WRITABLE", "SINGULARITY_WRITABLE") != NULL};
    for (size_t at = first, size; at < image; at += size) {
        size_t holder;
        const char *word = command->words[at];
        size = container_option_words(command->words + at, &options);
        settings.writable |= command_is_option(word, "writable") || has_letter(word, 'w');
        const char *app = command_option(command, at, "--app", strlen("--app"), &holder);
        const char *shell = command_option(command, at, "--shell", strlen("--shell"), &holder);
        if (strcmp(word, "-s") == 0)
            shell = command->words[at + 1];
        if (app)
            settings.app = app;
        if (!shell)
            continue;
        settings.shell = shell;
        for (size_t i = at; i < at + size; i++)
            argv_replace(command, i, "--help=false");
    }
    return settings;
}

/* Inserts a command that runs `program` if the image has it, and otherwise does as `script` says.
 */
static void insert_script(struct argv *command, size_t at, const char *script, const char *program)
{
    argv_insert(command, at, program);
    argv_insert(command, at, script);
    argv_insert(command, at, "-c");
    argv_insert(command, at, "/bin/sh");
}

static void insert_action(struct argv *command, size_t at, const char *action,
                          const struct settings *settings)
{
    if (strcmp(action, "shell") == 0) {
        insert_script(command, at, START_SHELL, settings->shell ? settings->shell : "");
    } else if (strcmp(action, "exec") != 0 && settings->app) {
        argv_insert(command, at, "");
        argv_replace(command, at, "/scif/apps/%s/scif/%s", settings->app,
                     strcmp(action, "run") == 0 ? "runscript" : "test");
    } else if (strcmp(action, "test") == 0) {
        insert_script(command, at, START_TEST, "/.singularity.d/test");
    } else if (strcmp(action, "run") == 0) {
        insert_script(command, at, START_RUNSCRIPT, "/.singularity.d/runscript");
    }
}

static int apptainer_rewrite_argv(const struct container_call *call, struct error *error)
{
    static const char *const actions[] = {"exec", "run", "shell", "test", NULL};
    static const char *const instance_starts[] = {"start", "run", NULL};
    struct argv *command = call->command;
    size_t verb = container_skip_options(command, 1, &global_options);
    if (verb + 1 >= command->count)
        return 0;
    const char *action = command->words[verb];
    bool is_instance = strcmp(action, "instance") == 0 &&
                       text_is_one_of(command->words[verb + 1], instance_starts);
    if (!is_instance && !text_is_one_of(action, actions))
        return 0;
    size_t first = is_instance ? verb + 2 : verb + 1;
    size_t image = container_skip_options(command, first, &options);
    if (image + (strcmp(action, "exec") == 0) >= command->count)
        return 0; /* Apptainer says what is missing */

    struct settings settings = take_settings(call, first, image);
    /* With --writable there is no overlay to make a mount point in. */
    enum container_mount mount =
        settings.writable ? CONTAINER_MOUNT_IN_PROC : CONTAINER_MOUNT_SAME_PATH;
    if (!is_instance) {
        insert_action(command, image + 1, action, &settings);
        argv_replace(command, verb, "exec");
        if (container_insert_entry(call, image + 1, mount, error) < 0)
            return -1;
    }
    /* Ours go last, so that a mount of the user's doesn't hide them. */
    size_t end = strcmp(command->words[image - 1], "--") == 0 ? image - 1 : image;
    container_insert_mounts(call, end, "--bind", ":ro", mount);
    return 0;
}

const struct container_runtime runtime_apptainer = {
    .programs = (const char *const[]){"apptainer", "singularity", NULL},
    .rewrite_argv = apptainer_rewrite_argv,
};

/* Slurm's srun. The hook is a task prolog, which the shim replaces by a quicker exec prefix where
 * it can; task.h describes both.
 *
 * A prolog's directives are lines, so it can't set a value that has a newline. But srun passes on
 * what it inherits, so such values are pre-exported: put into srun's own environment, with their
 * names added to a restrictive --export. The hook undoes that before it applies the map. */
#include "client/launchers/slurm/srun.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/rpc/maps.h"
#include "client/rpc/settings.h"
#include "proto/map/eval.h"
#include "proto/map/undo.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/text.h"

/* The short options that take no value, and those whose value must be attached. */
#define FLAG_LETTERS "EhHlOQsuvVXZ"
#define OPTIONAL_VALUE_LETTERS "IkK"

static bool is_our_prolog(const char *path)
{
    return path && strcmp(text_basename(path), SRUN_PROLOG) == 0;
}

static void srun_arm(struct env *env, const struct hook *hook)
{
    struct buffer prolog = {0};
    buffer_format(&prolog, "%s/" SRUN_PROLOG, hook->helpers);
    env_set(env, SRUN_OWN_PROLOG_VARIABLE, env_get(env, SRUN_PROLOG_VARIABLE));
    env_set_buffer(env, SRUN_PROLOG_VARIABLE, &prolog);
    env_set(env, SRUN_TICKET_VARIABLE, hook->word);
}

static void srun_disarm(struct env *env)
{
    if (is_our_prolog(env_get(env, SRUN_PROLOG_VARIABLE)))
        env_set(env, SRUN_PROLOG_VARIABLE, env_get(env, SRUN_OWN_PROLOG_VARIABLE));
    env_unset(env, SRUN_OWN_PROLOG_VARIABLE);
    env_unset(env, SRUN_TICKET_VARIABLE);
    env_unset(env, SRUN_APPS_VARIABLE);
    env_unset(env, SRUN_CONTAINER_VARIABLE);
}

const struct command_options srun_options = {
    .flags =
        "async bcast compress contiguous disable-status exact exclusive external-launcher help "
        "hold immediate interactive kill-on-bad-exit label multi-prog nice no-allocate no-kill "
        "oom-kill-step overcommit overlap oversubscribe parsable preserve-env propagate pty quiet "
        "quit-on-interrupt reboot resv-ports send-libs spread-job spread-segments stepmgr "
        "test-only unbuffered "
        "usage use-min-nodes verbose version wait-for-children whole x11",
    .with_one =
        "account acctg-freq bb bbf bcast-exclude begin chdir cluster-constraint clusters comment "
        "constraint container container-id container-type core-spec cores-per-socket cpu-bind "
        "cpu-freq "
        "cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution epilog error "
        "exclude export extra-node-info gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket "
        "gpus-per-task gres gres-flags het-group hint ignore-signals input job-name jobid licenses "
        "mail-type "
        "mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus mpi network nodelist "
        "nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode "
        "output partition power prefer priority profile prolog qos relative reservation signal "
        "slurmd-debug sockets-per-node switches task-epilog task-prolog thread-spec threads "
        "threads-per-core time time-min tmp tres-bind tres-per-task wait wckey",
    .with_two = "",
};

/* Whether `name` begins one of `names`, which are separated by spaces. */
static bool abbreviates_one_of(const char *name, const char *names)
{
    if (!*name)
        return false;
    for (const char *at = strstr(names, name); at; at = strstr(at + 1, name))
        if (at == names || at[-1] == ' ')
            return true;
    return false;
}

size_t srun_syntax(char *const *words)
{
    const char *word = words[0];
    if (word[1] != '-') {
        const char *letter = word + 1 + strspn(word + 1, FLAG_LETTERS);
        return *letter && !letter[1] && !strchr(OPTIONAL_VALUE_LETTERS, *letter) ? 2 : 1;
    }
    bool is_flag = abbreviates_one_of(word + 2, srun_options.flags);
    if (is_flag != abbreviates_one_of(word + 2, srun_options.with_one))
        return is_flag ? 1 : 2;
    return command_option_words(words, &srun_options);
}

/* The value of -n or --ntasks, or -1 for any other option. */
static int64_t srun_option_size(char *const *option)
{
    const char *word = *option;
    const char *attached;
    if (word[1] == '-')
        attached = text_after(word, "--ntasks");
    else
        attached = text_after(word + 1 + strspn(word + 1, FLAG_LETTERS), "n");
    if (!attached)
        return -1;
    if (!*attached)
        return text_number(option[1], FACTS_MAX_RANKS);
    return text_number(*attached == '=' ? attached + 1 : attached, FACTS_MAX_RANKS);
}

/* `start` is the shortest abbreviation of the flag that srun accepts. */
static bool has_flag(const struct argv *command, const struct command_app *app, const char *start)
{
    for (size_t i = app->first; i < app->program; i += srun_syntax(command->words + i))
        if (text_after(command->words[i], start))
            return true;
    return false;
}

static bool has_any_flag(const struct argv *command, const char *start)
{
    for (struct command_app app = {0}; command_next_app(command, srun_syntax, &app);)
        if (has_flag(command, &app, start))
            return true;
    return false;
}

/* srun doesn't tell a task which component of a heterogeneous step it is in, so the hook works
 * that out from the sizes. With --multi-prog the command line doesn't have them. */
static void export_app_sizes(const struct argv *command, struct env *env)
{
    struct buffer sizes = {0};
    if (has_any_flag(command, "--mu"))
        return;
    launcher_list_app_sizes(command, srun_syntax, srun_option_size, &sizes);
    env_set_buffer(env, SRUN_APPS_VARIABLE, &sizes);
}

/* Keeps its absolute path for our prolog to run. srun would have looked for it on the head, in the
 * working directory and then along PATH. */
static int save_user_prolog(struct env *env, const char *prolog, struct error *error)
{
    char found[PATH_MAX];
    char folder[PATH_MAX];
    struct buffer path = {0};
    if (!*prolog || strcasecmp(prolog, "none") == 0) {
        env_unset(env, SRUN_OWN_PROLOG_VARIABLE);
        return 0;
    }
    if (*prolog == '/')
        return env_set(env, SRUN_OWN_PROLOG_VARIABLE, prolog);
    if (access(prolog, X_OK) == 0)
        text_copy(found, sizeof found, prolog);
    else if (exec_find(prolog, env_get(env, "PATH"), found, error) != 0)
        return error_set(error, "srun's task prolog: %s", error->text);
    if (*found != '/' && getcwd(folder, sizeof folder))
        buffer_format(&path, "%s/", folder);
    buffer_add_text(&path, found);
    return env_set_buffer(env, SRUN_OWN_PROLOG_VARIABLE, &path);
}

/* Puts ours in place of each prolog that the app's options name. Returns the last, or `own`. */
static const char *replace_prologs(struct argv *command, const struct command_app *app,
                                   const char *ours, const char *own)
{
    for (size_t i = app->first, holder; i < app->program; i += srun_syntax(command->words + i)) {
        const char *value =
            command_option(command, i, "--task-prolog", strlen("--task-p"), &holder);
        if (!value || is_our_prolog(value))
            continue;
        own = value;
        command_set_option(command, holder, value, ours);
    }
    return own;
}

static int take_over_prolog(struct argv *command, struct env *env, struct error *error)
{
    const char *inherited = env_get(env, SRUN_OWN_PROLOG_VARIABLE);
    const char *own = NULL;
    if (!inherited)
        inherited = "";
    for (struct command_app app = {0}; command_next_app(command, srun_syntax, &app);) {
        const char *ours = env_get(env, SRUN_PROLOG_VARIABLE);
        const char *named = replace_prologs(command, &app, ours, own ? own : inherited);
        if (own && strcmp(own, named) != 0)
            return error_set(error, "the components of this srun have different task prologs; "
                                    "give one before the first program, for all of them");
        own = named;
    }
    return own ? save_user_prolog(env, own, error) : 0;
}

bool srun_prolog_carries(const char *name, const char *value)
{
    /* Slurm trims a name. */
    return *name && !isspace((unsigned char)*name) &&
           !isspace((unsigned char)name[strlen(name) - 1]) && !strchr(name, '\n') &&
           !(value && strchr(value, '\n'));
}

static void collect_value(void *values, const char *name, const char *value)
{
    if (value && !srun_prolog_carries(name, value))
        env_set(values, name, value);
}

static void collect_change(void *values, const struct map_change *change)
{
    collect_value(values, change->name, change->value);
}

/* An evaluation without facts gives only a variable's last value, and a scope may leave some ranks
 * with an earlier one. */
static void collect_rule_values(struct env *values, const struct map *map)
{
    for (size_t i = 0; i < map_rule_count(map); i++) {
        const struct map_rule *rule = map_rule_at(map, i);
        if (rule->kind == MAP_SET || rule->kind == MAP_FORWARD)
            collect_value(values, rule->name, rule->value);
    }
}

static int find_values_to_pre_export(struct env *values, const char *ticket, const struct env *env,
                                     struct error *error)
{
    struct map_stack stack = {0};
    struct env *stages[MAP_STACK_MAX_MAPS + 1];
    size_t count = 0;
    int result = map_stack_fetch(&stack, ticket, env, error);
    for (; result == 0 && count < stack.count; count++) {
        const struct map *map = stack.maps[count].map;
        collect_rule_values(values, map);
        stages[count] =
            map_eval(map, NULL, count ? stages[count - 1] : env,
                     &(struct map_observer){.changed = collect_change, .arg = values}, error);
        result = stages[count] ? 0 : -1;
    }
    while (count > 0)
        env_destroy(stages[--count]);
    map_stack_release(&stack);
    return result;
}

/* Returns the app's last --export, and sets *holder to its word. If it has none, returns `list`,
 * which is that of the app before or of a variable, and sets *holder to 0. */
static const char *find_export(const struct argv *command, const struct command_app *app,
                               const char *list, size_t *holder)
{
    *holder = 0;
    for (size_t i = app->first, at; i < app->program; i += srun_syntax(command->words + i)) {
        const char *value = command_option(command, i, "--export", strlen("--exp"), &at);
        if (value) {
            list = value;
            *holder = at;
        }
    }
    return list;
}

static bool is_exported(const char *list, const char *name)
{
    return !list || text_list_has(list, "ALL", strncasecmp) || text_list_has(list, name, strncmp);
}

static void widen_export(struct argv *command, struct command_app *app, size_t holder,
                         const char *list, const struct env *values)
{
    struct buffer wider = {0};
    struct env_variable variable;
    for (size_t cursor = 0; env_next(values, &cursor, &variable);)
        if (!is_exported(list, variable.name) && !strpbrk(variable.name, ",\"'"))
            buffer_format(&wider, "%s,", variable.name);
    if (wider.size > 0) {
        /* srun stops reading at NONE, so the names go first. A flag is added even where the
         * list came from a variable, because ranks inherit that variable. */
        buffer_add_text(&wider, list);
        if (holder) {
            command_set_option(command, holder, list, buffer_text(&wider));
        } else {
            argv_insert(command, app->first, buffer_text(&wider));
            argv_insert(command, app->first, "--export");
            app->program += 2;
        }
    }
    command->failed |= wider.failed;
    buffer_release(&wider);
}

/* Adds the names of `values` to each app's --export. Returns the last app's list as it was. */
static const char *widen_exports(struct argv *command, const struct env *env,
                                 const struct env *values)
{
    const char *list = env_get(env, "SRUN_EXPORT_ENV");
    if (!list)
        list = env_get(env, "SLURM_EXPORT_ENV");
    for (struct command_app app = {0}; command_next_app(command, srun_syntax, &app);) {
        size_t holder;
        list = find_export(command, &app, list, &holder);
        widen_export(command, &app, holder, list, values);
    }
    return list;
}

static void export_values(struct argv *command, struct env *env, const struct env *values)
{
    const char *list = widen_exports(command, env, values);
    struct buffer record = {0};
    struct env_variable variable;
    for (size_t cursor = 0; env_next(values, &cursor, &variable);) {
        const char *before = is_exported(list, variable.name) ? env_get(env, variable.name) : NULL;
        undo_note(&record, &(struct undo_change){
                               .name = variable.name, .before = before, .after = variable.value});
        env_set(env, variable.name, variable.value);
    }
    undo_store(env, SRUN_PRE_EXPORT_VARIABLE, &record);
    command->failed |= record.failed;
    buffer_release(&record);
}

static int pre_export_values(struct argv *command, struct env *env, const char *ticket,
                             struct error *error)
{
    struct env *values = env_create(NULL);
    if (!values)
        return error_no_memory(error);
    undo_revert(env, SRUN_PRE_EXPORT_VARIABLE);
    int result = find_values_to_pre_export(values, ticket, env, error);
    if (result == 0)
        export_values(command, env, values);
    env_destroy(values);
    return result;
}

/* Slurm's own --container, which sbatch and salloc pass on in a variable. */
static bool uses_oci_container(const struct argv *command, const struct env *env)
{
    const char *inherited = env_get(env, "SLURM_CONTAINER");
    for (struct command_app app = {0}; command_next_app(command, srun_syntax, &app);)
        for (size_t i = app.first; i < app.program; i += srun_syntax(command->words + i))
            if (command_is_option(command->words[i], "container"))
                return true;
    return inherited && *inherited;
}

static bool uses_pyxis(const struct argv *command, const struct env *env)
{
    static const char *const variables[] = {"PYXIS_CONTAINER_IMAGE",
                                            "PYXIS_CONTAINER_NAME",
                                            "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_image",
                                            "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_name",
                                            "_SLURM_SPANK_OPTION_pyxis_container_image",
                                            "_SLURM_SPANK_OPTION_pyxis_container_name"};
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (env_get(env, variables[i]))
            return true;
    return has_any_flag(command, "--container-im") || has_any_flag(command, "--container-n");
}

/* The shim must see Pyxis call Enroot on each node, so it goes into the job's environment. */
static void arm_for_pyxis(struct argv *command, struct env *env, const struct hook *hook)
{
    struct env *needed = env_create((char *[]){"LD_AUDIT=", TICKET_VARIABLE "=", NULL});
    command->failed |= !needed;
    hooks_arm(env, hook, HOOKS_VISIBLE);
    env_set(env, SRUN_CONTAINER_VARIABLE, "1");
    if (needed)
        widen_exports(command, env, needed);
    env_destroy(needed);
}

static int srun_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                             struct error *error)
{
    struct command_app app = {0};
    enum srun_setting setting;
    if (settings_srun(env, &setting, error) < 0)
        return -1;
    if (!command_next_app(command, srun_syntax, &app))
        return 0;
    if (has_flag(command, &app, "--as"))
        return launcher_refuse_queueing("srun --async", error);
    /* This starts salloc's shell, which is no rank but goes on to start some. */
    if (has_flag(command, &app, "--interactive")) {
        hooks_arm(env, hook, HOOKS_VISIBLE);
        srun_disarm(env);
        return 0;
    }
    if (hook->starts_daemons) {
        hooks_arm(env, hook, HOOKS_VARIABLES);
        srun_disarm(env);
        return 0;
    }
    if (uses_oci_container(command, env)) {
        error_set(error, "srun --container fixes a task's environment before any hook can run");
        return error_set_hint(error, "start the container with Pyxis, Apptainer or Charliecloud");
    }
    /* Without the shim, the prolog stays. */
    if (uses_pyxis(command, env))
        arm_for_pyxis(command, env, hook);
    else if (setting == SRUN_SETTING_PROLOG)
        hooks_arm(env, hook, HOOKS_VARIABLES);
    /* Slurm spends time on each variable, and the hook arms them again in the task. */
    for (const struct launcher *const *other = launchers; *other; other++)
        if (*other != &launcher_srun && (*other)->disarm)
            (*other)->disarm(env);
    export_app_sizes(command, env);
    undo_carry(env, UNDO_BY_SLURM, NULL);
    if (take_over_prolog(command, env, error) < 0)
        return -1;
    return pre_export_values(command, env, hook->ticket, error);
}

/* A launch is JOB.STEP[@RESTARTS]. */
static int srun_cancel(const char *launch, const char *notice, struct argv *command,
                       struct error *error)
{
    char script[PATH_MAX];
    char job[21];
    char step[21];
    if (sscanf(launch, "%20[0-9].%20[0-9]", job, step) != 2)
        return error_set(error, "that is no step of Slurm's");
    if (install_path(INSTALL_HELPERS "/rankenv-scancel", script, error) < 0)
        return -1;
    argv_add(command, script);
    argv_add(command, job);
    argv_add(command, step);
    argv_add(command, notice);
    return 0;
}

/* Reads the node's entry in a list such as "2(x3),1". */
static int32_t tasks_on_node(const char *counts, int32_t node)
{
    for (long end = 0; counts && *counts && node >= 0;) {
        char *next;
        long tasks = strtol(counts, &next, 10);
        if (next == counts || tasks < 0 || tasks > FACTS_MAX_RANKS)
            break;
        if (text_after(next, "(x"))
            end += strtol(next + strlen("(x"), &next, 10) % FACTS_MAX_RANKS;
        else
            end++;
        if (node < end)
            return (int32_t)tasks;
        counts = next + strspn(next, "),");
    }
    return FACT_UNKNOWN;
}

static int srun_identify(const struct env *env, struct injection *injection, struct error *error)
{
    if (launcher_begin_facts(env, "srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", injection,
                             error) < 0)
        return -1;
    injection->placement.is_scheduler = true;
    injection->facts.local_rank = launcher_fact(env, "SLURM_LOCALID");
    injection->facts.local_size = tasks_on_node(env_get(env, "SLURM_STEP_TASKS_PER_NODE"),
                                                launcher_fact(env, "SLURM_NODEID"));
    injection->facts.app =
        launcher_app_of_rank(env_get(env, SRUN_APPS_VARIABLE), injection->facts.rank);
    launcher_read_app_sizes(env, &injection->facts);
    const char *job = env_get(env, "SLURM_JOB_ID");
    const char *step = env_get(env, "SLURM_STEP_ID");
    const char *restarts = env_get(env, "SLURM_RESTART_COUNT");
    if (!job || !step)
        return error_set(error, "srun gave no SLURM_JOB_ID or SLURM_STEP_ID");
    /* A requeued job numbers its steps from 0 again. */
    snprintf(injection->launch, sizeof injection->launch, "%.20s.%.20s%s%.20s", job, step,
             restarts ? "@" : "", restarts ? restarts : "");
    return 0;
}

const struct launcher launcher_srun = {
    .name = "srun",
    .programs = (const char *const[]){"srun", NULL},
    .parents = (const char *const[]){"slurmstepd", NULL},
    .arm = srun_arm,
    .disarm = srun_disarm,
    .rewrite_argv = srun_rewrite_argv,
    .cancel = srun_cancel,
    .identify = srun_identify,
};

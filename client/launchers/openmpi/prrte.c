/* PRRTE, which is prterun and prun. Open MPI 5's mpirun execs prterun, and so is handled here too.
 *
 * A rank's facts are in Open MPI's variables. Under mpirun they are its own; otherwise the shim has
 * borrowed them, as shim.c describes. Without either, only the rank's PMIx server knows. */
#include "client/launchers/openmpi/agent.h"

#include <string.h>

#include "client/launchers/hooks.h"
#include "client/launchers/shim.h"
#include "client/rpc/dvm.h"
#include "proto/map/undo.h"
#include "proto/util/install.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

#define AGENT_PARAMETER "odls_base_exec_agent"
#define AGENT_VARIABLE "PRTE_MCA_" AGENT_PARAMETER

static const char *const options_parameters[] = {"rtos", "runtime_options", NULL};

enum {
    MAX_FACTS_OUTPUT = 256
};

/* The environment for rankenv-facts: only what leads to the server, with the quickest store and
 * security, and none of the user's libraries. Returns NULL if memory runs out. */
static struct env *make_pmix_environment(const struct env *env)
{
    static char *const base[] = {"PMIX_MCA_gds=hash", NULL};
    struct env_variable variable;
    struct env *plain = env_create(base);
    if (!plain)
        return NULL;
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (text_after(variable.name, "PMIX_") && !text_after(variable.name, "PMIX_MCA_") &&
            !strstr(variable.name, "PREFIX"))
            env_set(plain, variable.name, variable.value);
    if (env_get(env, "PMIX_SECURITY_MODE"))
        env_set(plain, "PMIX_MCA_psec", env_get(env, "PMIX_SECURITY_MODE"));
    return plain;
}

/* If this fails the facts stay unknown, and a rule that needs one says so. */
static void read_facts_from_pmix(const struct env *env, struct facts *facts)
{
    char path[PATH_MAX];
    struct error ignored;
    struct buffer output = {.cap = MAX_FACTS_OUTPUT};
    if (install_path(INSTALL_HELPERS "/rankenv-facts", path, &ignored) < 0)
        return;
    struct env *plain = make_pmix_environment(env);
    if (!plain)
        return;
    struct subprocess helper = {
        .path = path, .argv = (char *[]){path, NULL}, .envp = env_array(plain)};
    if (helper.envp)
        subprocess_capture(&helper, SUBPROCESS_NO_TIMEOUT, &output, &ignored);
    env_destroy(plain);

    char *rest = output.data;
    int32_t *answers[] = {&facts->size, &facts->local_rank, &facts->local_size, &facts->app};
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        *answers[i] = (int32_t)text_number(strsep(&rest, "\n"), FACTS_MAX_RANKS);
    buffer_release(&output);
}

static int prrte_identify(const struct env *env, struct injection *injection, struct error *error)
{
    struct facts *facts = &injection->facts;
    bool has_variables = env_get(env, "OMPI_COMM_WORLD_RANK") != NULL;
    bool open_mpi = has_variables && !env_get(env, PRRTE_BORROWED_VARIABLE);
    if (launcher_begin_facts(env, open_mpi ? "openmpi" : "prrte", "PMIX_RANK",
                             has_variables ? "OMPI_COMM_WORLD_SIZE" : NULL, injection, error) < 0)
        return -1;
    const char *namespace = env_get(env, "PMIX_NAMESPACE");
    if (!namespace)
        return error_set(error, "PRRTE gave no PMIX_NAMESPACE");
    text_copy(injection->launch, sizeof injection->launch, namespace);
    if (!has_variables) {
        read_facts_from_pmix(env, facts);
        return 0;
    }
    facts->local_rank = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_RANK");
    facts->local_size = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_SIZE");
    if (launcher_fact(env, "OMPI_NUM_APP_CTX") == 1)
        facts->app = 0;
    else
        facts->app = launcher_app_of_rank(env_get(env, "OMPI_APP_CTX_NUM_PROCS"), facts->rank);
    return 0;
}

static void remove_borrowed_variables(struct env *env)
{
    static const char *const borrowed[] = {"OMPI_APP_CTX_NUM_PROCS",
                                           "OMPI_ARGV",
                                           "OMPI_COMMAND",
                                           "OMPI_COMM_WORLD_LOCAL_RANK",
                                           "OMPI_COMM_WORLD_LOCAL_SIZE",
                                           "OMPI_COMM_WORLD_NODE_RANK",
                                           "OMPI_COMM_WORLD_RANK",
                                           "OMPI_COMM_WORLD_SIZE",
                                           "OMPI_FILE_LOCATION",
                                           "OMPI_FIRST_RANKS",
                                           "OMPI_MCA_cpu_type",
                                           "OMPI_MCA_initial_wdir",
                                           "OMPI_MCA_num_procs",
                                           "OMPI_MCA_num_restarts",
                                           "OMPI_NUM_APP_CTX",
                                           "OMPI_UNIVERSE_SIZE",
                                           "OMPI_WORLD_LOCAL_SIZE",
                                           "OMPI_WORLD_SIZE",
                                           PRRTE_BORROWED_VARIABLE};
    if (!env_get(env, PRRTE_BORROWED_VARIABLE))
        return;
    for (size_t i = 0; i < COUNT_OF(borrowed); i++)
        env_unset(env, borrowed[i]);
}

static void prrte_arm(struct env *env, const struct hook *hook)
{
    agent_arm(env, AGENT_VARIABLE, hook, "prrte");
}

static void prrte_disarm(struct env *env)
{
    agent_disarm(env, AGENT_VARIABLE);
    remove_borrowed_variables(env);
}

/* Runtime options are a list with commas, and an exec-agent in it outranks the MCA parameter. If
 * they name none, `fallback` is added, unless that is NULL. */
static void merge_runtime_options(struct buffer *out, const char *options, const struct hook *hook,
                                  const char *fallback)
{
    struct buffer own = {0};
    for (const char *item = options; item && *item;) {
        size_t length = strcspn(item, ",");
        size_t name = strcspn(item, ",=");
        /* PRRTE accepts abbreviations of both names. */
        if (name >= strlen("ex") && name < length && strncasecmp(item, "exec-agent", name) == 0) {
            buffer_truncate(&own, 0);
            buffer_append(&own, item + name + 1, length - name - 1);
        } else if (name >= strlen("def") && strncasecmp(item, "default-exec-agent", name) == 0) {
            buffer_truncate(&own, 0);
        } else {
            buffer_format(out, "%s%.*s", out->size ? "," : "", (int)length, item);
        }
        item += length;
        if (*item == ',')
            item++;
    }
    if (own.size || fallback) {
        buffer_format(out, "%sexec-agent=", out->size ? "," : "");
        agent_compose(out, hook, "prrte", own.size ? own.data : fallback);
    }
    out->failed |= own.failed;
    buffer_release(&own);
}

static const char *find_runtime_options(const struct argv *command, size_t *holder)
{
    for (struct command_app app = {0}; command_next_app(command, agent_syntax, &app);) {
        for (size_t i = app.first; i < app.program; i += agent_syntax(command->words + i)) {
            const char *value = command_option(command, i, "--rtos", strlen("--rt"), holder);
            if (!value)
                value = command_option(command, i, "--runtime-options", strlen("--run"), holder);
            if (value)
                return value;
        }
    }
    return NULL;
}

/* Puts our agent into the runtime options if they name one, or `always`. That is for a DVM, whose
 * daemons are running already and so never see our variable. */
static void wrap_runtime_options(struct argv *command, struct env *env, const struct hook *hook,
                                 bool always)
{
    size_t holder;
    struct buffer merged = {0};
    struct buffer set = {0};
    const char *flag = find_runtime_options(command, &holder);
    /* The option overrides the MCA parameter, which PRRTE 3.0.8's prun doesn't send to its DVM. So
     * the result goes into the option, wherever the user's value came from. */
    size_t parameter = agent_find_mca(command, options_parameters, 1);
    if (!flag && parameter)
        buffer_add_text(&set, command->words[parameter]);
    else if (!flag)
        agent_read_prrte_setting(options_parameters, command, env, hook, &set);
    merge_runtime_options(&merged, flag ? flag : buffer_text(&set), hook,
                          always ? env_get(env, AGENT_VARIABLE) : NULL);
    if (flag) {
        command_set_option(command, holder, flag, buffer_text(&merged));
    } else if (merged.size) {
        argv_insert(command, 1, buffer_text(&merged));
        argv_insert(command, 1, "--runtime-options");
    }
    command->failed |= merged.failed || set.failed;
    buffer_release(&merged);
    buffer_release(&set);
}

static bool uses_dvm(const struct argv *command, const char *name)
{
    struct command_app app = {0};
    size_t holder;
    command_next_app(command, agent_syntax, &app);
    for (size_t i = app.first; i < app.program; i += agent_syntax(command->words + i))
        if (command_option(command, i, "--dvm", strlen("--dvm"), &holder))
            return true;
    return strcmp(name, "prun") == 0;
}

/* Each name gets its own -x, since PRRTE 3.0.8 knows no wildcard there. */
static void forward_undo_records(struct argv *command, struct env *env)
{
    struct buffer names = {0};
    undo_carry(env, UNDO_BY_OPEN_MPI, &names);
    for (char *rest = names.data; rest && *rest;) {
        const char *name = strsep(&rest, ",");
        for (struct command_app app = {0}; command_next_app(command, agent_syntax, &app);) {
            if (!command_has_program(command, &app))
                continue;
            argv_insert(command, app.first, name);
            argv_insert(command, app.first, "-x");
            app.program += 2;
        }
    }
    command->failed |= names.failed;
    buffer_release(&names);
}

/* A program that was started with no mpirun starts a DVM for itself, in order to spawn. */
static bool is_for_singleton(const struct argv *command)
{
    for (size_t i = 1; i < command->count; i++)
        if (command_is_option(command->words[i], "singleton"))
            return true;
    return false;
}

static int prrte_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                              struct error *error)
{
    struct command_app app = {0};
    struct buffer own = {0};
    const char *name = hook->launcher_name;
    bool is_dvm = strcmp(name, "prte") == 0;
    /* A DVM outlives the map, and serves others too. */
    if (is_dvm && !is_for_singleton(command)) {
        hooks_disarm(env);
        return 0;
    }
    dvm_announce_launcher(hook->ticket, env);
    /* If an enclosing launch has left this, it would be taken for this one's. */
    env_unset(env, "OMPI_COMM_WORLD_RANK");
    agent_wrap_mca(command, AGENT_PARAMETER, hook, "prrte");
    agent_read_prrte_setting((const char *[]){AGENT_PARAMETER, NULL}, command, env, hook, &own);
    agent_arm_with(env, AGENT_VARIABLE, hook, "prrte", &own);
    if (is_dvm)
        return 0;
    /* A lone option, such as --version, must stay alone. */
    if (command_next_app(command, agent_syntax, &app) &&
        (command_has_program(command, &app) || app.program > app.first + 1))
        wrap_runtime_options(command, env, hook, uses_dvm(command, name));
    forward_undo_records(command, env);
    return agent_defer_search(command, env, hook, error);
}

const struct launcher launcher_prrte = {
    .name = "prrte",
    .aliases = (const char *const[]){"openmpi", NULL},
    .programs = (const char *const[]){"prterun", "prun", "prte", NULL},
    .parents = (const char *const[]){"prted", "ompi-prted", "prterun", "prte", NULL},
    .daemons = (const char *const[]){"prted", "ompi-prted", NULL},
    .searches_cwd = true,
    .arm = prrte_arm,
    .disarm = prrte_disarm,
    .rewrite_argv = prrte_rewrite_argv,
    .identify = prrte_identify,
};

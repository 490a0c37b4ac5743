#include "client/launchers/openmpi/agent.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/shim.h"
#include "client/rpc/dvm.h"
#include "proto/map/undo.h"
#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/text.h"

static _Noreturn void become_asker(const char *path, const struct env *env, int out)
{
    /* The quickest store and security, and none of the user's libraries. */
    struct env *plain = env_create((char *[]){"PMIX_MCA_gds=hash", NULL});
    struct env_variable variable;
    for (size_t cursor = 0; plain && env_next(env, &cursor, &variable);)
        if (text_after(variable.name, "PMIX_") && !text_after(variable.name, "PMIX_MCA_") &&
            !strstr(variable.name, "PREFIX"))
            env_set(plain, variable.name, variable.value);
    if (plain && env_get(env, "PMIX_SECURITY_MODE"))
        env_set(plain, "PMIX_MCA_psec", env_get(env, "PMIX_SECURITY_MODE"));
    char **envp = plain ? env_array(plain) : NULL;
    if (envp && dup2(out, STDOUT_FILENO) >= 0)
        execve(path, (char *[]){(char *)path, NULL}, envp);
    _exit(EXIT_OWN_FAILURE);
}

/* A rule that needs what is still missing says so. */
static void ask_pmix(const struct env *env, struct facts *facts)
{
    char path[PATH_MAX];
    int ends[2];
    struct buffer said = {.cap = 256};
    if (install_path(INSTALL_HELPERS "/rankenv-facts", path, &(struct error){0}) < 0 ||
        pipe2(ends, O_CLOEXEC) < 0)
        return;
    pid_t child = fork();
    if (child == 0)
        become_asker(path, env, ends[1]);
    close(ends[1]);
    io_read_all(ends[0], &said);
    close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    char *rest = said.data;
    int32_t *answers[] = {&facts->size, &facts->local_rank, &facts->local_size, &facts->app};
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        *answers[i] = (int32_t)text_number(strsep(&rest, "\n"), FACTS_MAX_RANKS);
    buffer_release(&said);
}

static int prrte_identify(const struct env *env, struct injection *injection, struct error *error)
{
    struct facts *facts = &injection->facts;
    bool told = env_get(env, "OMPI_COMM_WORLD_RANK") != NULL;
    bool open_mpi = told && !env_get(env, PRRTE_BORROWED_VARIABLE);
    if (launcher_begin_facts(env, open_mpi ? "openmpi" : "prrte", "PMIX_RANK",
                             told ? "OMPI_COMM_WORLD_SIZE" : NULL, injection, error) < 0)
        return -1;
    const char *namespace = env_get(env, "PMIX_NAMESPACE");
    if (!namespace)
        return error_set(error, "PRRTE gave no PMIX_NAMESPACE");
    text_copy(injection->launch, sizeof injection->launch, namespace);
    if (!told) {
        ask_pmix(env, facts);
        return 0;
    }
    facts->local_rank = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_RANK");
    facts->local_size = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_SIZE");
    facts->app = launcher_fact(env, "OMPI_NUM_APP_CTX") == 1
                     ? 0
                     : launcher_app_of(env_get(env, "OMPI_APP_CTX_NUM_PROCS"), facts->rank);
    return 0;
}

static void prrte_return_variables(struct env *env)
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

/* PRRTE, which is prterun and prun. Open MPI 5's mpirun execs prterun, and so comes by here. */

#define PARAMETER "odls_base_exec_agent"
#define VARIABLE "PRTE_MCA_" PARAMETER

static const char *const options_parameters[] = {"rtos", "runtime_options", NULL};

static void arm(struct env *env, const struct hook *hook)
{
    agent_arm(env, VARIABLE, hook, "prrte");
}

static void disarm(struct env *env)
{
    agent_disarm(env, VARIABLE);
    prrte_return_variables(env);
}

/* Runtime options are a list with commas, and an exec-agent in it outranks the MCA parameter. If
 * they name none, `otherwise` is added, unless that is NULL. */
static void merge_options(struct buffer *out, const char *options, const struct hook *hook,
                          const char *otherwise)
{
    struct buffer own = {0};
    for (const char *item = options; item && *item; item += *item == ',') {
        size_t length = strcspn(item, ",");
        size_t name = strcspn(item, ",=");
        if (name >= strlen("ex") && name < length && strncasecmp(item, "exec-agent", name) == 0) {
            buffer_truncate(&own, 0);
            buffer_append(&own, item + name + 1, length - name - 1);
        } else if (name >= strlen("def") && strncasecmp(item, "default-exec-agent", name) == 0) {
            buffer_truncate(&own, 0);
        } else {
            buffer_format(out, "%s%.*s", out->size ? "," : "", (int)length, item);
        }
        item += length;
    }
    if (own.size || otherwise) {
        buffer_format(out, "%sexec-agent=", out->size ? "," : "");
        agent_compose(out, hook, "prrte", own.size ? own.data : otherwise);
    }
    out->failed |= own.failed;
    buffer_release(&own);
}

static const char *find_options(const struct argv *command, size_t *holder)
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
    *holder = agent_find_mca(command, options_parameters, 1);
    return *holder ? command->words[*holder] : NULL;
}

/* The daemons of a DVM are running already, so only its options can name an agent. */
static void wrap_options(struct argv *command, struct env *env, const struct hook *hook,
                         bool always)
{
    size_t holder;
    struct buffer merged = {0};
    struct buffer set = {0};
    const char *flag = find_options(command, &holder);
    if (!flag)
        mca_find_for_prrte(options_parameters, command, env, hook, &set);
    merge_options(&merged, flag ? flag : buffer_text(&set), hook,
                  always ? env_get(env, VARIABLE) : NULL);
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

static void forward_records(struct argv *command, struct env *env)
{
    struct buffer names = {0};
    undo_carry(env, UNDO_BY_OPEN_MPI, &names);
    for (struct command_app app = {0};
         names.size && command_next_app(command, agent_syntax, &app);) {
        if (!command_has_program(command, &app))
            continue;
        argv_insert(command, app.first, UNDO_BY_OPEN_MPI UNDO_PREFIX "*");
        argv_insert(command, app.first, "-x");
        app.program += 2;
    }
    buffer_release(&names);
}

/* A program that was started with no mpirun starts one for itself, to spawn. */
static bool is_for_singleton(const struct argv *command)
{
    for (size_t i = 1; i < command->count; i++)
        if (command_is_option(command->words[i], "singleton"))
            return true;
    return false;
}

static int rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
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
    /* Left by an enclosing launch, it would pass for this one's. */
    env_unset(env, "OMPI_COMM_WORLD_RANK");
    agent_wrap_mca(command, PARAMETER, hook, "prrte");
    mca_find_for_prrte((const char *[]){PARAMETER, NULL}, command, env, hook, &own);
    agent_arm_with(env, VARIABLE, hook, "prrte", &own);
    if (is_dvm)
        return 0;
    /* Not for a lone option such as --version. */
    if (command_next_app(command, agent_syntax, &app) &&
        (command_has_program(command, &app) || app.program > app.first + 1))
        wrap_options(command, env, hook, uses_dvm(command, name));
    forward_records(command, env);
    return agent_defer_search(command, env, hook, error);
}

const struct launcher launcher_prrte = {
    .name = "prrte",
    .aliases = (const char *const[]){"openmpi", NULL},
    .programs = (const char *const[]){"prterun", "prun", "prte", NULL},
    .parents = (const char *const[]){"prted", "prterun", "prte", NULL},
    .daemons = (const char *const[]){"prted", NULL},
    .searches_cwd = true,
    .arm = arm,
    .disarm = disarm,
    .rewrite_argv = rewrite_argv,
    .identify = prrte_identify,
};

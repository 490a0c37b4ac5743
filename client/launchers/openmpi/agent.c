#include "client/launchers/openmpi/agent.h"

#include <string.h>

#include "client/launchers/hooks.h"
#include "proto/base/text.h"
#include "proto/map/rule.h"

#define MCA_FLAGS "mca gmca prtemca"
#define MARK "/" HOOKS_HELPER " --hook "

/* What is left without ours: NULL if that was all. */
static const char *without_ours(const char *agent)
{
    const char *mark = agent ? strstr(agent, MARK) : NULL;
    if (!mark || memchr(agent, ' ', (size_t)(mark - agent)))
        return agent;
    const char *ticket = strchr(mark + strlen(MARK), ' ');
    const char *rest = ticket ? strchr(ticket + 1, ' ') : NULL;
    return rest ? rest + 1 : NULL;
}

void agent_compose(struct buffer *out, const struct hook *hook, const char *launcher,
                   const char *own)
{
    own = without_ours(own);
    buffer_format(out, "%s --hook %s %s%s%s", hook->helper, launcher, hook->ticket, own ? " " : "",
                  own ? own : "");
}

void agent_arm(struct env *env, const char *name, const struct hook *hook, const char *launcher)
{
    struct buffer agent = {0};
    agent_compose(&agent, hook, launcher, env_get(env, name));
    env_set_buffer(env, name, &agent);
}

void agent_disarm(struct env *env, const char *name)
{
    env_set(env, name, without_ours(env_get(env, name)));
}

size_t agent_syntax(char *const *words)
{
    static const char with_one[] =
        "H N add-host add-hostfile am amca app app-pmix-prefix arch bind-to bindto c cartofile cf "
        "cpu-list cpu-set cpus-per-proc cpus-per-rank debugger default-hostfile display "
        "display-topo dvm dvm-master-uri dvm-uri exec-agent file forward-signals gpu-support hnp "
        "host hostfile initial-errhandler keepalive launch-agent machinefile map-by mapby "
        "max-restarts max-vm-size memory-alloc-kinds n namespace np npernode npersocket "
        "num-connect-retries ompi-server output output-directory output-filename path personality "
        "pid pmix-prefix ppr prefix preload-files pset rank-by rankby rankfile report-events "
        "report-pid report-uri rf rtos runtime-options set-env singleton spawn-timeout stdin "
        "stream-buffering timeout tmpdir tune unset-env wait-to-connect wd wdir with-ft x xml-file "
        "xterm";
    static const char with_two[] = MCA_FLAGS " pmixmca gpmixmca omca gomca append-env prepend-env";
    return command_is_option(*words, with_two) ? 3 : command_is_option(*words, with_one) ? 2 : 1;
}

/* The launchers look for these anywhere, even among the program's own arguments. */
void agent_wrap_mca(struct command *command, const char *parameter, const struct hook *hook,
                    const char *launcher)
{
    for (size_t i = 1; i + 2 < command->count; i++) {
        if (!command_is_option(command->argv[i], MCA_FLAGS) ||
            strcmp(command->argv[i + 1], parameter) != 0)
            continue;
        struct buffer agent = {0};
        agent_compose(&agent, hook, launcher, command->argv[i + 2]);
        command_replace(command, i + 2, "%s", buffer_text(&agent));
        command->failed |= agent.failed;
        buffer_release(&agent);
    }
}

static int changes_path(const struct hook *hook, const struct env *env, struct error *error)
{
    struct chain chain = {0};
    int result = chain_fetch(&chain, hook->ticket, env, error);
    for (size_t i = 0; result == 0 && i < chain.count; i++) {
        const struct map *map = chain.layers[i].map;
        for (size_t j = 0; result == 0 && j < map_rule_count(map); j++) {
            const char *name = map_rule_at(map, j)->name;
            result = name && strcmp(name, "PATH") == 0;
        }
    }
    chain_release(&chain);
    return result;
}

/* These take the program for a file of the launcher's to find. */
static bool names_file(const struct command *command, const struct command_app *app)
{
    for (size_t i = app->first; i < app->program; i += agent_syntax(command->argv + i))
        if (command_is_option(command->argv[i], "path s preload-binary") ||
            text_after(command->argv[i], "--path="))
            return true;
    return strchr(command->argv[app->program], '/');
}

int agent_defer_search(struct command *command, const struct env *env, const struct hook *hook,
                       struct error *error)
{
    int needed = 0;
    for (struct command_app app = {0}; command_next_app(command, agent_syntax, &app);) {
        if (!command_has_program(command, &app) || names_file(command, &app))
            continue;
        if (!needed && (needed = changes_path(hook, env, error)) <= 0)
            return needed;
        command_insert(command, app.program, AGENT_DEFER_FLAG);
        command_insert(command, app.program, hook->helper);
    }
    return 0;
}

char **agent_undefer(char **argv, struct env *env)
{
    if (strcmp(text_basename(argv[0]), HOOKS_HELPER) != 0 || !argv[1] ||
        strcmp(argv[1], AGENT_DEFER_FLAG) != 0 || !argv[2])
        return argv;
    const char *arguments = env_get(env, "OMPI_ARGV");
    if (env_get(env, "OMPI_COMMAND"))
        env_set(env, "OMPI_COMMAND", argv[2]);
    if (arguments && (arguments = text_after(arguments, AGENT_DEFER_FLAG " ")) &&
        (arguments = text_after(arguments, argv[2])))
        env_set(env, "OMPI_ARGV", *arguments ? arguments + 1 : NULL);
    return argv + 2;
}

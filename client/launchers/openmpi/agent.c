/* The first half edits agents in variables and on command lines. The second reads the launchers'
 * MCA parameter files, to find an agent that the user or the site has set there. */
#include "client/launchers/openmpi/agent.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "client/launchers/hooks.h"
#include "proto/map/map.h"
#include "proto/util/io.h"
#include "proto/util/text.h"

/* Our agent is "PATH/rankenv-exec --hook LAUNCHER TICKET". */
#define OUR_AGENT "/" HOOKS_HELPER " --hook "
#define BLANKS " \t\r"

enum {
    MAX_MCA_FILE_BYTES = 4 * 1024 * 1024
};

const char *agent_without_ours(const char *agent)
{
    const char *mark = agent ? strstr(agent, OUR_AGENT) : NULL;
    if (!mark || memchr(agent, ' ', (size_t)(mark - agent)))
        return agent;
    const char *ticket = strchr(mark + strlen(OUR_AGENT), ' ');
    const char *rest = ticket ? strchr(ticket + 1, ' ') : NULL;
    return rest ? rest + 1 : NULL;
}

void agent_compose(struct buffer *out, const struct hook *hook, const char *launcher,
                   const char *own)
{
    own = agent_without_ours(own);
    buffer_format(out, "%s --hook %s %s%s%s", hook->helper, launcher, hook->word, own ? " " : "",
                  own ? own : "");
}

void agent_arm(struct env *env, const char *name, const struct hook *hook, const char *launcher)
{
    struct buffer agent = {0};
    agent_compose(&agent, hook, launcher, env_get(env, name));
    env_set_buffer(env, name, &agent);
}

void agent_arm_with(struct env *env, const char *name, const struct hook *hook,
                    const char *launcher, struct buffer *own)
{
    if (own->size || own->failed) {
        env_set_buffer(env, name, own);
        agent_arm(env, name, hook, launcher);
    }
    buffer_release(own);
}

void agent_disarm(struct env *env, const char *name)
{
    env_set(env, name, agent_without_ours(env_get(env, name)));
}

const struct command_options agent_options = {
    .flags =
        "V allow-run-as-root bind-to-core bind-to-socket bycore bynode byslot continuous d "
        "debug debug-daemons debug-daemons-file debug-devel disable-recovery "
        "display-allocation display-devel-allocation display-devel-map display-diffable-map "
        "display-map display-topo do-not-connect do-not-launch do-not-resolve "
        "enable-instant-on-support enable-recovery fwd-mpirun-port get-stack-traces "
        "hetero-nodes index-argv-by-rank leave-session-attached merge-stderr-to-stdout "
        "no-aggregate-help no-app-prefix no-ready-msg nolocal nooversubscribe noprefix novm "
        "output-proctable "
        "oversubscribe pernode preload-binary q quiet report-bindings "
        "report-child-jobs-separately report-state-on-timeout s set-cwd-to-session-dir set-sid "
        "show-progress stop-in-app stop-in-init stop-on-exec system-server system-server-first "
        "system-server-only tag-output timestamp-output tv uniform-nodes use-hwthread-cpus "
        "use-regexp v "
        "verbose version xml",
    .with_one =
        "H N activate add-host add-hostfile alloc-id alloc-refid am amca app app-pmix-prefix arch "
        "bind-to bindto c cartofile cf "
        "cpu-list cpu-set cpus-per-proc cpus-per-rank debugger default-hostfile display "
        "dvm dvm-master-uri dvm-uri exec-agent file forward-signals gpu-support hnp "
        "host hostfile initial-errhandler keepalive launch-agent machinefile map-by mapby "
        "max-restarts max-vm-size memory-alloc-kinds n namespace np npernode npersocket "
        "num-connect-retries ompi-server output output-directory output-filename path personality "
        "pid pmix-prefix ppr prefix preload-files pset rank-by rankby rankfile report-events "
        "report-pid report-uri rf rtos runtime-options session-id set-env singleton spawn-timeout "
        "stdin "
        "stream-buffering timeout tmpdir tune unset-env wait-to-connect wd wdir with-ft x xml-file "
        "xterm",
    .with_two = AGENT_MCA_FLAGS " pmixmca gpmixmca omca gomca append-env prepend-env",
};

size_t agent_syntax(char *const *words)
{
    return command_option_words(words, &agent_options);
}

/* The launchers look for these anywhere, even among the program's own arguments. */
size_t agent_find_mca(const struct argv *command, const char *const *parameters, size_t from)
{
    for (size_t i = from; i + 2 < command->count; i++)
        if (command_is_option(command->words[i], AGENT_MCA_FLAGS) &&
            text_is_one_of(command->words[i + 1], parameters))
            return i + 2;
    return 0;
}

void agent_insert(struct argv *command, size_t holder, const char *value, const struct hook *hook,
                  const char *launcher)
{
    struct buffer agent = {0};
    agent_compose(&agent, hook, launcher, value);
    command_set_option(command, holder, value, buffer_text(&agent));
    command->failed |= agent.failed;
    buffer_release(&agent);
}

void agent_wrap_mca(struct argv *command, const char *parameter, const struct hook *hook,
                    const char *launcher)
{
    const char *const names[] = {parameter, NULL};
    size_t at = agent_find_mca(command, names, 1);
    while (at) {
        agent_insert(command, at, command->words[at], hook, launcher);
        at = agent_find_mca(command, names, at);
    }
}

static bool has_rule_for_path(const struct map *map)
{
    for (size_t i = 0; i < map_rule_count(map); i++) {
        const char *name = map_rule_at(map, i)->name;
        if (name && strcmp(name, "PATH") == 0)
            return true;
    }
    return false;
}

/* Sets *changes to true if one of the ticket's maps has a rule for PATH. */
static int find_path_change(const char *ticket, const struct env *env, bool *changes,
                            struct error *error)
{
    struct map_stack stack = {0};
    int result = map_stack_fetch(&stack, ticket, env, error);
    if (result == 0)
        for (size_t i = 0; i < stack.count; i++)
            *changes |= has_rule_for_path(stack.maps[i].map);
    map_stack_release(&stack);
    return result;
}

/* Whether the program is named by its path, or an option has the launcher itself find the file. */
static bool launcher_must_find_program(const struct argv *command, const struct command_app *app)
{
    for (size_t i = app->first; i < app->program; i += agent_syntax(command->words + i))
        if (command_is_option(command->words[i], "path s preload-binary") ||
            text_after(command->words[i], "--path="))
            return true;
    return strchr(command->words[app->program], '/');
}

int agent_defer_search(struct argv *command, const struct env *env, const struct hook *hook,
                       struct error *error)
{
    bool changes_path = false;
    for (struct command_app app = {0}; command_next_app(command, agent_syntax, &app);) {
        if (!command_has_program(command, &app) || launcher_must_find_program(command, &app))
            continue;
        /* The maps are fetched only for the first app that needs to know. */
        if (!changes_path && find_path_change(hook->ticket, env, &changes_path, error) < 0)
            return -1;
        if (!changes_path)
            return 0;
        argv_insert(command, app.program, AGENT_DEFER_FLAG);
        argv_insert(command, app.program, hook->helper);
    }
    return 0;
}

char **agent_strip_defer_flag(char **argv, struct env *env)
{
    if (strcmp(text_basename(argv[0]), HOOKS_HELPER) != 0 || !argv[1] ||
        strcmp(argv[1], AGENT_DEFER_FLAG) != 0 || !argv[2])
        return argv;
    const char *arguments = env_get(env, "OMPI_ARGV");
    if (env_get(env, "OMPI_COMMAND"))
        env_set(env, "OMPI_COMMAND", argv[2]);
    if (arguments)
        arguments = text_after(arguments, AGENT_DEFER_FLAG " ");
    if (arguments)
        arguments = text_after(arguments, argv[2]);
    if (arguments)
        env_set(env, "OMPI_ARGV", *arguments ? arguments + 1 : NULL);
    return argv + 2;
}

/* A search for an MCA parameter. Once `value` has text, further places are skipped. */
struct mca_search {
    const char *const *names;
    const struct env *env;
    struct buffer *value;
};

/* Cuts off the next word, in place and without its quotes. It is empty at the end of the line. */
static char *next_option_word(char **rest)
{
    char *word = *rest + strspn(*rest, BLANKS);
    char *end;
    if (*word == '"' || *word == '\'') {
        end = strchrnul(word + 1, *word);
        word++;
    } else {
        end = word + strcspn(word, BLANKS);
    }
    *rest = *end ? end + 1 : end;
    *end = '\0';
    return word;
}

/* Within one file, the last setting counts. */
static void consider_setting(struct mca_search *search, const char *name, const char *value)
{
    if (!text_is_one_of(name, search->names))
        return;
    buffer_truncate(search->value, 0);
    buffer_add_text(search->value, value);
}

/* A line is "NAME = VALUE", or options among which may be "-mca NAME VALUE". */
static void search_line(struct mca_search *search, char *line)
{
    line = text_trim(line);
    if (*line != '-') {
        char *equals = strchr(line, '=');
        if (!equals)
            return;
        *equals = '\0';
        consider_setting(search, text_trim(line), text_trim(equals + 1));
        return;
    }
    for (char *rest = line; *rest;) {
        if (!command_is_option(next_option_word(&rest), AGENT_MCA_FLAGS))
            continue;
        const char *name = next_option_word(&rest);
        consider_setting(search, name, next_option_word(&rest));
    }
}

__attribute__((format(printf, 2, 3))) static void search_file(struct mca_search *search,
                                                              const char *format, ...)
{
    char path[PATH_MAX];
    struct buffer text = {.cap = MAX_MCA_FILE_BYTES};
    va_list args;
    va_start(args, format);
    vsnprintf(path, sizeof path, format, args);
    va_end(args);
    if (!search->value->size && io_read_file(path, &text) == 0)
        for (char *rest = text.data; rest;)
            search_line(search, strsep(&rest, "\n"));
    buffer_release(&text);
}

static void search_file_list(struct mca_search *search, const char *list)
{
    while (list && *list) {
        int length = (int)strcspn(list, ",");
        search_file(search, "%.*s", length, list);
        list += length;
        if (*list == ',')
            list++;
    }
}

static void search_variables(struct mca_search *search, const char *prefix)
{
    char variable[NAME_MAX];
    for (const char *const *name = search->names; *name && !search->value->size; name++) {
        snprintf(variable, sizeof variable, "%s%s", prefix, *name);
        const char *value = agent_without_ours(env_get(search->env, variable));
        buffer_add_text(search->value, value ? value : "");
    }
}

static void search_home_file(struct mca_search *search, const char *folder)
{
    if (env_get(search->env, "HOME"))
        search_file(search, "%s/%s/mca-params.conf", env_get(search->env, "HOME"), folder);
}

static void search_tune_files(struct mca_search *search, const struct argv *command)
{
    for (struct command_app app = {0}; command_next_app(command, agent_syntax, &app);) {
        for (size_t i = app.first; i < app.program; i += agent_syntax(command->words + i)) {
            if (command_is_option(command->words[i], "tune am"))
                search_file_list(search, command_value(command->words + i));
        }
    }
}

/* The launcher is PREFIX/bin/NAME. */
static const char *find_install_prefix(const char *path, char prefix[PATH_MAX])
{
    if (!realpath(path, prefix))
        *prefix = '\0';
    for (int up = 0; up < 2 && strrchr(prefix, '/'); up++)
        *strrchr(prefix, '/') = '\0';
    return prefix;
}

/* Debian's and Red Hat's packages keep the site's file outside their prefix. */
static void search_site_file(struct mca_search *search, const char *prefix, const char *package,
                             const char *name)
{
    struct utsname system;
    search_file(search, "%s/etc/%s", prefix, name);
    if (strcmp(prefix, "/usr") == 0) {
        search_file(search, "/etc/%s/%s", package, name);
        search_file(search, "/etc/%s", name);
    } else if (strcmp(prefix, "/usr/lib64/openmpi") == 0 && uname(&system) == 0) {
        search_file(search, "/etc/openmpi-%s/%s", system.machine, name);
    }
}

static void search_orte_site_file(struct mca_search *search, const struct hook *hook,
                                  const char *name)
{
    char found_prefix[PATH_MAX];
    const char *folder = env_get(search->env, "OPAL_SYSCONFDIR");
    const char *prefix = env_get(search->env, "OPAL_PREFIX");
    if (folder)
        search_file(search, "%s/%s", folder, name);
    else
        search_site_file(search,
                         prefix ? prefix : find_install_prefix(hook->launcher_path, found_prefix),
                         "openmpi", name);
}

/* Returns the list of files that takes the place of the usual ones, or NULL. */
static const char *find_file_list(const struct argv *command, const struct env *env)
{
    static const char *const names[] = {"mca_base_param_files", "mca_param_files", NULL};
    size_t holder = agent_find_mca(command, names, 1);
    const char *list = env_get(env, "OMPI_MCA_mca_base_param_files");
    if (holder)
        return command->words[holder];
    return list ? list : env_get(env, "OMPI_MCA_mca_param_files");
}

int agent_read_orte_setting(const char *const *names, const struct argv *command,
                            const struct env *env, const struct hook *hook, struct buffer *value,
                            struct error *error)
{
    struct mca_search search = {names, env, value};
    search_orte_site_file(&search, hook, "openmpi-mca-params-override.conf");
    if (value->size)
        return error_set(error,
                         "this Open MPI's openmpi-mca-params-override.conf fixes %s, so its ranks "
                         "can't be given the map; use rankenv launch",
                         names[0]);
    search_variables(&search, "OMPI_MCA_");
    search_tune_files(&search, command);
    const char *list = find_file_list(command, env);
    search_file_list(&search, list);
    if (!list) {
        search_home_file(&search, ".openmpi");
        search_orte_site_file(&search, hook, "openmpi-mca-params.conf");
    }
    return 0;
}

void agent_read_prrte_setting(const char *const *names, const struct argv *command,
                              const struct env *env, const struct hook *hook, struct buffer *value)
{
    char found_prefix[PATH_MAX];
    struct mca_search search = {names, env, value};
    const char *prefix = env_get(env, "PRTE_PREFIX");
    const char *proxy = env_get(env, "PRTE_MCA_schizo_proxy");
    search_variables(&search, "PRTE_MCA_");
    search_tune_files(&search, command);
    search_home_file(&search, ".prte");
    search_site_file(&search,
                     prefix ? prefix : find_install_prefix(hook->launcher_path, found_prefix),
                     "prte", "prte-mca-params.conf");
    /* When PRRTE runs as Open MPI's mpirun, it goes on to read Open MPI's settings. */
    if (!proxy || strcmp(proxy, "ompi") != 0)
        return;
    search_variables(&search, "OMPI_MCA_");
    search_home_file(&search, ".openmpi");
    if (env_get(env, "OMPIHOME"))
        search_file(&search, "%s/etc/openmpi-mca-params.conf", env_get(env, "OMPIHOME"));
}

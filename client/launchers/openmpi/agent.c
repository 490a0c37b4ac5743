#include "client/launchers/openmpi/agent.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "client/launchers/hooks.h"
#include "proto/map/rule.h"
#include "proto/util/io.h"
#include "proto/util/text.h"

#define MARK "/" HOOKS_HELPER " --hook "

const char *agent_without_ours(const char *agent)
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
        "no-app-prefix no-ready-msg nolocal nooversubscribe noprefix novm output-proctable "
        "oversubscribe pernode preload-binary q quiet report-bindings "
        "report-child-jobs-separately report-state-on-timeout s set-cwd-to-session-dir set-sid "
        "show-progress stop-in-app stop-in-init stop-on-exec system-server system-server-first "
        "system-server-only tag-output timestamp-output tv use-hwthread-cpus use-regexp v "
        "verbose version xml",
    .with_one =
        "H N add-host add-hostfile am amca app app-pmix-prefix arch bind-to bindto c cartofile cf "
        "cpu-list cpu-set cpus-per-proc cpus-per-rank debugger default-hostfile display "
        "dvm dvm-master-uri dvm-uri exec-agent file forward-signals gpu-support hnp "
        "host hostfile initial-errhandler keepalive launch-agent machinefile map-by mapby "
        "max-restarts max-vm-size memory-alloc-kinds n namespace np npernode npersocket "
        "num-connect-retries ompi-server output output-directory output-filename path personality "
        "pid pmix-prefix ppr prefix preload-files pset rank-by rankby rankfile report-events "
        "report-pid report-uri rf rtos runtime-options set-env singleton spawn-timeout stdin "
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
    for (size_t at = 1; (at = agent_find_mca(command, (const char *[]){parameter, NULL}, at));)
        agent_insert(command, at, command->words[at], hook, launcher);
}

static int changes_path(const struct hook *hook, const struct env *env, struct error *error)
{
    struct map_stack stack = {0};
    int result = map_stack_fetch(&stack, hook->ticket, env, error);
    for (size_t i = 0; result == 0 && i < stack.count; i++) {
        const struct map *map = stack.maps[i].map;
        for (size_t j = 0; result == 0 && j < map_rule_count(map); j++) {
            const char *name = map_rule_at(map, j)->name;
            result = name && strcmp(name, "PATH") == 0;
        }
    }
    map_stack_release(&stack);
    return result;
}

/* These take the program for a file of the launcher's to find. */
static bool names_file(const struct argv *command, const struct command_app *app)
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
    int needed = 0;
    for (struct command_app app = {0}; command_next_app(command, agent_syntax, &app);) {
        if (!command_has_program(command, &app) || names_file(command, &app))
            continue;
        if (!needed && (needed = changes_path(hook, env, error)) <= 0)
            return needed;
        argv_insert(command, app.program, AGENT_DEFER_FLAG);
        argv_insert(command, app.program, hook->helper);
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

#define BLANKS " \t\r"

enum {
    MAX_FILE_BYTES = 4 * 1024 * 1024
};

/* Once a value is found, further places are passed over. */
struct search {
    const char *const *names;
    const struct env *env;
    struct buffer *value;
};

static char *next_word(char **rest)
{
    char *word = *rest + strspn(*rest, BLANKS);
    bool quoted = *word == '"' || *word == '\'';
    char *end = quoted ? strchrnul(word + 1, *word) : word + strcspn(word, BLANKS);
    *rest = end + (*end != '\0');
    *end = '\0';
    return word + quoted;
}

static void found(struct search *search, const char *name, const char *value)
{
    if (!text_is_one_of(name, search->names))
        return;
    buffer_truncate(search->value, 0);
    buffer_add_text(search->value, value);
}

/* "NAME = VALUE", or options among which is "-mca NAME VALUE". */
static void read_line(struct search *search, char *line)
{
    line = text_trim(line);
    char *equals = strchr(line, '=');
    if (*line != '-' && equals) {
        *equals = '\0';
        found(search, text_trim(line), text_trim(equals + 1));
    }
    for (char *rest = line; *line == '-' && *rest;) {
        if (!command_is_option(next_word(&rest), AGENT_MCA_FLAGS))
            continue;
        const char *name = next_word(&rest);
        found(search, name, next_word(&rest));
    }
}

__attribute__((format(printf, 2, 3))) static void in_file(struct search *search, const char *format,
                                                          ...)
{
    char path[PATH_MAX];
    struct buffer text = {.cap = MAX_FILE_BYTES};
    va_list args;
    va_start(args, format);
    vsnprintf(path, sizeof path, format, args);
    va_end(args);
    if (!search->value->size && io_read_file(path, &text) == 0)
        for (char *rest = text.data; rest;)
            read_line(search, strsep(&rest, "\n"));
    buffer_release(&text);
}

static void in_files(struct search *search, const char *list)
{
    for (; list && *list; list += *list != '\0') {
        int length = (int)strcspn(list, ",");
        in_file(search, "%.*s", length, list);
        list += length;
    }
}

static void in_variables(struct search *search, const char *prefix)
{
    char variable[NAME_MAX];
    for (const char *const *name = search->names; *name && !search->value->size; name++) {
        snprintf(variable, sizeof variable, "%s%s", prefix, *name);
        const char *value = agent_without_ours(env_get(search->env, variable));
        buffer_add_text(search->value, value ? value : "");
    }
}

static void in_home(struct search *search, const char *folder)
{
    if (env_get(search->env, "HOME"))
        in_file(search, "%s/%s/mca-params.conf", env_get(search->env, "HOME"), folder);
}

static void in_tune_files(struct search *search, const struct argv *command)
{
    for (struct command_app app = {0}; command_next_app(command, agent_syntax, &app);) {
        for (size_t i = app.first; i < app.program; i += agent_syntax(command->words + i)) {
            const char *equals = strchr(command->words[i], '=');
            if (command_is_option(command->words[i], "tune am"))
                in_files(search, equals ? equals + 1 : command->words[i + 1]);
        }
    }
}

/* The launcher is PREFIX/bin/NAME. */
static const char *find_prefix(const char *path, char prefix[PATH_MAX])
{
    if (!realpath(path, prefix))
        *prefix = '\0';
    for (int up = 0; up < 2 && strrchr(prefix, '/'); up++)
        *strrchr(prefix, '/') = '\0';
    return prefix;
}

/* Debian's and Red Hat's packages keep it outside their prefix. */
static void in_site_file(struct search *search, const char *prefix, const char *package,
                         const char *name)
{
    struct utsname system;
    in_file(search, "%s/etc/%s", prefix, name);
    if (strcmp(prefix, "/usr") == 0) {
        in_file(search, "/etc/%s/%s", package, name);
        in_file(search, "/etc/%s", name);
    } else if (strcmp(prefix, "/usr/lib64/openmpi") == 0 && uname(&system) == 0) {
        in_file(search, "/etc/openmpi-%s/%s", system.machine, name);
    }
}

static void in_orte_site_file(struct search *search, const struct hook *hook, const char *name)
{
    char found_prefix[PATH_MAX];
    const char *folder = env_get(search->env, "OPAL_SYSCONFDIR");
    const char *prefix = env_get(search->env, "OPAL_PREFIX");
    if (folder)
        in_file(search, "%s/%s", folder, name);
    else
        in_site_file(search, prefix ? prefix : find_prefix(hook->launcher_path, found_prefix),
                     "openmpi", name);
}

/* The list that takes the place of the usual files, or NULL. */
static const char *named_files(const struct argv *command, const struct env *env)
{
    static const char *const names[] = {"mca_base_param_files", "mca_param_files", NULL};
    size_t holder = agent_find_mca(command, names, 1);
    const char *list = env_get(env, "OMPI_MCA_mca_base_param_files");
    if (holder)
        return command->words[holder];
    return list ? list : env_get(env, "OMPI_MCA_mca_param_files");
}

int mca_find_for_orte(const char *const *names, const struct argv *command, const struct env *env,
                      const struct hook *hook, struct buffer *value, struct error *error)
{
    struct search search = {names, env, value};
    in_orte_site_file(&search, hook, "openmpi-mca-params-override.conf");
    if (value->size)
        return error_set(error,
                         "this Open MPI's openmpi-mca-params-override.conf fixes %s, so its ranks "
                         "can't be given the map; use rankenv launch",
                         names[0]);
    in_variables(&search, "OMPI_MCA_");
    in_tune_files(&search, command);
    const char *list = named_files(command, env);
    in_files(&search, list);
    if (!list) {
        in_home(&search, ".openmpi");
        in_orte_site_file(&search, hook, "openmpi-mca-params.conf");
    }
    return 0;
}

void mca_find_for_prrte(const char *const *names, const struct argv *command, const struct env *env,
                        const struct hook *hook, struct buffer *value)
{
    char found_prefix[PATH_MAX];
    struct search search = {names, env, value};
    const char *prefix = env_get(env, "PRTE_PREFIX");
    const char *proxy = env_get(env, "PRTE_MCA_schizo_proxy");
    in_variables(&search, "PRTE_MCA_");
    in_tune_files(&search, command);
    in_home(&search, ".prte");
    in_site_file(&search, prefix ? prefix : find_prefix(hook->launcher_path, found_prefix), "prte",
                 "prte-mca-params.conf");
    /* As Open MPI's mpirun, it goes on to read that one's settings. */
    if (!proxy || strcmp(proxy, "ompi") != 0)
        return;
    in_variables(&search, "OMPI_MCA_");
    in_home(&search, ".openmpi");
    if (env_get(env, "OMPIHOME"))
        in_file(&search, "%s/etc/openmpi-mca-params.conf", env_get(env, "OMPIHOME"));
}

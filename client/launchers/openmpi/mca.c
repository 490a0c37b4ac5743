#include "client/launchers/openmpi/mca.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "client/launchers/openmpi/agent.h"
#include "proto/util/io.h"
#include "proto/util/text.h"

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

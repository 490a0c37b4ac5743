#include "client/cli/launch/foreign_flags.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "client/launchers/hydra/hydra.h"
#include "client/launchers/openmpi/agent.h"
#include "client/launchers/slurm/srun.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_WORDS = 12
};

struct respelling {
    struct foreign_flags *earlier;
    const char *flag;
    const char *attached; /* its value after "=", or NULL */
    char **next;
    size_t program;
    char *ours[MAX_WORDS];
    size_t count;
    struct arena *arena;
    struct error *error;
};

/* Names are as for command_is_option: after one dash or two. */
static const struct synonym {
    const char *theirs;
    const char *ours; /* NULL for what is so anyway */
    bool has_value;
} synonyms[] = {
    {"np ntasks", "--ranks", true},
    {"host hosts hostlist nodelist w", "--hosts", true},
    {"hostfile machinefile machine", "--hostfile", true},
    {"ppn perhost npernode ntasks-per-node", "--ranks-per-host", true},
    {"cpus-per-task cpus-per-proc cpus-per-rank", "--cpus-per-rank", true},
    {"tag-output prepend-rank", "--label", false},
    {"oversubscribe overcommit", "--oversubscribe", false},
    {"report-bindings print-rank-map", "--verbose", false},
    {"pernode", "--ranks-per-host=1", false},
    {"bynode", "--placement=cyclic", false},
    {"allow-run-as-root genvall envall kill-on-bad-exit", NULL, false},
};

static const struct advice {
    const char *theirs;
    const char *ours;
} advice[] = {
    {"N nodes", "-H to name the hosts, or --ranks-per-host"},
    {"genvlist envlist", "-x NAME, once for each"},
    {"genvnone envnone", "--clean"},
    {"export", "NAME=VALUE, -x NAME or --clean"},
    {"output-filename output-directory outfile outfile-pattern", "--output 'FILE.%r'"},
    {"errfile errfile-pattern", "--error 'FILE.%r'"},
    {"timeout", "--time"},
    {"cpu-bind binding bind-to-core bind-to-socket", "--bind"},
    {"distribution m rank-by", "--placement"},
    {"launcher-exec bootstrap-exec launch-agent", "--ssh"},
    {"launcher bootstrap", "--start"},
    {"stdin input", "--no-stdin, or rank 0's input as it is"},
    {"mpi", "no flag, as PMIx and PMI-1 are always served"},
};

static void __attribute__((format(printf, 2, 3)))
say(struct respelling *how, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *word = how->ours[how->count++] = check_oom(arena_alloc(how->arena, (size_t)length + 1));
    va_start(args, format);
    vsnprintf(word, (size_t)length + 1, format, args);
    va_end(args);
}

static const char *take_value(struct respelling *how)
{
    const char *value = how->attached;
    how->attached = NULL;
    if (!value && *how->next)
        value = *how->next++;
    if (!value)
        error_set(how->error, "%s needs a value after it", how->flag);
    return value;
}

/* The unit as launch calls it, or NULL. */
static const char *unit_named(const char *name)
{
    static const char *const units[][2] = {{"none", "none"},     {"hwthread", "thread"},
                                           {"core", "core"},     {"numa", "numa"},
                                           {"socket", "socket"}, {"package", "socket"}};
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcasecmp(name, units[i][0]) == 0)
            return units[i][1];
    return NULL;
}

static int refuse_form(struct respelling *how, const char *value)
{
    return error_set(how->error,
                     "launch can't do %s %.80s; it has --placement, --ranks-per-host, --bind and "
                     "--spread",
                     how->flag, value);
}

static int bind_to(struct respelling *how, const char *value)
{
    char *rest = check_oom(arena_strdup(how->arena, value));
    const char *unit = unit_named(strsep(&rest, ":"));
    bool overloads = rest && strcasecmp(rest, "overload-allowed") == 0;
    if (!unit || (rest && !overloads && text_number(rest, UINT16_MAX) < 1))
        return refuse_form(how, value);
    say(how, "--bind=%s%s%s", unit, rest && !overloads ? ":" : "", rest && !overloads ? rest : "");
    if (strcmp(unit, "none") == 0)
        how->earlier->unbound_program = how->program + 1;
    if (overloads)
        say(how, "--oversubscribe");
    return 0;
}

static void bind_to_cores(struct respelling *how, const char *count)
{
    if (how->earlier->unbound_program != how->program + 1)
        say(how, "--bind=core:%s", count);
}

static int change_folder(struct respelling *how, const char *folder)
{
    struct foreign_flags *earlier = how->earlier;
    bool is_common = command_is_option(how->flag, "gwdir");
    if (how->program == 0 && is_common)
        earlier->common_folder = folder;
    if (is_common && earlier->folder_is_own)
        return 0;
    if (how->program == 0 && !is_common)
        earlier->folder_is_own = true;
    say(how, "--chdir=%s", folder);
    return 0;
}

static int map_by(struct respelling *how, const char *value)
{
    char *rest = check_oom(arena_strdup(how->arena, value));
    const char *by = strsep(&rest, ":");
    const char *unit = unit_named(by);
    if (strcasecmp(by, "ppr") == 0) {
        const char *count = strsep(&rest, ":");
        if (!rest || strcasecmp(strsep(&rest, ":"), "node") != 0)
            return refuse_form(how, value);
        say(how, "--ranks-per-host=%s", count);
    } else if (strcasecmp(by, "node") == 0) {
        say(how, "--placement=cyclic");
    } else if (unit && text_is_one_of(unit, (const char *[]){"numa", "socket", NULL})) {
        say(how, "--spread=%s", unit);
    } else if (*by && !unit && strcasecmp(by, "slot") != 0) {
        return refuse_form(how, value);
    }
    for (const char *modifier; how->count + 1 < MAX_WORDS && (modifier = strsep(&rest, ":,"));) {
        if (strncasecmp(modifier, "PE=", strlen("PE=")) == 0)
            bind_to_cores(how, modifier + strlen("PE="));
        else if (strcasecmp(modifier, "OVERSUBSCRIBE") == 0)
            say(how, "--oversubscribe");
        else if (strcasecmp(modifier, "NOOVERSUBSCRIBE") != 0)
            return refuse_form(how, value);
    }
    return 0;
}

/* -genv, -env and --mca. */
static int set_variable(struct respelling *how, const char *name)
{
    bool is_mca = command_is_option(how->flag, "mca gmca");
    bool is_own = command_is_option(how->flag, "env");
    if (how->program > 0 && !is_own)
        return error_set(how->error, "%s covers every program; put it before the first", how->flag);
    if (is_mca &&
        (text_after(name, "plm") || text_after(name, "orte_") || text_after(name, "rmaps_")))
        return error_set(how->error,
                         "%s %.80s is a setting of mpirun itself, which launch doesn't run",
                         how->flag, name);
    const char *value = !is_mca && strchr(name, '=') ? "" : take_value(how);
    if (!value)
        return -1;
    say(how, "--set=%s%s%s%s", is_mca ? "OMPI_MCA_" : "", name, strchr(name, '=') ? "" : "=",
        value);
    if (how->program > 0)
        return 0;

    struct table *own_variables = &how->earlier->own_variables;
    char *rule = how->ours[how->count - 1];
    char *key = check_oom(arena_copy(how->arena, name, strcspn(name, "=")));
    if (is_own) {
        /* A copy, because the option's own word is blanked for ps. */
        check_oom_status(table_put(own_variables, key, check_oom(arena_strdup(how->arena, rule))));
        how->count--;
    }
    const char *own_rule = is_mca ? NULL : table_get(own_variables, key);
    if (own_rule) {
        say(how, "--on=app=0");
        say(how, "%s", own_rule);
        say(how, "--on=all");
    }
    return 0;
}

static bool is_in(const char *flag, const struct command_options *options)
{
    return command_is_option(flag, options->flags) || command_is_option(flag, options->with_one) ||
           command_is_option(flag, options->with_two);
}

static int refuse_flag(struct respelling *how)
{
    const char *flag = how->flag;
    for (size_t i = 0; i < COUNT_OF(advice); i++)
        if (command_is_option(flag, advice[i].theirs))
            return error_set(how->error, "launch has no %s; use %s", flag, advice[i].ours);
    const char *via = "srun";
    if (!is_in(flag, &srun_options))
        via = is_in(flag, &agent_options) ? "openmpi" : "hydra";
    if (is_in(flag, &srun_options) || is_in(flag, &agent_options) || is_in(flag, &hydra_options))
        return error_set(how->error,
                         "launch has no %s, and nothing like it; to pass it on, use --via %s and "
                         "--launcher-arg",
                         flag, via);
    return 0;
}

/* Returns 1 if the flag is another launcher's. */
static int respell(struct respelling *how)
{
    static const struct {
        const char *theirs;
        int (*respell)(struct respelling *how, const char *value);
    } forms[] = {{"bind-to bindto", bind_to},
                 {"map-by mapby", map_by},
                 {"genv env mca gmca", set_variable},
                 {"wdir wd gwdir", change_folder}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (!command_is_option(how->flag, forms[i].theirs))
            continue;
        const char *value = take_value(how);
        return value && forms[i].respell(how, value) == 0 ? 1 : -1;
    }
    for (const struct synonym *each = synonyms; each < synonyms + COUNT_OF(synonyms); each++) {
        if (!command_is_option(how->flag, each->theirs))
            continue;
        const char *value = each->has_value ? take_value(how) : "";
        if (each->ours && value)
            say(how, "%s%s%s", each->ours, each->has_value ? "=" : "", value);
        return value ? 1 : -1;
    }
    return refuse_flag(how);
}

char **foreign_flags_respell(struct foreign_flags *earlier, char **words, size_t program,
                             struct arena *arena, struct error *error)
{
    size_t length = strcspn(words[0], "=");
    struct respelling how = {.earlier = earlier,
                             .flag = check_oom(arena_copy(arena, words[0], length)),
                             .attached = words[0][length] ? words[0] + length + 1 : NULL,
                             .next = words + 1,
                             .program = program,
                             .arena = arena,
                             .error = error};
    int found = respell(&how);
    if (found <= 0)
        return found < 0 ? NULL : words;
    size_t left = 0;
    while (how.next[left])
        left++;
    char **respelled = check_oom(arena_alloc(arena, (how.count + left + 1) * sizeof *respelled));
    memcpy(mempcpy(respelled, how.ours, how.count * sizeof *respelled), how.next,
           (left + 1) * sizeof *respelled);
    return respelled;
}

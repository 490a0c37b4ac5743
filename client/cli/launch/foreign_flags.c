/* A flag is looked up in three tables: those whose value needs translating too, plain synonyms, and
 * those that we refuse with advice. Any other flag that a launcher knows is refused as well. */
#include "client/cli/launch/foreign_flags.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/launchers/hydra/hydra.h"
#include "client/launchers/openmpi/agent.h"
#include "client/launchers/slurm/srun.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_WORDS = 12 /* that one flag can become */
};

/* The work on one flag. */
struct translation {
    struct foreign_flags *earlier;
    const char *flag;
    const char *attached; /* its value after "=", or NULL */
    char **next;          /* the first word that has not been used */
    size_t program;
    char *ours[MAX_WORDS];
    size_t count;
    struct arena *arena;
    struct error *error;
};

/* Names are as for command_is_option: after one dash or two. */
static const struct synonym {
    const char *theirs;
    const char *ours; /* NULL if launch does that anyway */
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
    {"enable-recovery disable-auto-cleanup", "--keep-going", false},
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
    {"with-ft", "--keep-going"},
    {"usize", "-H HOST:SLOTS, since the universe is all the slots"},
    {"cpu-bind binding bind-to-core bind-to-socket", "--bind"},
    {"distribution m rank-by", "--placement"},
    {"launcher-exec bootstrap-exec launch-agent", "--ssh"},
    {"launcher bootstrap", "--start"},
    {"stdin input", "--no-stdin, or rank 0's input as it is"},
    {"mpi", "no flag, as PMIx, PMI-1 and PMI-2 are always served"},
};

/* Each word is a copy of its own, since the option reader blanks the values in it for ps. */
static void __attribute__((format(printf, 2, 3)))
add_word(struct translation *work, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *word = check_oom(arena_alloc(work->arena, (size_t)length + 1));
    work->ours[work->count++] = word;
    va_start(args, format);
    vsnprintf(word, (size_t)length + 1, format, args);
    va_end(args);
}

/* Returns the value after "=", or else the next word, or NULL with the error set. */
static const char *next_value(struct translation *work)
{
    const char *value = work->attached;
    work->attached = NULL;
    if (!value && *work->next)
        value = *work->next++;
    if (!value)
        error_set(work->error, "%s needs a value after it", work->flag);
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

static int refuse_form(struct translation *work, const char *value)
{
    return error_set(work->error,
                     "launch can't do %s %.80s; it has --placement, --ranks-per-host, --bind and "
                     "--spread",
                     work->flag, value);
}

/* --bind-to UNIT, UNIT:COUNT or UNIT:overload-allowed. */
static int translate_bind_to(struct translation *work, const char *value)
{
    char *modifier = check_oom(arena_strdup(work->arena, value));
    const char *unit = unit_named(strsep(&modifier, ":"));
    if (!unit)
        return refuse_form(work, value);
    if (!modifier) {
        add_word(work, "--bind=%s", unit);
    } else if (strcasecmp(modifier, "overload-allowed") == 0) {
        add_word(work, "--bind=%s", unit);
        add_word(work, "--oversubscribe");
    } else if (text_number(modifier, UINT16_MAX) >= 1) {
        add_word(work, "--bind=%s:%s", unit, modifier);
    } else {
        return refuse_form(work, value);
    }
    if (strcmp(unit, "none") == 0)
        work->earlier->unbound_program = work->program + 1;
    return 0;
}

static void bind_to_cores(struct translation *work, const char *count)
{
    if (work->earlier->unbound_program != work->program + 1)
        add_word(work, "--bind=core:%s", count);
}

static int translate_folder(struct translation *work, const char *folder)
{
    struct foreign_flags *earlier = work->earlier;
    bool is_common = command_is_option(work->flag, "gwdir");
    if (work->program == 0 && is_common)
        earlier->common_folder = folder;
    if (is_common && earlier->folder_is_own)
        return 0;
    if (work->program == 0 && !is_common)
        earlier->folder_is_own = true;
    add_word(work, "--chdir=%s", folder);
    return 0;
}

/* --map-by UNIT or ppr:COUNT:node, with any modifiers after it. */
static int translate_map_by(struct translation *work, const char *value)
{
    char *rest = check_oom(arena_strdup(work->arena, value));
    const char *by = strsep(&rest, ":");
    const char *unit = unit_named(by);
    if (strcasecmp(by, "ppr") == 0) {
        const char *count = strsep(&rest, ":");
        if (!rest || strcasecmp(strsep(&rest, ":"), "node") != 0)
            return refuse_form(work, value);
        add_word(work, "--ranks-per-host=%s", count);
    } else if (strcasecmp(by, "node") == 0) {
        add_word(work, "--placement=cyclic");
    } else if (unit && text_is_one_of(unit, (const char *[]){"numa", "socket", NULL})) {
        add_word(work, "--spread=%s", unit);
    } else if (*by && !unit && strcasecmp(by, "slot") != 0) {
        return refuse_form(work, value);
    }
    while (rest && work->count + 1 < MAX_WORDS) {
        const char *modifier = strsep(&rest, ":,");
        if (strncasecmp(modifier, "PE=", strlen("PE=")) == 0)
            bind_to_cores(work, modifier + strlen("PE="));
        else if (strcasecmp(modifier, "OVERSUBSCRIBE") == 0)
            add_word(work, "--oversubscribe");
        else if (strcasecmp(modifier, "NOOVERSUBSCRIBE") != 0)
            return refuse_form(work, value);
    }
    return 0;
}

static bool is_mpirun_setting(const char *mca_name)
{
    return text_after(mca_name, "plm") || text_after(mca_name, "orte_") ||
           text_after(mca_name, "rmaps_");
}

/* Our rules before the first program cover every program, so its -env needs a scope. `rule` is the
 * --set of a -genv or -env for this name. Since -env wins, it is repeated after a later -genv. */
static void add_first_program_rule(struct translation *work, const char *name, const char *rule,
                                   bool is_own)
{
    struct table *own_variables = &work->earlier->own_variables;
    char *key = check_oom(arena_copy(work->arena, name, strcspn(name, "=")));
    if (is_own)
        check_oom_status(table_put(own_variables, key, check_oom(arena_strdup(work->arena, rule))));
    else
        add_word(work, "%s", rule);

    const char *own_rule = table_get(own_variables, key);
    if (!own_rule)
        return;
    add_word(work, "--on=app=0");
    add_word(work, "%s", own_rule);
    add_word(work, "--on=all");
}

/* -genv, -env and --mca, each with NAME VALUE. The first two also take NAME=VALUE. */
static int translate_variable(struct translation *work, const char *name)
{
    bool is_mca = command_is_option(work->flag, "mca gmca");
    bool is_own = command_is_option(work->flag, "env");
    bool has_equals = strchr(name, '=') != NULL;
    if (work->program > 0 && !is_own)
        return error_set(work->error, "%s covers every program; put it before the first",
                         work->flag);
    if (is_mca && is_mpirun_setting(name))
        return error_set(work->error,
                         "%s %.80s is a setting of mpirun itself, which launch doesn't run",
                         work->flag, name);
    const char *value = "";
    if (is_mca || !has_equals)
        value = next_value(work);
    if (!value)
        return -1;

    char *rule =
        xasprintf("--set=%s%s%s%s", is_mca ? "OMPI_MCA_" : "", name, has_equals ? "" : "=", value);
    if (is_mca || work->program > 0)
        add_word(work, "%s", rule);
    else
        add_first_program_rule(work, name, rule, is_own);
    free(rule);
    return 0;
}

static bool is_option_of(const char *flag, const struct command_options *options)
{
    return command_is_option(flag, options->flags) || command_is_option(flag, options->with_one) ||
           command_is_option(flag, options->with_two);
}

/* Returns the --via of the first launcher that has the flag, or NULL. */
static const char *find_launcher_with(const char *flag)
{
    if (is_option_of(flag, &srun_options))
        return "srun";
    if (is_option_of(flag, &agent_options))
        return "openmpi";
    if (is_option_of(flag, &hydra_options))
        return "hydra";
    return NULL;
}

/* Returns -1, or 0 for a flag that no launcher has. */
static int refuse_flag(struct translation *work)
{
    const char *flag = work->flag;
    for (size_t i = 0; i < COUNT_OF(advice); i++) {
        if (!command_is_option(flag, advice[i].theirs))
            continue;
        error_set(work->error, "launch has no %s", flag);
        return error_set_hint(work->error, "use %s", advice[i].ours);
    }
    const char *via = find_launcher_with(flag);
    if (!via)
        return 0;
    error_set(work->error, "launch has no %s, and nothing like it", flag);
    return error_set_hint(work->error, "to pass it on, use --via %s and --launcher-arg", via);
}

static int translate_synonym(struct translation *work, const struct synonym *synonym)
{
    if (!synonym->has_value) {
        if (synonym->ours)
            add_word(work, "%s", synonym->ours);
        return 0;
    }
    const char *value = next_value(work);
    if (!value)
        return -1;
    add_word(work, "%s=%s", synonym->ours, value);
    return 0;
}

/* Returns 1 if the flag was translated, 0 if it is no other launcher's, or -1. */
static int translate_flag(struct translation *work)
{
    static const struct {
        const char *theirs;
        int (*translate)(struct translation *work, const char *value);
    } forms[] = {
        {"bind-to bindto", translate_bind_to},
        {"map-by mapby", translate_map_by},
        {"genv env mca gmca", translate_variable},
        {"wdir wd gwdir", translate_folder},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (!command_is_option(work->flag, forms[i].theirs))
            continue;
        const char *value = next_value(work);
        if (!value)
            return -1;
        return forms[i].translate(work, value) < 0 ? -1 : 1;
    }
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (command_is_option(work->flag, synonyms[i].theirs))
            return translate_synonym(work, &synonyms[i]) < 0 ? -1 : 1;
    return refuse_flag(work);
}

char **foreign_flags_translate(struct foreign_flags *earlier, char **words, size_t program,
                               struct arena *arena, struct error *error)
{
    size_t length = strcspn(words[0], "=");
    struct translation work = {.earlier = earlier,
                               .flag = check_oom(arena_copy(arena, words[0], length)),
                               .attached = words[0][length] ? words[0] + length + 1 : NULL,
                               .next = words + 1,
                               .program = program,
                               .arena = arena,
                               .error = error};
    int found = translate_flag(&work);
    if (found < 0)
        return NULL;
    if (found == 0)
        return words;

    size_t left = 0;
    while (work.next[left])
        left++;
    char **translated = check_oom(arena_alloc(arena, (work.count + left + 1) * sizeof *translated));
    memcpy(translated, work.ours, work.count * sizeof *translated);
    memcpy(translated + work.count, work.next, (left + 1) * sizeof *translated);
    return translated;
}

void foreign_flags_release(struct foreign_flags *earlier)
{
    table_release(&earlier->own_variables);
}

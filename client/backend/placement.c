/* Other launchers take one set of output files and one binding for the whole launch, so a plan's
 * apps must agree on them, and the first app stands for all. */
#include "client/backend/placement.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "client/backend/adapt/adapt.h"
#include "proto/step/output_pattern.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_PLAIN_WORDS = 100 /* srun cuts a line of --multi-prog at 128 words */
};

/* The results of output_pattern_check. */
enum pattern_kind {
    PATTERN_SHARED = 0,
    PATTERN_PER_RANK = 1,
};

/* No launcher makes folders, and they disagree on what a backslash or %% means. */
static bool suits_any_launcher(const char *pattern)
{
    if (!pattern)
        return true;
    if (strchr(pattern, '\\') || strstr(pattern, "%%"))
        return false;
    struct stat status;
    char *folder = check_oom(strndup(pattern, (size_t)(text_basename(pattern) - pattern)));
    bool exists = !strchr(folder, '%') && stat(folder, &status) == 0;
    free(folder);
    return exists;
}

/* Returns the pattern if it is of that kind, or else NULL. */
static const char *select_pattern(const char *pattern, enum pattern_kind kind)
{
    struct error unused;
    if (pattern && output_pattern_check(pattern, &unused) == (int)kind)
        return pattern;
    return NULL;
}

static void assign_output_files(struct placement *placement, bool launcher_writes_files)
{
    const char *output = placement->plan->apps[0].output;
    const char *error = placement->plan->apps[0].error;
    if (launcher_writes_files && suits_any_launcher(output) && suits_any_launcher(error)) {
        placement->by_launcher = (struct output_files){output, error};
        return;
    }
    placement->on_head.output = select_pattern(output, PATTERN_SHARED);
    placement->on_head.error = select_pattern(error, PATTERN_SHARED);
    placement->in_rank.output = select_pattern(output, PATTERN_PER_RANK);
    placement->in_rank.error = select_pattern(error, PATTERN_PER_RANK);
}

static bool is_same_pattern(const char *one, const char *other)
{
    if (!one || !other)
        return one == other;
    return strcmp(one, other) == 0;
}

static bool apps_agree(const struct plan_app *one, const struct plan_app *other)
{
    return is_same_pattern(one->output, other->output) &&
           is_same_pattern(one->error, other->error) && one->binding == other->binding &&
           one->binding_width == other->binding_width && one->spread == other->spread;
}

static int refuse_native_options(const struct plan *plan, struct error *error)
{
    for (size_t i = 1; i < plan->app_count; i++)
        if (!apps_agree(&plan->apps[i], &plan->apps[0]))
            return error_set(error, "%s has output files or a binding of its own; use --via native",
                             plan->apps[i].argv[0]);
    if (plan->pty || plan->unbuffered || plan->apps[0].spread)
        return error_set(error, "--pty, --unbuffered and --spread are for --via native; pass the "
                                "launcher's own with --launcher-arg");
    if (plan->keep_going || plan->waits_for_debugger)
        return error_set(error, "--keep-going and --wait-for-debugger are for --via native");
    return 0;
}

/* Whether a spare host would stay at the end of `list`, where it gets no rank. Launchers move this
 * machine to the front, and sort the hosts of a Slurm job. */
static bool would_stay_last(const struct plan *plan, const struct hosts *list, const char *name)
{
    if (hosts_is_this_machine(name))
        return false;
    if (!getenv("SLURM_JOB_ID") || plan->source == PLAN_ALLOCATION)
        return true;
    return strverscmp(list->items[list->count - 1].name, name) < 0;
}

/* `used` is the host's entry in the plan's hosts, or NULL if it gets no rank. */
static int add_spare_slots(struct placement *placement, const struct host *offered,
                           const struct host *used, struct error *error)
{
    const struct plan *plan = placement->plan;
    uint32_t count = plan->source == PLAN_THIS_MACHINE ? (uint32_t)get_nprocs() : offered->slots;
    if (!used) {
        if (!would_stay_last(plan, &placement->slots, offered->name))
            return 0;
        return hosts_add(&placement->slots, offered->name, count ? count : 1, error);
    }
    /* When slots are filled in blocks, spare ones on an earlier host would take a later one's
     * ranks. */
    size_t index = (size_t)(used - plan->hosts.items);
    bool is_last = index + 1 == plan->hosts.count;
    if (count > used->slots && (plan->cyclic || is_last))
        placement->slots.items[index].slots = count;
    return 0;
}

static int list_slots(struct placement *placement, struct error *error)
{
    const struct plan *plan = placement->plan;
    struct table used = {0};
    int result = -1;
    for (size_t i = 0; i < plan->hosts.count; i++) {
        struct host *host = &plan->hosts.items[i];
        if (hosts_add(&placement->slots, host->name, host->slots, error) < 0)
            goto out;
        check_oom_status(table_put(&used, host->name, host));
    }
    for (size_t i = 0; i < plan->slots.count; i++) {
        const struct host *offered = &plan->slots.items[i];
        if (add_spare_slots(placement, offered, table_get(&used, offered->name), error) < 0)
            goto out;
    }
    result = 0;
out:
    table_release(&used);
    return result;
}

int placement_init(struct placement *placement, const struct plan *plan, bool launcher_writes_files,
                   struct error *error)
{
    *placement = (struct placement){.plan = plan, .layout = plan_layout(plan)};
    if (refuse_native_options(plan, error) < 0)
        return -1;
    if (list_slots(placement, error) < 0)
        return -1;
    assign_output_files(placement, launcher_writes_files);
    return install_path(ADAPT_PROGRAM, placement->adapter, error);
}

void placement_release(struct placement *placement)
{
    layout_release(&placement->layout);
    hosts_release(&placement->slots);
}

const char *placement_host_of(const struct placement *placement, uint32_t rank)
{
    return placement->plan->hosts.items[placement->layout.node_of[rank]].name;
}

bool placement_is_round_robin(const struct placement *placement)
{
    for (uint32_t rank = 0; rank < placement->layout.size; rank++)
        if (placement->layout.node_of[rank] != rank % placement->layout.nodes)
            return false;
    return true;
}

bool placement_is_sorted_for_slurm(const struct placement *placement)
{
    const struct hosts *hosts = &placement->plan->hosts;
    if (placement->plan->run_count)
        return false;
    if (placement->plan->source == PLAN_ALLOCATION)
        return true;
    for (size_t i = 1; i < hosts->count; i++)
        if (strverscmp(hosts->items[i - 1].name, hosts->items[i].name) > 0)
            return false;
    return true;
}

void placement_add_pattern(struct argv *argv, const char *flag, const char *pattern,
                           char rank_letter, char host_letter)
{
    if (!pattern)
        return;
    /* A launcher is given no pattern with %%, so each percent sign starts %r or %h. */
    char *translated = xstrdup(pattern);
    for (char *at = strchr(translated, '%'); at; at = strchr(at + 2, '%'))
        at[1] = at[1] == 'r' ? rank_letter : host_letter;
    argv_add(argv, flag);
    argv_add(argv, translated);
    free(translated);
}

/* Adds nothing if the adapter would have nothing to do. `folder` may be NULL. A program whose name
 * starts with a dash needs the adapter too, or the launcher would take it for an option. */
static void add_adapter(const struct placement *placement, struct output_files files,
                        const char *folder, const char *program, struct argv *argv)
{
    if (!files.output && !files.error && !folder && *program != '-')
        return;
    argv_add(argv, placement->adapter);
    if (folder)
        argv_addf(argv, ADAPT_CHDIR "%s", folder);
    if (files.output)
        argv_addf(argv, ADAPT_OUTPUT "%s", files.output);
    if (files.error)
        argv_addf(argv, ADAPT_ERROR "%s", files.error);
    argv_add(argv, "--");
}

void placement_add_head_adapter(const struct placement *placement, struct argv *argv)
{
    add_adapter(placement, placement->on_head, NULL, "", argv);
}

void placement_add_program(const struct placement *placement, const struct plan_app *app,
                           struct argv *argv)
{
    add_adapter(placement, placement->in_rank, NULL, app->argv[0], argv);
    argv_add_all(argv, app->argv);
}

static bool is_plain_word(const char *word)
{
    return *word && !word[strspn(word, TEXT_ALPHANUMERIC "-_./+=,@")];
}

static bool is_plain_command(const struct argv *argv)
{
    for (size_t i = 0; i < argv->count; i++)
        if (!is_plain_word(argv->words[i]))
            return false;
    return argv->count <= MAX_PLAIN_WORDS;
}

int placement_check_plain_path(const char *path, struct error *error)
{
    if (is_plain_word(path))
        return 0;
    return error_set(
        error, "the launcher's file can't name %s; install rankenv in a folder with a plainer name",
        path);
}

int placement_write_program(const struct placement *placement, const struct plan_app *app,
                            struct buffer *line, struct error *error)
{
    struct argv argv = {0};
    bool has_own_folder = strcmp(app->folder, placement->plan->apps[0].folder) != 0;
    add_adapter(placement, placement->in_rank, has_own_folder ? app->folder : NULL, app->argv[0],
                &argv);
    argv_add_all(&argv, app->argv);
    check_oom_status(argv.failed ? -1 : 0);

    int result = 0;
    if (is_plain_command(&argv)) {
        for (size_t i = 0; i < argv.count; i++)
            buffer_format(line, " %s", argv.words[i]);
    } else {
        buffer_format(line, " %s " ADAPT_ESCAPED, placement->adapter);
        for (size_t i = 0; i < argv.count; i++) {
            buffer_add_char(line, ADAPT_WORD_START);
            text_escape(line, argv.words[i]);
        }
        result = placement_check_plain_path(placement->adapter, error);
    }
    argv_release(&argv);
    return result;
}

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
    MAX_PLAIN_WORDS = 100 /* srun cuts a line of --multi-prog at 128 */
};

/* No launcher makes folders, and they disagree on what a backslash or %% means. */
static bool suits_any_launcher(const char *pattern)
{
    if (!pattern)
        return true;
    struct stat status;
    char *folder = check_oom(strndup(pattern, (size_t)(text_basename(pattern) - pattern)));
    bool exists = !strchr(folder, '%') && stat(folder, &status) == 0;
    free(folder);
    return exists && !strchr(pattern, '\\') && !strstr(pattern, "%%");
}

static struct output_files select_files(const struct plan *plan, int per_rank)
{
    struct error unused;
    bool output =
        plan->apps[0].output && output_pattern_check(plan->apps[0].output, &unused) == per_rank;
    bool error =
        plan->apps[0].error && output_pattern_check(plan->apps[0].error, &unused) == per_rank;
    return (struct output_files){output ? plan->apps[0].output : NULL,
                                 error ? plan->apps[0].error : NULL};
}

static bool is_same_text(const char *one, const char *other)
{
    return one && other ? strcmp(one, other) == 0 : one == other;
}

static int check_programs(const struct plan *plan, struct error *error)
{
    const struct plan_app *first = plan->apps;
    for (const struct plan_app *app = first; app < first + plan->app_count; app++)
        if (!is_same_text(app->output, first->output) || !is_same_text(app->error, first->error) ||
            app->binding != first->binding || app->binding_width != first->binding_width ||
            app->spread != first->spread)
            return error_set(error, "%s has output files or a binding of its own; use --via native",
                             app->argv[0]);
    if (plan->pty || plan->unbuffered || first->spread)
        return error_set(error, "--pty, --unbuffered and --spread are for --via native; pass the "
                                "launcher's own with --launcher-arg");
    return 0;
}

/* Launchers move this machine to the front, and sort an allocation's hosts. */
static bool may_follow(const struct plan *plan, const struct hosts *list, const char *name)
{
    return !hosts_is_this_machine(name) &&
           (!getenv("SLURM_JOB_ID") || plan->source == PLAN_ALLOCATION ||
            strverscmp(list->items[list->count - 1].name, name) < 0);
}

static int list_slots(struct placement *placement, struct error *error)
{
    const struct plan *plan = placement->plan;
    struct hosts *slots = &placement->slots;
    struct table used = {0};
    int result = 0;
    for (struct host *host = plan->hosts.items;
         result == 0 && host < plan->hosts.items + plan->hosts.count; host++) {
        result = hosts_add(slots, host->name, host->slots, error);
        check_oom_status(table_put(&used, host->name, host));
    }
    for (size_t i = 0; result == 0 && i < plan->slots.count; i++) {
        const struct host *offered = &plan->slots.items[i];
        const struct host *host = table_get(&used, offered->name);
        size_t place = host ? (size_t)(host - plan->hosts.items) : 0;
        uint32_t count =
            plan->source == PLAN_THIS_MACHINE ? (uint32_t)get_nprocs() : offered->slots;
        if (!host && may_follow(plan, slots, offered->name))
            result = hosts_add(slots, offered->name, count ? count : 1, error);
        else if (host && count > host->slots && (plan->cyclic || place + 1 == plan->hosts.count))
            slots->items[place].slots = count;
    }
    table_release(&used);
    return result;
}

int placement_init(struct placement *placement, const struct plan *plan, bool launcher_writes_files,
                   struct error *error)
{
    *placement = (struct placement){.plan = plan, .layout = plan_layout(plan)};
    if (check_programs(plan, error) < 0 || list_slots(placement, error) < 0)
        return -1;
    if (launcher_writes_files && suits_any_launcher(plan->apps[0].output) &&
        suits_any_launcher(plan->apps[0].error)) {
        placement->by_launcher = (struct output_files){plan->apps[0].output, plan->apps[0].error};
    } else {
        placement->on_head = select_files(plan, 0);
        placement->in_rank = select_files(plan, 1);
    }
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

void placement_add_pattern(struct invocation *call, const char *flag, const char *pattern,
                           char rank, char host)
{
    if (!pattern)
        return;
    char *theirs = xstrdup(pattern);
    for (char *at = theirs; (at = strchr(at, '%')); at += 2)
        at[1] = at[1] == 'r' ? rank : host;
    invocation_add(call, "%s", flag);
    invocation_add(call, "%s", theirs);
    free(theirs);
}

/* Adds nothing where there is nothing for the adapter to do. */
static void add_adapter(const struct placement *placement, struct output_files files,
                        const char *folder, const char *program, struct invocation *call)
{
    bool like_option = *program == '-';
    if (!files.output && !files.error && !folder && !like_option)
        return;
    invocation_add(call, "%s", placement->adapter);
    if (folder)
        invocation_add(call, ADAPT_CHDIR "%s", folder);
    if (files.output)
        invocation_add(call, ADAPT_OUTPUT "%s", files.output);
    if (files.error)
        invocation_add(call, ADAPT_ERROR "%s", files.error);
    invocation_add(call, "--");
}

void placement_add_head(const struct placement *placement, struct invocation *call)
{
    add_adapter(placement, placement->on_head, NULL, "", call);
}

void placement_add_program(const struct placement *placement, const struct plan_app *app,
                           struct invocation *call)
{
    add_adapter(placement, placement->in_rank, NULL, app->argv[0], call);
    invocation_add_all(call, app->argv);
}

static bool is_plain(const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./+=,@";
    return *word && !word[strspn(word, plain)];
}

int placement_check_plain(const char *path, struct error *error)
{
    if (is_plain(path))
        return 0;
    return error_set(
        error, "the launcher's file can't name %s; install rankenv in a folder with a plainer name",
        path);
}

int placement_write_program(const struct placement *placement, const struct plan_app *app,
                            struct buffer *line, struct error *error)
{
    struct invocation words = {0};
    bool moves = strcmp(app->folder, placement->plan->apps[0].folder) != 0;
    add_adapter(placement, placement->in_rank, moves ? app->folder : NULL, app->argv[0], &words);
    invocation_add_all(&words, app->argv);
    char **argv = invocation_argv(&words);

    size_t count = 0;
    while (argv[count] && is_plain(argv[count]))
        count++;
    bool plain = !argv[count] && count <= MAX_PLAIN_WORDS;
    if (!plain)
        buffer_format(line, " %s " ADAPT_ESCAPED, placement->adapter);
    for (; *argv; argv++) {
        buffer_add_char(line, plain ? ' ' : ADAPT_WORD_START);
        (plain ? buffer_add_text : text_escape)(line, *argv);
    }
    invocation_release(&words);
    return plain ? 0 : placement_check_plain(placement->adapter, error);
}

#include "client/cli/via/order.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/via/adapt/adapt.h"
#include "proto/base/install.h"
#include "proto/base/program.h"
#include "proto/base/text.h"
#include "proto/launch/pattern.h"

enum {
    MOST_PLAIN_WORDS = 100 /* srun cuts a line of --multi-prog at 128 */
};

/* No launcher makes folders, and they disagree on what a backslash or %% means. */
static bool suits_any_launcher(const char *pattern)
{
    if (!pattern)
        return true;
    struct stat status;
    char *folder = must(strndup(pattern, (size_t)(text_basename(pattern) - pattern)));
    bool exists = !strchr(folder, '%') && stat(folder, &status) == 0;
    free(folder);
    return exists && !strchr(pattern, '\\') && !strstr(pattern, "%%");
}

static struct order_files select_files(const struct plan *plan, int per_rank)
{
    struct error unused;
    bool output = plan->output && pattern_check(plan->output, &unused) == per_rank;
    bool error = plan->error && pattern_check(plan->error, &unused) == per_rank;
    return (struct order_files){output ? plan->output : NULL, error ? plan->error : NULL};
}

int order_init(struct order *order, const struct plan *plan, bool launcher_writes_files,
               struct error *error)
{
    *order = (struct order){.plan = plan, .layout = plan_layout(plan)};
    if (launcher_writes_files && suits_any_launcher(plan->output) &&
        suits_any_launcher(plan->error)) {
        order->by_launcher = (struct order_files){plan->output, plan->error};
    } else {
        order->on_head = select_files(plan, 0);
        order->in_rank = select_files(plan, 1);
    }
    return install_path(ADAPT_PROGRAM, order->adapter, error);
}

void order_release(struct order *order)
{
    layout_release(&order->layout);
}

const char *order_host_of(const struct order *order, uint32_t rank)
{
    return order->plan->hosts.items[order->layout.node_of[rank]].name;
}

bool order_is_round_robin(const struct order *order)
{
    for (uint32_t rank = 0; rank < order->layout.size; rank++)
        if (order->layout.node_of[rank] != rank % order->layout.nodes)
            return false;
    return true;
}

bool order_is_sorted_for_slurm(const struct order *order)
{
    const struct hosts *hosts = &order->plan->hosts;
    if (order->plan->source == PLAN_ALLOCATION)
        return true;
    for (size_t i = 1; i < hosts->count; i++)
        if (strverscmp(hosts->items[i - 1].name, hosts->items[i].name) > 0)
            return false;
    return true;
}

void order_add_pattern(struct invocation *call, const char *flag, const char *pattern, char rank,
                       char host)
{
    if (!pattern)
        return;
    char *theirs = must_strdup(pattern);
    for (char *at = theirs; (at = strchr(at, '%')); at += 2)
        at[1] = at[1] == 'r' ? rank : host;
    invocation_add(call, "%s", flag);
    invocation_add(call, "%s", theirs);
    free(theirs);
}

/* Adds nothing where there is nothing for the adapter to do. */
static void add_adapter(const struct order *order, struct order_files files, const char *folder,
                        const char *program, struct invocation *call)
{
    bool like_option = *program == '-';
    if (!files.output && !files.error && !folder && !like_option)
        return;
    invocation_add(call, "%s", order->adapter);
    if (folder)
        invocation_add(call, ADAPT_CHDIR "%s", folder);
    if (files.output)
        invocation_add(call, ADAPT_OUTPUT "%s", files.output);
    if (files.error)
        invocation_add(call, ADAPT_ERROR "%s", files.error);
    invocation_add(call, "--");
}

void order_add_head(const struct order *order, struct invocation *call)
{
    add_adapter(order, order->on_head, NULL, "", call);
}

void order_add_program(const struct order *order, const struct plan_app *app,
                       struct invocation *call)
{
    add_adapter(order, order->in_rank, NULL, app->argv[0], call);
    invocation_add_all(call, app->argv);
}

static bool is_plain(const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./+=,@";
    return *word && !word[strspn(word, plain)];
}

int order_check_plain(const char *path, struct error *error)
{
    if (is_plain(path))
        return 0;
    return error_set(
        error, "the launcher's file can't name %s; install rankenv in a folder with a plainer name",
        path);
}

int order_write_program(const struct order *order, const struct plan_app *app, struct buffer *line,
                        struct error *error)
{
    struct invocation words = {0};
    bool moves = strcmp(app->folder, order->plan->apps[0].folder) != 0;
    add_adapter(order, order->in_rank, moves ? app->folder : NULL, app->argv[0], &words);
    invocation_add_all(&words, app->argv);
    char **argv = invocation_argv(&words);

    size_t count = 0;
    while (argv[count] && is_plain(argv[count]))
        count++;
    bool plain = !argv[count] && count <= MOST_PLAIN_WORDS;
    if (!plain)
        buffer_format(line, " %s " ADAPT_ARMOURED, order->adapter);
    for (; *argv; argv++) {
        buffer_add_char(line, plain ? ' ' : ADAPT_WORD_START);
        (plain ? buffer_add_text : text_armour)(line, *argv);
    }
    invocation_release(&words);
    return plain ? 0 : order_check_plain(order->adapter, error);
}

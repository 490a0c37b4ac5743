/* Each line of the table starts with "#", as all of a dry run does but its commands. */
#include "client/cli/launch/resource_report.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"

enum column {
    COLUMN_RANK,
    COLUMN_HOST,
    COLUMN_CPUS,
    COLUMN_NUMA,
    COLUMN_GPUS,
    COLUMN_NIC,
    COLUMN_HCA,
    COLUMN_COUNT
};

struct row {
    const char *cells[COLUMN_COUNT];
};

void resource_report_add(struct resource_report *report, const struct plan *plan,
                         const Step__Placed *placed)
{
    if (!report->by_rank)
        report->by_rank = xcalloc(plan->size, sizeof(Step__Resources *));
    for (size_t i = 0; i < placed->n_ranks; i++) {
        const Step__Resources *each = placed->ranks[i];
        if (each->rank < plan->size && !report->by_rank[each->rank])
            report->by_rank[each->rank] = check_oom(frame_copy(&each->base, &report->arena));
    }
}

/* A list of GPUs may be any text that the user has set. */
static const char *make_cell(const char *value, struct arena *arena)
{
    struct buffer text = {0};
    text_shell_quote(&text, *value ? value : "none");
    const char *cell = check_oom(arena_strdup(arena, xbuffer_text(&text)));
    buffer_release(&text);
    return cell;
}

static struct row make_row(const Step__Resources *resources, const char *host, struct arena *arena)
{
    char rank[16];
    snprintf(rank, sizeof rank, "%u", resources->rank);
    return (struct row){{[COLUMN_RANK] = make_cell(rank, arena),
                         [COLUMN_HOST] = host,
                         [COLUMN_CPUS] = make_cell(resources->cpus, arena),
                         [COLUMN_NUMA] = make_cell(resources->numa, arena),
                         [COLUMN_GPUS] = make_cell(resources->gpus, arena),
                         [COLUMN_NIC] = make_cell(resources->nic, arena),
                         [COLUMN_HCA] = make_cell(resources->hca, arena)}};
}

static void print_table(const struct row *rows, size_t count, FILE *out)
{
    int widths[COLUMN_COUNT] = {0};
    for (size_t i = 0; i < count; i++)
        for (size_t column = 0; column + 1 < COLUMN_COUNT; column++)
            widths[column] = MAX(widths[column], (int)strlen(rows[i].cells[column]) + 1);
    for (size_t i = 0; i < count; i++) {
        fputc('#', out);
        for (size_t column = 0; column < COLUMN_COUNT; column++)
            fprintf(out, " %-*s", widths[column], rows[i].cells[column]);
        fputc('\n', out);
    }
}

void resource_report_print(const struct resource_report *report, const struct plan *plan, FILE *out)
{
    struct arena arena = {0};
    struct layout layout = plan_layout(plan);
    struct row *rows = xcalloc((size_t)plan->size + 1, sizeof *rows);
    size_t count = 0;
    rows[count++] = (struct row){{"RANK", "HOST", "CPUS", "NUMA", "GPUS", "NIC", "HCA"}};
    for (uint32_t rank = 0; report->by_rank && rank < plan->size; rank++)
        if (report->by_rank[rank])
            rows[count++] = make_row(report->by_rank[rank],
                                     plan->hosts.items[layout.node_of[rank]].name, &arena);
    if (plan->dry_run)
        print_table(rows, count, out);
    for (size_t i = 1; !plan->dry_run && i < count; i++)
        fprintf(out, "rankenv: rank %s on %s: CPUs %s, GPUs %s\n", rows[i].cells[COLUMN_RANK],
                rows[i].cells[COLUMN_HOST], rows[i].cells[COLUMN_CPUS], rows[i].cells[COLUMN_GPUS]);
    free(rows);
    layout_release(&layout);
    arena_release(&arena);
}

void resource_report_release(struct resource_report *report)
{
    free(report->by_rank);
    report->by_rank = NULL;
    arena_release(&report->arena);
}

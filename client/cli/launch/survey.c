#include "client/cli/launch/survey.h"

#include <stdlib.h>

#include "proto/util/program.h"
#include "proto/util/text.h"

struct survey {
    const struct plan *plan;
    size_t answers;
    char **texts; /* for each rank, or NULL */
};

struct survey *survey_create(const struct plan *plan, bool keeps)
{
    struct survey *survey = xcalloc(1, sizeof *survey);
    survey->plan = plan;
    survey->texts = keeps ? xcalloc(plan->size, sizeof(char *)) : NULL;
    return survey;
}

void survey_destroy(struct survey *survey)
{
    for (uint32_t rank = 0; survey->texts && rank < survey->plan->size; rank++)
        free(survey->texts[rank]);
    free(survey->texts);
    free(survey);
}

bool survey_add(struct survey *survey, const Step__Placed *placed)
{
    for (size_t i = 0; survey->texts && i < placed->n_ranks; i++) {
        const Step__Resources *each = placed->ranks[i];
        if (each->rank >= survey->plan->size || survey->texts[each->rank])
            continue;
        struct buffer text = {0};
        buffer_format(&text, "CPUs %s, GPUs ", each->cpus);
        text_shell_quote(&text, *each->gpus ? each->gpus : "none");
        survey->texts[each->rank] = check_oom(buffer_take(&text));
    }
    return ++survey->answers == survey->plan->hosts.count;
}

void survey_print(const struct survey *survey, FILE *out, const char *prefix)
{
    const struct plan *plan = survey->plan;
    struct layout layout = plan_layout(plan);
    for (uint32_t rank = 0; rank < plan->size; rank++)
        if (survey->texts[rank])
            fprintf(out, "%srank %u on %s: %s\n", prefix, rank,
                    plan->hosts.items[layout.node_of[rank]].name, survey->texts[rank]);
    layout_release(&layout);
}

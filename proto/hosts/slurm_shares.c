/* It reads the text of scontrol --details show job. */
#include "proto/hosts/slurm_shares.h"

#include <stdio.h>
#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

enum {
    SCONTROL_TIMEOUT_MS = 60000,
};

int slurm_shares_read(const char *job, slurm_share_visitor *visit, void *arg, struct error *error)
{
    struct buffer text = {0};
    struct buffer nodes = {0};
    char heading[64];
    snprintf(heading, sizeof heading, "JobId=%s ", job);
    subprocess_tool_output((char *[]){"scontrol", "--details", "show", "job", (char *)job, NULL},
                           SCONTROL_TIMEOUT_MS, &text);
    /* The last element of a job array has the id of the whole array, so scontrol shows them all. */
    bool is_ours = false;
    bool found = false;
    for (char *rest = text.data; rest;) {
        const char *line = strsep(&rest, "\n");
        if (text_after(line, "JobId="))
            is_ours = text_after(line, heading) != NULL;
        const char *list = text_after(line + strspn(line, " "), "Nodes=");
        const char *details = list ? strstr(list, " CPU_IDs=") : NULL;
        if (!is_ours || !details)
            continue;
        buffer_truncate(&nodes, 0);
        buffer_append(&nodes, list, (size_t)(details - list));
        if (hosts_count(buffer_text(&nodes), error) <= 0)
            continue;
        visit(arg, buffer_text(&nodes), details);
        found = true;
    }
    buffer_release(&nodes);
    buffer_release(&text);
    return found ? 0 : error_set(error, "scontrol didn't say which GPUs job %.32s has", job);
}

const char *slurm_shares_next_gpus(const char *details, const char *previous)
{
    const char *at = previous ? previous : strstr(details, " GRES=");
    /* Another resource's name may end in "gpu". */
    while (at && (at = strstr(at + 1, "gpu:")))
        if (at[-1] == '=' || at[-1] == ',')
            return at;
    return NULL;
}

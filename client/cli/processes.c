/* Only a launch's own CLI knows its processes, so that is asked, and no daemon. */
#include "client/cli/processes.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/report.h"
#include "proto/step/inspection.h"
#include "proto/step/layout.h"
#include "proto/util/program.h"

/* Returns an array with an object for each rank of the answer's job at this index. */
static json_t *describe_ranks(const Step__Answer *jobs, size_t index)
{
    const Step__Job *job = jobs->jobs[index];
    const Step__Processes *processes = jobs->processes[index];
    json_t *ranks = check_oom(json_array());
    struct layout layout;
    check_oom_status(layout_init_for_job(&layout, job));
    uint32_t rank = 0;
    for (size_t app = 0; app < job->n_apps; app++) {
        for (uint32_t end = rank + job->apps[app]->size; rank < end; rank++) {
            uint32_t pid = processes->pids[rank];
            int32_t status = processes->statuses[rank];
            const char *state = jobs->is_held && !job->parent ? "held" : "running";
            if (status >= 0 || !pid)
                state = status >= 0 ? "ended" : "starting";
            json_array_append_new(
                ranks, check_oom(json_pack("{s:I,s:o,s:o,s:o,s:s,s:o}", "rank", (json_int_t)rank,
                                           "host", report_string(job->hosts[layout.node_of[rank]]),
                                           "pid", pid ? json_integer(pid) : json_null(), "program",
                                           report_string((const char *)job->apps[app]->argv.data),
                                           "state", state, "status",
                                           status >= 0 ? json_integer(status) : json_null())));
        }
    }
    layout_release(&layout);
    return ranks;
}

/* Appends an object for each job of the launch that has this one. */
static void describe_launch(const char *job, json_t *list)
{
    struct channel channel = {.fd = inspection_connect(job)};
    if (channel.fd < 0)
        return;
    struct arena arena = {0};
    const Step__Answer *jobs = inspection_list_jobs(&channel, &arena);
    for (size_t i = 0; jobs && i < jobs->n_jobs && i < jobs->n_processes; i++)
        json_array_append_new(
            list, check_oom(json_pack("{s:o,s:o}", "id", report_string(jobs->jobs[i]->name),
                                      "processes", describe_ranks(jobs, i))));
    arena_release(&arena);
    channel_release(&channel);
}

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static long long number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_ranks(const json_t *ranks)
{
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *rank = json_array_get(ranks, i);
        char pid[32] = "";
        char status[40] = "";
        if (number_in(rank, "pid"))
            snprintf(pid, sizeof pid, ", pid %lld", number_in(rank, "pid"));
        if (json_is_integer(json_object_get(rank, "status")))
            snprintf(status, sizeof status, " with status %lld", number_in(rank, "status"));
        report_line("  rank %lld on %s%s, %s: %s%s", number_in(rank, "rank"), text_in(rank, "host"),
                    pid, text_in(rank, "program"), text_in(rank, "state"), status);
    }
}

json_t *processes_json(const char *job)
{
    json_t *jobs = check_oom(json_array());
    json_t *ranks = json_null();
    describe_launch(job, jobs);
    for (size_t i = 0; i < json_array_size(jobs); i++)
        if (strcmp(text_in(json_array_get(jobs, i), "id"), job) == 0)
            ranks = json_incref(json_object_get(json_array_get(jobs, i), "processes"));
    json_decref(jobs);
    return ranks;
}

void processes_print(const char *job)
{
    json_t *ranks = processes_json(job);
    print_ranks(ranks);
    json_decref(ranks);
}

bool processes_show_all(bool json)
{
    struct argv names = {0};
    json_t *jobs = check_oom(json_array());
    inspection_list_launches(&names);
    for (size_t i = 0; i < names.count; i++)
        describe_launch(names.words[i], jobs);
    argv_release(&names);

    size_t count = json_array_size(jobs);
    if (json && count)
        report_print_json(check_oom(json_pack("{s:O}", "launches", jobs)));
    for (size_t i = 0; !json && i < count; i++) {
        report_line("native launch %s", text_in(json_array_get(jobs, i), "id"));
        print_ranks(json_object_get(json_array_get(jobs, i), "processes"));
    }
    json_decref(jobs);
    return count > 0;
}

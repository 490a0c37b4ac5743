#include "proto/step/validate.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "proto/map/facts.h"
#include "proto/step/output_pattern.h"

enum {
    SHORTEST_SILENCE_MS = 100
};

static int refuse(struct error *error, const char *what)
{
    return error_set(error, "a launch came with %s; are all nodes running one version?", what);
}

int validate_overlay(const Step__Overlay *overlay, struct error *error)
{
    if (overlay->n_tree_nodes == 0 || overlay->first + overlay->n_tree_nodes > STEP_MAX_HOSTS + 1)
        return refuse(error, "no hosts, or too many");
    if (overlay->fanout < 1 || overlay->fanout > STEP_MAX_FANOUT)
        return refuse(error, "an impossible fan-out");
    if (overlay->idle_timeout_ms < SHORTEST_SILENCE_MS || overlay->window == 0)
        return refuse(error, "no time or no room to answer in");
    return 0;
}

static bool is_word_list(ProtobufCBinaryData words)
{
    return words.len > 0 && words.data[words.len - 1] == '\0';
}

/* The number of ranks, or 0. */
static uint64_t count_placed(const Step__Job *job)
{
    uint64_t size = 0;
    for (size_t node = 0; node < job->n_counts; node++) {
        if (job->counts[node] == 0 || job->counts[node] > STEP_MAX_LOCAL_RANKS)
            return 0;
        size += job->counts[node];
    }
    return size <= FACTS_MAX_RANKS ? size : 0;
}

static bool runs_fit(const Step__Job *job)
{
    uint64_t *counts = calloc(job->n_counts, sizeof *counts);
    bool fit = counts && job->n_runs % 2 == 0;
    for (size_t i = 0; fit && i < job->n_runs; i += 2) {
        fit = job->runs[i] < job->n_counts;
        if (fit)
            counts[job->runs[i]] += job->runs[i + 1];
    }
    for (size_t node = 0; fit && node < job->n_counts; node++)
        fit = counts[node] == job->counts[node];
    free(counts);
    return fit;
}

static int check_app(const Step__App *app, struct error *error)
{
    if (app->size == 0 || !is_word_list(app->argv))
        return refuse(error, "an empty program");
    if ((unsigned)app->binding > STEP__BINDING__BIND_SOCKET ||
        (unsigned)app->spread > STEP__BINDING__BIND_SOCKET ||
        (app->binding != STEP__BINDING__BIND_NONE && app->binding_width == 0))
        return refuse(error, "an unknown binding");
    if (output_pattern_check(app->output_pattern, error) < 0)
        return -1;
    return output_pattern_check(app->error_pattern, error) < 0 ? -1 : 0;
}

static int check_placement(const Step__Job *job, struct subtree tree, struct error *error)
{
    size_t tree_nodes = job->n_hosts + (job->head_node == job->n_hosts);
    if (job->n_hosts != job->n_counts || job->head_node > job->n_hosts ||
        (size_t)tree.first + tree.count > tree_nodes ||
        (tree.first == 0 && tree.count != tree_nodes))
        return refuse(error, "other hosts than its tree has");
    uint64_t size = 0;
    for (size_t i = 0; i < job->n_apps; i++) {
        if (check_app(job->apps[i], error) < 0)
            return -1;
        size += job->apps[i]->size;
    }
    if (size == 0 || size != count_placed(job) || (job->n_runs && !runs_fit(job)))
        return refuse(error, "ranks that don't add up");
    return 0;
}

static bool is_plain_name(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return length > 0 && length <= 64 && !name[length];
}

int validate_job(const Step__Job *job, struct subtree tree, struct error *error)
{
    if (!is_plain_name(job->name))
        return refuse(error, "a bad name");
    if (!job->shim)
        return refuse(error, "no ticket");
    if (job->environment.len && !is_word_list(job->environment))
        return refuse(error, "a torn environment");
    if (job->idle_timeout_ms < SHORTEST_SILENCE_MS)
        return refuse(error, "no time to answer in");
    for (size_t i = 0; i < job->n_limits; i++)
        if (job->limits[i]->resource >= RLIMIT_NLIMITS)
            return refuse(error, "an unknown resource limit");
    return check_placement(job, tree, error);
}

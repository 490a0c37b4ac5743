/* These are flat lists of checks. A failure most likely means that the nodes run different versions
 * of rankenv, and the error says so. */
#include "proto/step/validate.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "proto/map/facts.h"
#include "proto/step/output_pattern.h"

enum {
    MIN_IDLE_TIMEOUT_MS = 100,
    MAX_JOB_NAME_LENGTH = 64,
};

static int refuse_launch(struct error *error, const char *what)
{
    error_set(error, "a launch came with %s", what);
    return error_set_hint(error, "are all nodes running one version?");
}

int validate_overlay(const Step__Overlay *overlay, struct error *error)
{
    if (overlay->n_tree_nodes == 0 || overlay->first + overlay->n_tree_nodes > STEP_MAX_HOSTS + 1)
        return refuse_launch(error, "no hosts, or too many");
    if (overlay->fanout < 1 || overlay->fanout > STEP_MAX_FANOUT)
        return refuse_launch(error, "an impossible fan-out");
    if (overlay->idle_timeout_ms < MIN_IDLE_TIMEOUT_MS || overlay->window == 0)
        return refuse_launch(error, "no time or no room to answer in");
    return 0;
}

static bool is_word_list(ProtobufCBinaryData words)
{
    return words.len > 0 && words.data[words.len - 1] == '\0';
}

/* Returns the sum of the hosts' counts, or 0 if one of them or the sum is out of range. */
static uint64_t count_ranks(const Step__Job *job)
{
    uint64_t size = 0;
    for (size_t node = 0; node < job->n_counts; node++) {
        if (job->counts[node] == 0 || job->counts[node] > STEP_MAX_LOCAL_RANKS)
            return 0;
        size += job->counts[node];
    }
    return size <= FACTS_MAX_RANKS ? size : 0;
}

/* Whether the runs give each host as many ranks as its count says. */
static bool runs_match_counts(const Step__Job *job)
{
    bool match = false;
    uint64_t *counts = calloc(job->n_counts, sizeof *counts);
    if (!counts || job->n_runs % 2 != 0)
        goto out;
    for (size_t i = 0; i < job->n_runs; i += 2) {
        if (job->runs[i] >= job->n_counts)
            goto out;
        counts[job->runs[i]] += job->runs[i + 1];
    }
    for (size_t node = 0; node < job->n_counts; node++)
        if (counts[node] != job->counts[node])
            goto out;
    match = true;
out:
    free(counts);
    return match;
}

static int check_app(const Step__App *app, struct error *error)
{
    if (app->size == 0 || !is_word_list(app->argv))
        return refuse_launch(error, "an empty program");
    if ((unsigned)app->binding > STEP__BINDING__BIND_GPU ||
        (unsigned)app->spread > STEP__BINDING__BIND_SOCKET ||
        (app->binding != STEP__BINDING__BIND_NONE && app->binding != STEP__BINDING__BIND_GPU &&
         app->binding_width == 0))
        return refuse_launch(error, "an unknown binding");
    for (size_t i = 0; i < app->n_changes; i++)
        if (!*app->changes[i]->name || strchr(app->changes[i]->name, '='))
            return refuse_launch(error, "a change to no variable");
    if (output_pattern_check(app->output_pattern, error) < 0)
        return -1;
    return output_pattern_check(app->error_pattern, error) < 0 ? -1 : 0;
}

static bool hosts_match_tree(const Step__Job *job, struct subtree tree)
{
    if (job->n_hosts != job->n_counts || job->head_node > job->n_hosts)
        return false;
    size_t tree_nodes = job->n_hosts + (job->head_node == job->n_hosts);
    if (tree.first == 0)
        return tree.count == tree_nodes;
    return (size_t)tree.first + tree.count <= tree_nodes;
}

static int check_placement(const Step__Job *job, struct subtree tree, struct error *error)
{
    if (!hosts_match_tree(job, tree))
        return refuse_launch(error, "other hosts than its tree has");
    uint64_t size = 0;
    for (size_t i = 0; i < job->n_apps; i++) {
        if (check_app(job->apps[i], error) < 0)
            return -1;
        size += job->apps[i]->size;
    }
    if (size == 0 || size != count_ranks(job) || (job->n_runs && !runs_match_counts(job)))
        return refuse_launch(error, "ranks that don't add up");
    return 0;
}

static bool is_plain_name(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-@");
    return length > 0 && length <= MAX_JOB_NAME_LENGTH && !name[length];
}

int validate_job(const Step__Job *job, struct subtree tree, struct error *error)
{
    if (!is_plain_name(job->name))
        return refuse_launch(error, "a bad name");
    if (!job->shim)
        return refuse_launch(error, "no ticket");
    if (job->environment.len && !is_word_list(job->environment))
        return refuse_launch(error, "a torn environment");
    if (job->idle_timeout_ms < MIN_IDLE_TIMEOUT_MS)
        return refuse_launch(error, "no time to answer in");
    for (size_t i = 0; i < job->n_limits; i++)
        if (job->limits[i]->resource >= RLIMIT_NLIMITS)
            return refuse_launch(error, "an unknown resource limit");
    return check_placement(job, tree, error);
}

#include "daemon/step/overlay/heartbeat.h"

#include "daemon/step/slurm.h"
#include "proto/util/io.h"

enum {
    FEWEST_TICKS = 8, /* in the time that a link may stay silent */
    MAX_TICK_MS_LENGTH = 1000,
};

void heartbeat_set_timeout(struct tree *tree, uint32_t idle_timeout_ms)
{
    uint32_t tick_ms = idle_timeout_ms / FEWEST_TICKS;
    tree->idle_timeout_ms = idle_timeout_ms;
    tree->tick_ms = tick_ms < MAX_TICK_MS_LENGTH ? tick_ms : MAX_TICK_MS_LENGTH;
}

static void heartbeat(struct tree *tree)
{
    Step__Heartbeat beat = STEP__HEARTBEAT__INIT;
    if (tree->children_busy)
        tree_send_down(tree, STEP_MESSAGE(HEARTBEAT, heartbeat, &beat));

    struct buffer late = {0};
    if (tree->awaited)
        buffer_append(&late, &tree->range.first, sizeof(uint32_t));
    for (uint32_t i = 0; i < tree->child_count; i++) {
        const struct tree_child *child = &tree->children[i];
        if (child->awaited && child->late.size)
            buffer_append(&late, child->late.data, child->late.size);
        else if (child->awaited)
            buffer_append(&late, &child->range.first, sizeof(uint32_t));
    }
    beat.awaited = (uint32_t *)(void *)late.data;
    beat.n_awaited = late.size / sizeof(uint32_t);
    /* The CLI doesn't time us, and may be stopped for days. */
    if (tree->range.first != 0 || beat.n_awaited)
        tree_send_up(tree, STEP_MESSAGE(HEARTBEAT, heartbeat, &beat));
    buffer_release(&late);
    tree->pulsed_at = io_now_ms();
}

void heartbeat_if_due(struct tree *tree)
{
    if (io_now_ms() - tree->pulsed_at >= tree->tick_ms)
        heartbeat(tree);
}

/* Silence is counted in ticks, so the time that this step itself stood still is held against
 * nobody. */
static uint64_t count_silence_ms(const struct tree *tree, struct link *link)
{
    return link ? (uint64_t)link_count_silence(link) * tree->tick_ms : 0;
}

/* Under salloc the root step is outside the job, and runs on while all others are stopped. A job
 * that has just been resumed gets the whole time once more. */
static bool excuse_silence(struct tree *tree, const char *slurm_job)
{
    if (tree->range.first != 0 || !*slurm_job)
        return false;
    bool was_suspended = tree->was_suspended;
    tree->was_suspended = slurm_is_suspended(slurm_job);
    if (!was_suspended && !tree->was_suspended)
        return false;
    for (uint32_t i = 0; i < tree->child_count; i++)
        if (tree->children[i].link)
            link_forgive_silence(tree->children[i].link);
    return true;
}

static void tell_of_silence(struct tree_child *child, bool is_over)
{
    Step__Silence silence = STEP__SILENCE__INIT;
    silence.host = child->host;
    silence.is_over = is_over;
    child->is_overdue = !is_over;
    tree_send_up(child->tree, STEP_MESSAGE(SILENCE, silence, &silence));
}

static void watch_children(struct tree *tree, const char *slurm_job)
{
    bool has_asked = false;
    for (uint32_t i = 0; i < tree->child_count; i++) {
        struct tree_child *child = &tree->children[i];
        uint64_t silent_ms = count_silence_ms(tree, child->link);
        bool is_lost = silent_ms > tree->idle_timeout_ms;
        if (!is_lost && (silent_ms <= STEP_OVERDUE_MS || child->is_overdue))
            continue;
        if (!has_asked && excuse_silence(tree, slurm_job))
            return;
        has_asked = true;
        struct error cause;
        error_set(&cause, "no answer for %.3g s; if it is only slow, raise --node-timeout",
                  tree->idle_timeout_ms / 1000.0);
        if (is_lost)
            tree_lose_child(child, cause.text);
        else
            tell_of_silence(child, false);
    }
}

void heartbeat_tick(struct tree *tree, const char *slurm_job)
{
    if (tree->range.first != 0 && count_silence_ms(tree, tree->parent) > tree->idle_timeout_ms) {
        tree_lose_parent(tree);
        return;
    }
    if (tree->children_busy)
        watch_children(tree, slurm_job);
    heartbeat(tree);
}

void heartbeat_take(struct tree_child *child, const Step__Heartbeat *beat)
{
    if (child->is_overdue)
        tell_of_silence(child, true);
    buffer_release(&child->late);
    if (child->awaited)
        buffer_append(&child->late, beat->awaited, beat->n_awaited * sizeof(uint32_t));
}

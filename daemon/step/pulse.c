#include "daemon/step/pulse.h"

#include "proto/base/io.h"

enum {
    FEWEST_TICKS = 8, /* in the time that a link may stay silent */
    LONGEST_TICK_MS = 1000,
};

void pulse_set_patience(struct tree *tree, uint32_t silence_ms)
{
    uint32_t tick_ms = silence_ms / FEWEST_TICKS;
    tree->silence_ms = silence_ms;
    tree->tick_ms = tick_ms < LONGEST_TICK_MS ? tick_ms : LONGEST_TICK_MS;
}

static void pulse(struct tree *tree)
{
    Step__Pulse beat = STEP__PULSE__INIT;
    if (tree->children_busy)
        tree_send_down(tree, STEP_MESSAGE(PULSE, pulse, &beat));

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
        tree_send_up(tree, STEP_MESSAGE(PULSE, pulse, &beat));
    buffer_release(&late);
    tree->pulsed_at = io_now_ms();
}

void pulse_if_due(struct tree *tree)
{
    if (io_now_ms() - tree->pulsed_at >= tree->tick_ms)
        pulse(tree);
}

/* Silence is counted in ticks, so the time that this step itself stood still is held against
 * nobody. */
static bool is_silent(const struct tree *tree, struct link *link)
{
    return link && link_count_silence(link) > tree->silence_ms / tree->tick_ms;
}

void pulse_tick(struct tree *tree)
{
    if (tree->range.first != 0 && is_silent(tree, tree->parent)) {
        tree_lose_parent(tree);
        return;
    }
    for (uint32_t i = 0; tree->children_busy && i < tree->child_count; i++) {
        if (!is_silent(tree, tree->children[i].link))
            continue;
        struct error cause;
        error_set(&cause, "no answer for %.3g s; if it is only slow, raise --node-timeout",
                  tree->silence_ms / 1000.0);
        tree_lose_child(&tree->children[i], cause.text);
    }
    pulse(tree);
}

void pulse_take(struct tree_child *child, const Step__Pulse *beat)
{
    buffer_release(&child->late);
    if (child->awaited)
        buffer_append(&child->late, beat->awaited, beat->n_awaited * sizeof(uint32_t));
}

/* Silence is counted in our own ticks and not by the clock, so the time for which this step itself
 * was stopped is held against nobody. */
#include "daemon/step/overlay/heartbeat.h"

#include <string.h>

#include "proto/util/io.h"
#include "proto/util/subprocess.h"

enum {
    SQUEUE_TIMEOUT_MS = 5000
};

static void list_late_nodes(const struct overlay *overlay, struct buffer *late)
{
    if (overlay->awaits_own_ranks)
        buffer_append(late, &overlay->range.first, sizeof(uint32_t));
    for (uint32_t i = 0; i < overlay->child_count; i++) {
        const struct overlay_child *child = &overlay->children[i];
        if (!child->is_awaited)
            continue;
        if (child->late_nodes.size)
            buffer_append(late, child->late_nodes.data, child->late_nodes.size);
        else
            buffer_append(late, &child->range.first, sizeof(uint32_t));
    }
}

static void send_heartbeats(struct overlay *overlay)
{
    Step__Heartbeat heartbeat = STEP__HEARTBEAT__INIT;
    if (overlay->children_in_launch)
        overlay_send_down(overlay, STEP_MESSAGE(HEARTBEAT, heartbeat, &heartbeat));

    struct buffer late = {0};
    list_late_nodes(overlay, &late);
    heartbeat.awaited = (uint32_t *)(void *)late.data;
    heartbeat.n_awaited = late.size / sizeof(uint32_t);
    /* The CLI doesn't time us, and may be stopped for days, so it gets no empty heartbeats. */
    if (!overlay_is_root(overlay) || heartbeat.n_awaited)
        overlay_send_up(overlay, STEP_MESSAGE(HEARTBEAT, heartbeat, &heartbeat));
    buffer_release(&late);
    overlay->heartbeat_sent_ms = io_now_ms();
}

void heartbeat_send_if_due(struct overlay *overlay)
{
    if (io_now_ms() - overlay->heartbeat_sent_ms >= overlay->tick_ms)
        send_heartbeats(overlay);
}

/* Counts one more tick, and returns for how long the peer has been silent. */
static uint64_t count_idle_ms(const struct overlay *overlay, struct peer *peer)
{
    return peer ? (uint64_t)peer_count_idle_tick(peer) * overlay->tick_ms : 0;
}

static bool slurm_job_is_suspended(const char *job_id)
{
    char *argv[] = {"squeue", "--noheader", "--format=%T", "--jobs", (char *)job_id, NULL};
    struct buffer state = {0};
    subprocess_tool_output(argv, SQUEUE_TIMEOUT_MS, &state);
    bool is_suspended =
        strstr(buffer_text(&state), "SUSPENDED") || strstr(buffer_text(&state), "STOPPED");
    buffer_release(&state);
    return is_suspended;
}

/* Under salloc the root step is outside the job, and runs on while Slurm has stopped all the
 * others. A job that has just been resumed gets the whole timeout once more. Returns whether the
 * children's silence was excused. */
static bool excuse_suspended_children(struct overlay *overlay, const char *slurm_job)
{
    if (!overlay_is_root(overlay) || !*slurm_job)
        return false;
    bool was_suspended = overlay->was_suspended;
    overlay->was_suspended = slurm_job_is_suspended(slurm_job);
    if (!was_suspended && !overlay->was_suspended)
        return false;
    for (uint32_t i = 0; i < overlay->child_count; i++)
        peer_reset_idle(overlay->children[i].peer);
    return true;
}

static void report_overdue(struct overlay_child *child, bool is_overdue)
{
    Step__Silence silence = STEP__SILENCE__INIT;
    silence.host = child->host;
    silence.is_over = !is_overdue;
    child->is_overdue = is_overdue;
    overlay_send_up(child->overlay, STEP_MESSAGE(SILENCE, silence, &silence));
}

static void time_out_child(struct overlay_child *child)
{
    struct error cause;
    error_set(&cause, "no answer for %.3g s; if it is only slow, raise --node-timeout",
              child->overlay->idle_timeout_ms / 1000.0);
    overlay_lose_child(child, cause.text);
}

static void check_children(struct overlay *overlay, const char *slurm_job)
{
    bool has_asked_slurm = false;
    for (uint32_t i = 0; i < overlay->child_count; i++) {
        struct overlay_child *child = &overlay->children[i];
        uint64_t idle_ms = count_idle_ms(overlay, child->peer);
        bool is_lost = idle_ms > overlay->idle_timeout_ms;
        bool is_newly_overdue = idle_ms > STEP_OVERDUE_MS && !child->is_overdue;
        if (!is_lost && !is_newly_overdue)
            continue;
        if (!has_asked_slurm) {
            has_asked_slurm = true;
            if (excuse_suspended_children(overlay, slurm_job))
                return;
        }
        if (is_lost)
            time_out_child(child);
        else
            report_overdue(child, true);
    }
}

void heartbeat_tick(struct overlay *overlay, const char *slurm_job)
{
    if (!overlay_is_root(overlay)) {
        uint64_t idle_ms = count_idle_ms(overlay, overlay->parent);
        if (idle_ms > overlay->idle_timeout_ms) {
            overlay_lose_parent(overlay);
            return;
        }
    }
    if (overlay->children_in_launch)
        check_children(overlay, slurm_job);
    send_heartbeats(overlay);
}

void heartbeat_handle(struct overlay_child *child, const Step__Heartbeat *heartbeat)
{
    if (child->is_overdue)
        report_overdue(child, false);
    buffer_release(&child->late_nodes);
    if (child->is_awaited)
        buffer_append(&child->late_nodes, heartbeat->awaited,
                      heartbeat->n_awaited * sizeof(uint32_t));
}

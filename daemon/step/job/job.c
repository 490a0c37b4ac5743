/* Every step gets the same Job message, and works out from it which ranks are its own. */
#include "daemon/step/job/job.h"

#include <stdlib.h>
#include <string.h>

#include "proto/hosts/addresses.h"
#include "proto/step/validate.h"
#include "proto/util/program.h"
#include "proto/wire/frame.h"

enum {
    MAX_UNSERVED_REPORTS = 16
};

static void list_own_ranks(struct job *job)
{
    uint32_t count = job->node < job->layout.nodes ? job->spec->counts[job->node] : 0;
    job->ranks = xcalloc(count, sizeof *job->ranks);
    uint32_t app = 0;
    uint32_t app_end = job->spec->apps[0]->size;
    for (uint32_t number = 0; job->rank_count < count; number++) {
        if (number == app_end) {
            app++;
            app_end += job->spec->apps[app]->size;
        }
        if (job->layout.node_of[number] != job->node)
            continue;
        job->ranks[job->rank_count] =
            (struct rank){.job = job, .number = number, .local = job->rank_count, .app = app};
        job->rank_count++;
    }
}

static void set_cross_ranks(struct job *job)
{
    for (uint32_t node = 0; node < job->layout.nodes; node++) {
        uint32_t count = job->spec->counts[node];
        for (uint32_t local = 0; local < job->rank_count && local < count; local++) {
            job->ranks[local].cross_size++;
            if (node < job->node)
                job->ranks[local].cross_rank++;
        }
    }
}

struct job *job_create(struct overlay *overlay, const struct channel_message *received,
                       const char *step_folder, struct error *error)
{
    if (validate_job(received->message->job, overlay->range, error) < 0)
        return NULL;
    struct job *job = xcalloc(1, sizeof *job);
    const Step__Message *copy = check_oom(
        frame_unpack(&step__message__descriptor, (const char *)received->frame + FRAME_HEADER_SIZE,
                     received->frame_size - FRAME_HEADER_SIZE, &job->arena, error));
    const Step__Job *spec = copy->job;
    job->spec = spec;
    job->overlay = overlay;

    check_oom_status(layout_init_for_job(&job->layout, spec));
    job->node = layout_node_of_tree_node(&job->layout, overlay->range.first);
    job->host = job->node < job->layout.nodes ? spec->hosts[job->node] : "the head node";
    job->folder = xasprintf("%s/%s", step_folder, spec->name);
    list_own_ranks(job);
    set_cross_ranks(job);
    if (*spec->root_addr)
        address_find_interface(spec->root_addr, job->interface);
    job->child_done = xcalloc(overlay->child_count, sizeof *job->child_done);
    job->unstarted_children = overlay->child_count;
    return job;
}

void job_destroy(struct job *job)
{
    free(job->child_done);
    buffer_release(&job->started_pids);
    buffer_release(&job->new_statuses);
    table_release(&job->unserved);
    for (uint32_t i = 0; i < job->rank_count; i++)
        hwloc_bitmap_free(job->ranks[i].cpus);
    free(job->ranks);
    free(job->folder);
    layout_release(&job->layout);
    arena_release(&job->arena);
    free(job);
}

static int compare_with_rank(const void *number, const void *rank)
{
    uint32_t wanted = *(const uint32_t *)number;
    uint32_t found = ((const struct rank *)rank)->number;
    return (wanted > found) - (wanted < found);
}

struct rank *job_find_rank(const struct job *job, uint32_t number)
{
    return bsearch(&number, job->ranks, job->rank_count, sizeof *job->ranks, compare_with_rank);
}

const char *job_host_of_rank(const struct job *job, uint32_t number)
{
    return job->spec->hosts[job->layout.node_of[number]];
}

const Step__App *job_app_of(const struct rank *rank)
{
    return rank->job->spec->apps[rank->app];
}

void job_report_unserved(struct job *job, const char *protocol, const char *what)
{
    struct error notice;
    error_set(&notice, "a rank asked %s for %.200s, which rankenv doesn't serve; it got an error",
              protocol, what);
    if (job->unserved.count >= MAX_UNSERVED_REPORTS || table_get(&job->unserved, notice.text))
        return;
    char *text = check_oom(arena_strdup(&job->arena, notice.text));
    check_oom_status(table_put(&job->unserved, text, text));
    overlay_send_up(job->overlay, STEP_MESSAGE(NOTICE, notice, text));
}

char *job_text_of(struct job *job, ProtobufCBinaryData bytes)
{
    return check_oom(arena_copy(&job->arena, bytes.len ? (char *)bytes.data : "", bytes.len));
}

char **job_split_words(struct job *job, ProtobufCBinaryData words)
{
    char *text = (char *)words.data;
    size_t count = 0;
    for (size_t at = 0; at < words.len; at += strlen(text + at) + 1)
        count++;
    char **list = check_oom(arena_alloc(&job->arena, (count + 1) * sizeof *list));
    for (size_t i = 0; i < count; i++) {
        list[i] = text;
        text += strlen(text) + 1;
    }
    list[count] = NULL;
    return list;
}

/* libpmix keeps recent events for ranks that register for them later. */
#include "daemon/step/pmix/pmix_events.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/step/pmix/pmix_upcall.h"
#include "proto/util/program.h"

/* libpmix marks an event with this on its way through a server, and drops one that has it. */
#define KEY_PASSED_SERVER "pmix.srvr.internal.notify"

static void send_event(void *arg)
{
    struct upcall *upcall = arg;
    overlay_send_up(upcall->job->overlay, STEP_MESSAGE(EVENT, event, upcall->detail));
    pmix_upcall_destroy(upcall);
}

static Step__Event__Reach reach_of_range(pmix_data_range_t range)
{
    if (range == PMIX_RANGE_NAMESPACE)
        return STEP__EVENT__REACH__JOB;
    /* libpmix gives an event with a custom range only to the processes that it names. */
    if (range == PMIX_RANGE_GLOBAL || range == PMIX_RANGE_CUSTOM)
        return STEP__EVENT__REACH__ALL;
    return STEP__EVENT__REACH__LAUNCH;
}

static pmix_status_t on_notify(pmix_status_t code, const pmix_proc_t *source,
                               pmix_data_range_t range, pmix_info_t *items, size_t count,
                               pmix_op_cbfunc_t done, void *cbdata)
{
    const struct job *job = pmix_upcall_job();
    bool is_from_rank = strcmp(source->nspace, job->spec->name) == 0;
    if (!is_from_rank || range == PMIX_RANGE_LOCAL || range == PMIX_RANGE_PROC_LOCAL ||
        range == PMIX_RANGE_RM)
        return PMIX_OPERATION_SUCCEEDED;

    struct buffer packed = {0};
    for (size_t i = 0; i < count; i++) {
        if (strcmp(items[i].key, KEY_PASSED_SERVER) == 0)
            continue;
        if (pmix_info_pack(&items[i], &packed) != PMIX_SUCCESS) {
            buffer_release(&packed);
            return pmix_upcall_refuse("an event whose %s can't leave its node", items[i].key);
        }
    }
    struct upcall *upcall = pmix_upcall_create(source->rank, (struct info_list){0}, NULL);
    Step__Event *event = pmix_upcall_alloc(upcall, sizeof *event);
    step__event__init(event);
    event->source = pmix_upcall_alloc(upcall, sizeof *event->source);
    step__process__init(event->source);
    event->source->job = job->spec->name;
    event->source->rank = source->rank;
    event->code = code;
    event->range = range;
    event->reach = reach_of_range(range);
    event->info = pmix_upcall_keep(upcall, &packed);
    upcall->detail = event;
    pmix_upcall_post(upcall, send_event);
    /* libpmix 4.2 crashes if `done` is called from another thread. */
    return PMIX_OPERATION_SUCCEEDED;
}

void pmix_events_fill(pmix_server_module_t *module)
{
    module->notify_event = on_notify;
}

int pmix_events_death_code(bool by_signal, bool was_connected)
{
    if (by_signal)
        return PMIX_ERR_PROC_ABORTED_BY_SIG;
    return was_connected ? PMIX_ERR_PROC_TERM_WO_SYNC : PMIX_ERR_EXIT_NONZERO_TERM;
}

static void free_list(pmix_status_t status, void *list)
{
    pmix_info_release(list);
    free(list);
}

void pmix_events_deliver(const Step__Event *event)
{
    struct buffer *list = xcalloc(1, sizeof *list);
    pmix_proc_t source = pmix_info_proc(event->source->job, event->source->rank);
    pmix_info_unpack(event->info, list);
    if (event->is_death) {
        pmix_info_add(list, PMIX_EVENT_AFFECTED_PROC, &source, PMIX_PROC);
        pmix_info_add(list, PMIX_EXIT_CODE, &(int){(int)event->status}, PMIX_INT);
    }
    /* Open MPI's default handler ends its process, and this rank had no part in MPI any more. */
    if (event->is_death && event->code == PMIX_ERR_EXIT_NONZERO_TERM)
        pmix_info_add(list, PMIX_EVENT_NON_DEFAULT, &(bool){true}, PMIX_BOOL);
    pmix_data_array_t items = pmix_info_array(list);
    pmix_data_range_t range = event->is_death ? PMIX_RANGE_SESSION : (uint8_t)event->range;
    if (libpmix.Notify_event(event->code, &source, range, items.array, items.size, free_list,
                             list) != PMIX_SUCCESS)
        free_list(PMIX_SUCCESS, list);
}

#include "daemon/step/pmix_modex.h"

#include <pmix_server.h>
#include <stdlib.h>

#include "daemon/step/kvs/collectives.h"
#include "daemon/step/mailbox.h"
#include "daemon/step/pmix/pmix_keys.h"
#include "proto/util/program.h"

struct modex {
    struct modex *next;
    const struct rank *rank;
    uint32_t tree_node;
    uint32_t id;
    bool answered;
    bool overdue;
    pmix_status_t status;
    struct buffer data;
};

/* They outlive no job: a step that was asked serves no other. */
static struct modex *pending;

static void answer_modex(struct modex *modex, bool found)
{
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.result = found ? STEP__RESULT__OK : STEP__RESULT__NOT_FOUND;
    if (found)
        answer.data = BYTES(modex->data.data, modex->data.size);
    if (!modex->answered)
        exchange_answer(modex->rank->job->exchange, modex->tree_node, modex->id, &answer);
    modex->answered = true;
}

static void finish_modex(void *arg)
{
    struct modex *modex = arg;
    answer_modex(modex, modex->status == PMIX_SUCCESS && !modex->data.failed);
    struct modex **place = &pending;
    while (*place != modex)
        place = &(*place)->next;
    *place = modex->next;
    buffer_release(&modex->data);
    free(modex);
}

/* On libpmix's thread. */
static void on_modex(pmix_status_t status, char *data, size_t size, void *arg)
{
    struct modex *modex = arg;
    modex->status = status;
    buffer_append(&modex->data, data, size);
    mailbox_post(finish_modex, modex);
}

void pmix_modex_serve(struct job *job, const Step__Routed *question)
{
    const struct rank *rank = job_find_rank(job, question->modex_of);
    if (!rank || !rank->pid) {
        Step__Answer answer = STEP__ANSWER__INIT;
        answer.result = STEP__RESULT__NOT_FOUND;
        exchange_answer(job->exchange, question->from, question->id, &answer);
        return;
    }
    job->spent = true;
    struct modex *modex = xcalloc(1, sizeof *modex);
    *modex = (struct modex){
        .next = pending, .rank = rank, .tree_node = question->from, .id = question->id};
    pending = modex;
    pmix_proc_t proc = pmix_keys_proc_of(rank);
    pmix_status_t status = PMIx_server_dmodex_request(&proc, on_modex, modex);
    if (status != PMIX_SUCCESS)
        on_modex(status, NULL, 0, modex);
}

void pmix_modex_tick(void)
{
    for (struct modex *modex = pending; modex; modex = modex->next) {
        if (modex->overdue)
            answer_modex(modex, false);
        modex->overdue = modex->rank->ended;
    }
}

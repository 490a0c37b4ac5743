/* A spawn waits for slots, opens its tree, starts, runs, and closes its tree. To open and to close
 * can block for seconds, so libuv's threads do those, and meanwhile nothing else uses its `root`.
 */
#include "client/cli/launch/spawner.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/launch/spawn_plan.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"

enum {
    /* The ranks whose slots a spawn needs may have left MPI, and be about to exit. */
    SLOT_WAIT_MS = 5000,
    SLOT_RETRY_MS = 20,
};

struct spawned {
    struct spawned *next;
    struct spawner *spawner;
    uint32_t number; /* from 1, once it has slots */
    struct arena arena;
    const Step__Routed *request; /* with its `from_job`; NULL once it has been answered */
    Step__Spawn *spawn;
    Step__Process parent;
    uint32_t origin_app; /* see step_map_app */
    int64_t gives_up_at;

    struct plan plan;
    struct launch_job job;
    uv_work_t work;
    int open_result;
    struct error error;
    size_t placed_nodes;
    size_t unsent_credit;
    bool has_maps;
    bool has_failed; /* to start, so that how its ranks end is no news */
};

/* Output of one job that is with the printer. */
struct unwritten {
    uint32_t number;
    size_t size;
};

struct spawner {
    struct router *router;
    struct spawned *waiting; /* for slots, oldest first */
    struct spawned *placed;
    uint32_t count;
    uv_timer_t retry_timer;
    struct buffer unwritten; /* of struct unwritten, oldest first */
    bool is_abandoned;
};

static const char *program_of(const struct spawned *spawned)
{
    const Step__Spawn *spawn = spawned->spawn;
    return spawn->n_apps ? text_basename((const char *)spawn->apps[0]->app->argv.data) : "nothing";
}

static bool is_ending(const struct spawner *spawner)
{
    return spawner->router->session->ending_since || spawner->is_abandoned;
}

static void answer_parent(struct spawned *spawned, Step__Answer *answer)
{
    struct launch_job *parent = router_find_job(spawned->spawner->router, spawned->parent.job);
    if (parent && spawned->request)
        router_answer(parent, spawned->request, answer);
    spawned->request = NULL;
}

static void refuse_spawn(struct spawned *spawned, const char *cause)
{
    struct error line;
    error_set(&line, "can't spawn %.80s: %s", program_of(spawned), cause);
    spawned->has_failed = true;
    if (is_ending(spawned->spawner))
        return;
    router_notify(spawned->spawner->router, line.text);
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.result = STEP__RESULT__NOT_STARTED;
    answer_parent(spawned, &answer);
}

static void free_spawned(struct spawned *spawned)
{
    struct session *session = spawned->spawner->router->session;
    if (spawned->has_maps)
        launch_job_release(&spawned->job);
    spawn_plan_release(&spawned->plan);
    arena_release(&spawned->arena);
    free(spawned);
    session_on_spawn_ended(session);
}

static void close_root(uv_work_t *work)
{
    root_close(&((struct spawned *)work->data)->job.root);
}

static void on_root_closed(uv_work_t *work, int status)
{
    free_spawned(work->data);
}

static void end_spawned(struct spawned *spawned)
{
    struct spawner *spawner = spawned->spawner;
    struct spawned **place = &spawner->placed;
    while (*place != spawned)
        place = &(*place)->next;
    *place = spawned->next;
    router_remove_job(spawner->router, &spawned->job);
    link_close(spawned->job.link);
    spawned->job.link = NULL;
    uv_queue_work(spawner->router->uv, &spawned->work, close_root, on_root_closed);
}

/* Ranks that fail to start have still been given their maps, as they are under a hook. */
static void stop_start(struct spawned *spawned, const char *cause)
{
    Step__Signal kill = STEP__SIGNAL__INIT;
    kill.number = SIGKILL;
    kill.ends_job = true;
    refuse_spawn(spawned, cause);
    launch_job_send(&spawned->job, STEP_MESSAGE(SIGNAL, signal, &kill));
    job_maps_send_receipts(&spawned->job.maps, &spawned->error);
}

static void handle_failure(struct spawned *spawned, const Step__Failure *failure)
{
    spawned->job.root.has_lost_node |= failure->lost;
    if (spawned->has_failed)
        return;
    if (spawned->request && failure->fault == STEP__FAULT__FAULT_OTHER) {
        stop_start(spawned, failure->text);
        return;
    }
    Step__Failure named = *failure;
    named.text =
        xasprintf("spawn %u, %.80s: %s", spawned->number, program_of(spawned), failure->text);
    session_on_message(spawned->spawner->router->session, STEP_MESSAGE(FAILURE, failure, &named),
                       0);
    free(named.text);
}

static void handle_started(struct spawned *spawned, const Step__Started *started)
{
    struct arena arena = {0};
    Step__Job summary = launch_job_summary(&spawned->job, &arena);
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.jobs = (Step__Job *[]){&summary};
    answer.n_jobs = 1;
    answer_parent(spawned, &answer);
    arena_release(&arena);
    job_maps_on_started(&spawned->job.maps, started, spawned->spawner->router->printer);
}

static void handle_output(struct spawned *spawned, const struct channel_message *received)
{
    struct spawner *spawner = spawned->spawner;
    struct unwritten unwritten = {spawned->number, received->frame_size};
    check_oom_status(buffer_append(&spawner->unwritten, &unwritten, sizeof unwritten));
    printer_add_output(spawner->router->printer, spawned->number, received->message->output,
                       received->frame_size);
}

static void on_message(void *arg, const struct channel_message *received)
{
    struct spawned *spawned = arg;
    struct router *router = spawned->spawner->router;
    Step__Message *message = received->message;
    struct error error;
    if (router->session->is_over || spawner_handle(spawned->spawner, &spawned->job, message))
        return;
    router_handle(router, &spawned->job, message);
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_OUTPUT:
        handle_output(spawned, received);
        break;
    case STEP__MESSAGE__BODY_PLACED:
        if (++spawned->placed_nodes == spawned->plan.hosts.count)
            launch_job_send(&spawned->job, STEP_MESSAGE(GO, go, true));
        break;
    case STEP__MESSAGE__BODY_EXAMINED:
        if (job_maps_on_examined(&spawned->job.maps, message->examined, &error) < 0)
            session_fail(router->session, error.text);
        break;
    case STEP__MESSAGE__BODY_STARTED:
        handle_started(spawned, message->started);
        break;
    case STEP__MESSAGE__BODY_FAILURE:
        handle_failure(spawned, message->failure);
        break;
    case STEP__MESSAGE__BODY_SILENCE:
        session_on_message(router->session, message, 0);
        break;
    case STEP__MESSAGE__BODY_DONE:
        spawned->job.root.ended_cleanly = !spawned->job.root.has_lost_node;
        end_spawned(spawned);
        break;
    default:
        break;
    }
}

static void on_root_lost(void *arg)
{
    struct spawned *spawned = arg;
    struct error error;
    root_explain_loss(&error);
    session_fail(spawned->spawner->router->session, error.text);
    end_spawned(spawned);
}

/* "out.%r" becomes "out.2.%r" for the second spawn, so that no rank's file is written twice. */
static char *number_pattern(const char *pattern, uint32_t number, struct arena *arena)
{
    struct buffer numbered = {0};
    for (; *pattern; pattern++) {
        if (pattern[0] == '%' && pattern[1] == 'r')
            buffer_format(&numbered, "%u.", number);
        if (*pattern == '%')
            buffer_add_char(&numbered, *pattern++);
        buffer_add_char(&numbered, *pattern);
    }
    char *kept = check_oom(arena_strdup(arena, xbuffer_text(&numbered)));
    buffer_release(&numbered);
    return kept;
}

/* An MPI library does that, and then waits there. Open MPI's is empty for a program without MPI. */
static bool gives_parent_port(const Step__Spawn *spawn)
{
    for (size_t i = 0; i < spawn->n_preput; i++)
        if (strcmp(spawn->preput[i]->key, "PARENT_ROOT_PORT_NAME") == 0)
            return true;
    const Step__App *app = spawn->apps[0]->app;
    for (size_t i = app->n_changes; i-- > 0;)
        if (strcmp(app->changes[i]->name, "OMPI_PARENT_PORT") == 0)
            return app->changes[i]->value.len > 0;
    return false;
}

static void describe_spawned(struct spawned *spawned, const Step__Job *first)
{
    Step__Job *spec = &spawned->job.spec;
    launch_job_describe(&spawned->job, &spawned->parent, spawned->origin_app);
    spec->universe = first->universe;
    spec->parent_waits = gives_parent_port(spawned->spawn);
    spec->preput = spawned->spawn->preput;
    spec->n_preput = spawned->spawn->n_preput;
    for (size_t i = 0; i < spec->n_apps; i++) {
        const Step__App *asked = spawned->spawn->apps[i]->app;
        Step__App *app = spec->apps[i];
        app->changes = asked->changes;
        app->n_changes = asked->n_changes;
        app->search_path = asked->search_path;
        app->has_terminal = first->apps[0]->has_terminal;
        app->output_pattern =
            number_pattern(first->apps[0]->output_pattern, spawned->number, &spawned->arena);
        app->error_pattern =
            number_pattern(first->apps[0]->error_pattern, spawned->number, &spawned->arena);
    }
}

static void open_root(uv_work_t *work)
{
    struct spawned *spawned = work->data;
    const struct launch_job *first = spawned->spawner->router->jobs;
    struct root_request request = {.hosts = &spawned->plan.hosts,
                                   .node_options = &spawned->plan.node_options,
                                   .wants_port = first->maps.needs & MAP_NEEDS_PORT,
                                   .wants_address = first->maps.needs & MAP_NEEDS_ROOT_ADDR,
                                   .borrowed = &first->root.started};
    spawned->open_result = root_open(&spawned->job.root, &request, &spawned->error);
}

static void on_root_opened(uv_work_t *work, int status)
{
    static const struct link_handler handler = {on_message, on_root_lost};
    struct spawned *spawned = work->data;
    struct router *router = spawned->spawner->router;
    struct launch_job *job = &spawned->job;
    spawned->has_maps = spawned->open_result == 0 && !is_ending(spawned->spawner);
    if (!spawned->has_maps) {
        refuse_spawn(spawned, spawned->error.text);
        end_spawned(spawned);
        return;
    }
    job_maps_share(&job->maps, job->plan, &router->jobs->maps, spawned->number);
    describe_spawned(spawned, &router->jobs->spec);
    router_announce(router, job);
    job->link = link_open(router->uv, &job->root.channel, &handler, spawned);
    launch_job_send(job, STEP_MESSAGE(JOB, job, &job->spec));
}

static bool is_any_rank_leaving(const struct spawner *spawner, const struct launch_job *parent)
{
    return spawner->router->jobs->next || parent->plan->size > 1;
}

/* Returns false if it must wait on. Otherwise it has been placed, or refused and freed. */
static bool try_to_place(struct spawned *spawned)
{
    struct spawner *spawner = spawned->spawner;
    struct router *router = spawner->router;
    const struct launch_job *parent = router_find_job(router, spawned->parent.job);
    if (!parent || is_ending(spawner)) {
        free_spawned(spawned);
        return true;
    }
    spawn_plan_release(&spawned->plan);
    enum spawn_plan_result result =
        spawn_plan_make(&spawned->plan, spawned->spawn, parent, router->jobs, &spawned->error);
    if (result == SPAWN_NO_ROOM && is_any_rank_leaving(spawner, parent) &&
        io_now_ms() < spawned->gives_up_at)
        return false;
    if (result != SPAWN_PLANNED) {
        refuse_spawn(spawned, spawned->error.text);
        free_spawned(spawned);
        return true;
    }
    spawned->number = ++spawner->count;
    spawned->origin_app =
        (uint32_t)step_map_app(&parent->spec, plan_app_of_rank(parent->plan, spawned->parent.rank));
    spawned->job.plan = &spawned->plan;
    spawned->next = spawner->placed;
    spawner->placed = spawned;
    router_add_job(router, &spawned->job);
    uv_queue_work(router->uv, &spawned->work, open_root, on_root_opened);
    return true;
}

static void place_waiting(uv_timer_t *timer)
{
    struct spawner *spawner = timer->data;
    for (struct spawned **place = &spawner->waiting; *place;) {
        struct spawned *spawned = *place;
        struct spawned *next = spawned->next;
        if (try_to_place(spawned))
            *place = next;
        else
            place = &spawned->next;
    }
    if (spawner->waiting)
        uv_timer_start(timer, place_waiting, SLOT_RETRY_MS, 0);
}

bool spawner_handle(struct spawner *spawner, const struct launch_job *job,
                    const Step__Message *message)
{
    if (message->body_case != STEP__MESSAGE__BODY_ROUTED ||
        message->routed->body_case != STEP__ROUTED__BODY_SPAWN)
        return false;
    struct spawned *spawned = xcalloc(1, sizeof *spawned);
    spawned->spawner = spawner;
    spawned->work.data = spawned;
    spawned->request = check_oom(frame_copy(&message->routed->base, &spawned->arena));
    spawned->spawn = spawned->request->spawn;
    spawned->gives_up_at = io_now_ms() + SLOT_WAIT_MS;
    step__process__init(&spawned->parent);
    spawned->parent.job = check_oom(arena_strdup(&spawned->arena, job->spec.name));
    spawned->parent.rank = spawned->spawn->rank;
    session_on_spawn_begun(spawner->router->session);

    struct spawned **end = &spawner->waiting;
    while (*end)
        end = &(*end)->next;
    *end = spawned;
    place_waiting(&spawner->retry_timer);
    return true;
}

static void credit_job(struct spawner *spawner, uint32_t number, size_t credit)
{
    struct spawned *spawned = spawner->placed;
    while (spawned && spawned->number != number)
        spawned = spawned->next;
    if (!spawned)
        return;
    spawned->unsent_credit += credit;
    if (spawned->unsent_credit < SESSION_CREDIT_BATCH)
        return;
    launch_job_send(&spawned->job, STEP_MESSAGE(CREDIT, credit, (uint32_t)spawned->unsent_credit));
    spawned->unsent_credit = 0;
}

void spawner_on_output_written(struct spawner *spawner, size_t credit)
{
    const struct unwritten *items = (const void *)spawner->unwritten.data;
    size_t count = 0;
    for (; credit > 0; count++) {
        credit_job(spawner, items[count].number, items[count].size);
        credit -= items[count].size;
    }
    if (count)
        buffer_consume(&spawner->unwritten, count * sizeof *items);
}

void spawner_abandon(struct spawner *spawner)
{
    spawner->is_abandoned = true;
    place_waiting(&spawner->retry_timer);
    /* One that has no link yet is opening its tree, and ends when that is done. */
    for (struct spawned *spawned = spawner->placed, *next; spawned; spawned = next) {
        next = spawned->next;
        if (spawned->job.link)
            end_spawned(spawned);
    }
}

struct spawner *spawner_create(struct router *router)
{
    struct spawner *spawner = xcalloc(1, sizeof *spawner);
    spawner->router = router;
    uv_timer_init(router->uv, &spawner->retry_timer);
    spawner->retry_timer.data = spawner;
    return spawner;
}

void spawner_destroy(struct spawner *spawner)
{
    if (spawner)
        buffer_release(&spawner->unwritten);
    free(spawner);
}

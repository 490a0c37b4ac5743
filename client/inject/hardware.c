/* The ranks find each other by the name of rankenv-place's socket: a hash of their launch. */
#include "client/inject/hardware.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "client/rpc/broker.h"
#include "client/rpc/connect.h"
#include "proto/place/grant.h"
#include "proto/place/limits.h"
#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/table.h"
#include "proto/wire/frame.h"

enum {
    /* A rank may connect just as a rankenv-place that has served earlier ranks is ending. */
    MAX_ATTEMPTS = 3,
    /* Its own wait starts anew with each rank that comes, and its reason should arrive first. */
    ANSWER_TIMEOUT_SECONDS = 5 * PLACE_STRAGGLER_MS / 1000,
    MAX_REPLY_BYTES = 1024 * 1024,
};

/* An image has no hwloc, so in a container the broker starts the program outside. Returns a
 * connection, or -1. */
static int connect_to_place(uint64_t scope, const struct env *env, struct error *error)
{
    const char *broker = env_get(env, BROKER_VARIABLE);
    struct argv request = {0};
    struct broker_message reply = {0};
    int status = -1;
    if (broker && *broker) {
        argv_add(&request, BROKER_PLACE);
        argv_addf(&request, "%" PRIu64, scope);
        status = broker_ask(broker, &request, &reply, error);
        argv_release(&request);
        argv_release(&reply.words);
    }
    /* A launcher may have copied the broker's name out of its container. */
    return status < 0 ? connect_starting(DAEMON_PLACE, scope, error) : reply.fd;
}

/* Returns NULL if no whole reply comes. It closes the connection. */
static const Place__Reply *exchange(int fd, const struct buffer *request, struct arena *arena)
{
    struct buffer bytes = {.cap = MAX_REPLY_BYTES};
    const Place__Reply *reply = NULL;
    size_t used;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = ANSWER_TIMEOUT_SECONDS},
               sizeof(struct timeval));
    ssize_t sent = TEMP_FAILURE_RETRY(send(fd, request->data, request->size, MSG_NOSIGNAL));
    if (sent == (ssize_t)request->size && io_read_all(fd, &bytes) == 0 && bytes.size > 0)
        reply = frame_read(&place__reply__descriptor, bytes.data, bytes.size, &used, arena);
    buffer_release(&bytes);
    close(fd);
    return reply;
}

static const Place__Reply *ask(const Place__Request *request, uint64_t scope, const struct env *env,
                               struct arena *arena, struct error *error)
{
    struct buffer frame = {0};
    const Place__Reply *reply = NULL;
    if (frame_pack(&request->base, &frame, error) < 0)
        goto out;
    for (int attempt = 0; !reply && attempt < MAX_ATTEMPTS; attempt++) {
        int fd = connect_to_place(scope, env, error);
        if (fd < 0)
            goto out;
        reply = exchange(fd, &frame, arena);
    }
    if (!reply) {
        error_set(error,
                  "the map needs facts about hardware, but " INSTALL_PLACE " gave no answer");
        error_set_hint(error, "run it on that node, to see whether it lacks a library");
    }
out:
    buffer_release(&frame);
    return reply;
}

static void lack_all(struct hardware_facts *hardware, const char *reason)
{
    for (size_t i = 0; i < HARDWARE_FACT_COUNT; i++)
        hardware->reasons[i] = reason;
}

static int read_reply(const Place__Reply *reply, struct hardware_facts *hardware,
                      struct error *error)
{
    /* Not a reason for each fact, since a rule with a fallback would then pass over it. */
    if (*reply->failure)
        return error_set(error, "the map needs facts about hardware, but %s", reply->failure);
    if (reply->n_values != HARDWARE_FACT_COUNT || reply->n_reasons != HARDWARE_FACT_COUNT)
        return error_set(error, INSTALL_PLACE " is of another rankenv; use one version");
    for (size_t i = 0; i < HARDWARE_FACT_COUNT; i++) {
        hardware->values[i] = *reply->values[i] ? reply->values[i] : NULL;
        hardware->reasons[i] = *reply->reasons[i] ? reply->reasons[i] : NULL;
    }
    return 0;
}

/* rankenv-place has another working directory. Returns NULL if memory runs out. */
static char *make_absolute(char *file, struct arena *arena)
{
    char folder[PATH_MAX];
    if (!*file || *file == '/' || !getcwd(folder, sizeof folder))
        return file;
    char *path = arena_alloc(arena, strlen(folder) + strlen(file) + sizeof "/");
    if (path)
        stpcpy(stpcpy(stpcpy(path, folder), "/"), file);
    return path;
}

static int choose_scope(const Place__Request *request, const struct facts *facts,
                        const char *launch, uint64_t *scope, struct error *error)
{
    if (request->is_only_asker)
        return io_random(scope, sizeof *scope) < 0 ? error_set(error, "getrandom fails: %m") : 0;
    *scope = table_hash_more(table_hash_more(table_hash(launch), facts->launcher), facts->host);
    *scope = table_hash_more(*scope, request->needs_devices ? "devices" : "cores");
    return 0;
}

int hardware_learn(struct survey *survey, const char *launch,
                   const struct launcher_placement *placement, struct hardware_facts *hardware,
                   struct arena *arena, struct error *error)
{
    const struct facts *facts = survey->facts;
    *hardware = (struct hardware_facts){0};
    if (placement->obstacle) {
        lack_all(hardware, placement->obstacle);
        return 0;
    }
    if (facts->local_rank < 0) {
        lack_all(hardware, "its launcher gives it no local rank, as when a node is named twice");
        return 0;
    }
    if (facts->local_rank >= PLACE_MAX_RANKS || facts->local_size > PLACE_MAX_RANKS)
        return error_set(error, "a node's hardware can be shared among 65,535 ranks at most");
    if (survey_rank(survey, arena, error) < 0)
        return -1;

    Place__Request request = PLACE__REQUEST__INIT;
    request.rank = &survey->rank;
    request.rank->cpus = survey_own_cpus(arena);
    request.rank->has_own_gpus = placement->gives_own_gpus;
    request.needs_devices = survey->needs != MAP_NEEDS_CPUS;
    if (request.needs_devices)
        request.rank->device_files = survey_device_files(arena);
    request.topology_file = make_absolute(survey->topology_file, arena);
    if (!request.rank->cpus || !request.rank->device_files || !request.topology_file)
        return error_no_memory(error);
    request.local_rank = (uint32_t)facts->local_rank;
    request.local_size = facts->local_size > facts->local_rank ? (uint32_t)facts->local_size : 0;
    bool may_repeat = !placement->is_scheduler && !placement->starts_in_turn && facts->size != 1;
    request.claimant = may_repeat ? (uint32_t)(facts->rank + 1) : 0;
    request.is_only_asker = !launch || (request.local_size == 1 && !request.claimant);
    request.stands_for_all =
        request.is_only_asker || request.local_size == 0 || placement->starts_in_turn;
    request.splits_cpus = placement->splits_cpus;

    /* One question to Slurm serves all the ranks that wait for each other. */
    bool may_ask = request.stands_for_all || request.local_rank == 0;
    if (!placement->is_scheduler && grant_find(survey, may_ask, arena, error) < 0)
        return -1;

    uint64_t scope;
    if (choose_scope(&request, facts, launch, &scope, error) < 0)
        return -1;
    const Place__Reply *reply = ask(&request, scope, survey->before, arena, error);
    return reply ? read_reply(reply, hardware, error) : -1;
}

bool hardware_recall(const struct env *env, unsigned needs, struct hardware_facts *hardware)
{
    unsigned met = 0;
    for (enum hardware_fact each = 0; each < HARDWARE_FACT_COUNT; each++) {
        enum fact fact = FACT_FIRST_HARDWARE + each;
        hardware->values[each] = env_get(env, fact_name(fact));
        hardware->reasons[each] = "it had none when it started";
        if (hardware->values[each])
            met |= map_need_of_hardware(fact);
    }
    return (needs & MAP_NEEDS_HARDWARE & ~met) == 0;
}

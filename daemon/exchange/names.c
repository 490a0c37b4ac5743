/* A hash table of names for each launch, and a list of the lookups that wait for more. */
#include "daemon/exchange/names.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/wire/frame.h"

enum {
    MAX_BYTES_PER_LAUNCH = 256 * 1024 * 1024
};

struct entry {
    struct launch_names *launch;
    Step__Name name; /* these two point into `bytes` */
    Step__Process publisher;
    bool read_once;
    bool outlives_job;
    size_t size;
    char bytes[]; /* the key in the table, the publisher's job and the value, with NULs between */
};

struct launch_names {
    struct launch_names *next;
    char *job; /* any of its jobs */
    struct table entries;
    size_t bytes; /* that the entries take */
};

struct waiting_lookup {
    struct waiting_lookup *next;
    struct arena arena; /* for `request` */
    const Step__Routed *request;
};

struct names {
    names_reply_fn *reply;
    void *arg;
    struct launch_names *launches;  /* newest first */
    struct waiting_lookup *waiting; /* oldest first */
};

struct names *names_create(names_reply_fn *reply, void *arg)
{
    struct names *names = xcalloc(1, sizeof *names);
    names->reply = reply;
    names->arg = arg;
    return names;
}

/* Returns the link that leads to the job's launch, or else the NULL at the end of the list. */
static struct launch_names **find_launch(struct names *names, const char *job)
{
    struct launch_names **place = &names->launches;
    while (*place && !step_is_same_launch((*place)->job, job))
        place = &(*place)->next;
    return place;
}

/* A private name has its job before it, and any other has nothing. The caller frees the result. */
static char *table_key(const char *private_job, const char *key)
{
    return xasprintf("%s %s", private_job, key);
}

static struct entry *find_entry(const struct launch_names *launch, const char *private_job,
                                const char *key)
{
    char *whole = table_key(private_job, key);
    struct entry *entry = launch ? table_get(&launch->entries, whole) : NULL;
    free(whole);
    return entry;
}

/* The caller frees the entry. */
static void unlink_entry(const struct entry *entry)
{
    table_remove(&entry->launch->entries, entry->bytes);
    entry->launch->bytes -= entry->size;
}

static void drop_entry(struct entry *entry)
{
    if (entry)
        unlink_entry(entry);
    free(entry);
}

static void store_name(struct launch_names *launch, const Step__Name *name,
                       const Step__Routed *request)
{
    const char *private_job = request->publish->is_private ? request->from_job : "";
    /* One request may have a key twice. */
    drop_entry(find_entry(launch, private_job, name->key));
    char *key = table_key(private_job, name->key);
    size_t size = sizeof(struct entry) + strlen(key) + strlen(request->from_job) + name->value.len;
    struct entry *entry = xcalloc(1, size + 2);
    *entry = (struct entry){.launch = launch,
                            .name = STEP__NAME__INIT,
                            .publisher = STEP__PROCESS__INIT,
                            .read_once = request->publish->read_once,
                            .outlives_job = request->publish->outlives_job,
                            .size = size};
    entry->publisher.job = stpcpy(entry->bytes, key) + 1;
    entry->publisher.rank = request->publish->rank;
    char *value = stpcpy(entry->publisher.job, request->from_job) + 1;
    if (name->value.len)
        memcpy(value, name->value.data, name->value.len);
    entry->name.key = entry->bytes + strlen(private_job) + 1;
    entry->name.value = BYTES(value, name->value.len);
    entry->name.publisher = &entry->publisher;
    check_oom_status(table_put(&launch->entries, entry->bytes, entry));
    launch->bytes += size;
    free(key);
}

/* Stores all of the names or none. */
static Step__Result publish_names(struct names *names, const Step__Routed *request)
{
    const Step__Names *list = request->publish;
    struct launch_names *launch = *find_launch(names, request->from_job);
    if (!launch) {
        launch = xcalloc(1, sizeof *launch);
        *launch = (struct launch_names){.next = names->launches, .job = xstrdup(request->from_job)};
        names->launches = launch;
    }
    size_t bytes = launch->bytes;
    for (size_t i = 0; i < list->n_names; i++) {
        if (find_entry(launch, list->is_private ? request->from_job : "", list->names[i]->key))
            return STEP__RESULT__DUPLICATE;
        bytes += sizeof(struct entry) + strlen(list->names[i]->key) + list->names[i]->value.len;
    }
    if (bytes > MAX_BYTES_PER_LAUNCH)
        return STEP__RESULT__NO_ROOM;
    for (size_t i = 0; i < list->n_names; i++)
        store_name(launch, list->names[i], request);
    return STEP__RESULT__OK;
}

static bool is_published_by(const struct entry *entry, const char *job, uint32_t rank)
{
    if (!entry || strcmp(entry->publisher.job, job) != 0)
        return false;
    return rank == STEP_WHOLE_JOB ? !entry->outlives_job : entry->publisher.rank == rank;
}

/* STEP_WHOLE_JOB stands for the names that end with the job. `launch` may be NULL. */
static void drop_published_by(struct launch_names *launch, const char *job, uint32_t rank)
{
    if (!launch)
        return;
    /* The table must not change while it is walked, so the entries are listed first. */
    struct entry **own = xcalloc(launch->entries.count, sizeof(struct entry *));
    size_t count = 0;
    size_t cursor = 0;
    struct entry *entry;
    while ((entry = table_next(&launch->entries, &cursor)))
        if (is_published_by(entry, job, rank))
            own[count++] = entry;
    for (size_t i = 0; i < count; i++)
        drop_entry(own[i]);
    free(own);
}

/* An empty list stands for all that the rank has published. */
static Step__Result unpublish_names(struct names *names, const Step__Routed *request)
{
    const Step__Names *list = request->unpublish;
    struct launch_names *launch = *find_launch(names, request->from_job);
    Step__Result result = STEP__RESULT__OK;
    if (list->n_names == 0)
        drop_published_by(launch, request->from_job, list->rank);
    for (size_t i = 0; i < list->n_names; i++) {
        struct entry *entry = find_entry(launch, request->from_job, list->names[i]->key);
        if (!is_published_by(entry, request->from_job, list->rank))
            entry = find_entry(launch, "", list->names[i]->key);
        if (is_published_by(entry, request->from_job, list->rank))
            drop_entry(entry);
        else
            result = STEP__RESULT__NOT_FOUND;
    }
    return result;
}

static struct entry *look_up(struct names *names, const Step__Routed *request, const char *key)
{
    const struct launch_names *own = *find_launch(names, request->from_job);
    struct entry *entry = find_entry(own, request->from_job, key);
    if (!entry)
        entry = find_entry(own, "", key);
    for (const struct launch_names *other = names->launches; other && !entry; other = other->next)
        entry = find_entry(other, "", key);
    if (entry && request->lookup->is_private &&
        strcmp(entry->publisher.job, request->from_job) != 0)
        return NULL;
    return entry;
}

/* Returns false, and does nothing, if the lookup must wait. */
static bool try_lookup(struct names *names, const Step__Routed *request)
{
    const Step__Names *list = request->lookup;
    size_t found = 0;
    for (size_t i = 0; i < list->n_names; i++)
        found += look_up(names, request, list->names[i]->key) != NULL;
    if (found < list->wait_for)
        return false;

    /* The answer points into the entries, so those that are read once are freed after it. */
    struct entry **consumed = xcalloc(list->n_names, sizeof(struct entry *));
    size_t consumed_count = 0;
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.names = xcalloc(list->n_names, sizeof(Step__Name *));
    for (size_t i = 0; i < list->n_names; i++) {
        struct entry *entry = look_up(names, request, list->names[i]->key);
        if (!entry)
            continue;
        if (entry->read_once) {
            unlink_entry(entry);
            consumed[consumed_count++] = entry;
        }
        answer.names[answer.n_names++] = &entry->name;
    }
    answer.result = answer.n_names ? STEP__RESULT__OK : STEP__RESULT__NOT_FOUND;
    names->reply(names->arg, request, &answer);
    for (size_t i = 0; i < consumed_count; i++)
        free(consumed[i]);
    free(consumed);
    free(answer.names);
    return true;
}

static void add_waiting(struct names *names, const Step__Routed *request)
{
    struct waiting_lookup **end = &names->waiting;
    while (*end)
        end = &(*end)->next;
    *end = xcalloc(1, sizeof **end);
    (*end)->request = check_oom(frame_copy(&request->base, &(*end)->arena));
}

static void drop_waiting(struct waiting_lookup **place)
{
    struct waiting_lookup *lookup = *place;
    *place = lookup->next;
    arena_release(&lookup->arena);
    free(lookup);
}

static void retry_waiting(struct names *names)
{
    for (struct waiting_lookup **place = &names->waiting; *place;) {
        if (try_lookup(names, (*place)->request))
            drop_waiting(place);
        else
            place = &(*place)->next;
    }
}

void names_serve(struct names *names, const Step__Routed *request)
{
    if (request->body_case == STEP__ROUTED__BODY_LOOKUP) {
        if (!try_lookup(names, request))
            add_waiting(names, request);
        return;
    }
    bool publishes = request->body_case == STEP__ROUTED__BODY_PUBLISH;
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.result = publishes ? publish_names(names, request) : unpublish_names(names, request);
    names->reply(names->arg, request, &answer);
    if (publishes)
        retry_waiting(names);
}

void names_forget_job(struct names *names, const char *job)
{
    drop_published_by(*find_launch(names, job), job, STEP_WHOLE_JOB);
    for (struct waiting_lookup **place = &names->waiting; *place;) {
        if (strcmp((*place)->request->from_job, job) == 0)
            drop_waiting(place);
        else
            place = &(*place)->next;
    }
}

void names_forget_launch(struct names *names, const char *job)
{
    struct launch_names **place = find_launch(names, job);
    struct launch_names *launch = *place;
    if (!launch)
        return;
    *place = launch->next;
    size_t cursor = 0;
    struct entry *entry;
    while ((entry = table_next(&launch->entries, &cursor)))
        free(entry);
    table_release(&launch->entries);
    free(launch->job);
    free(launch);
}

void names_destroy(struct names *names)
{
    while (names->launches)
        names_forget_launch(names, names->launches->job);
    while (names->waiting)
        drop_waiting(&names->waiting);
    free(names);
}

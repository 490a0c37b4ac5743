/* A hash table of names, and a list of the lookups that wait for more. */
#include "daemon/step/kvs/kvs.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/wire/frame.h"

enum {
    MAX_BYTES = 256 * 1024 * 1024
};

struct kvs_entry {
    Step__Name name; /* points into `bytes` */
    bool read_once;
    char bytes[]; /* the key, a NUL, and the value */
};

struct waiting_lookup {
    struct waiting_lookup *next;
    struct arena arena; /* for `request` */
    const Step__Routed *request;
};

struct kvs {
    kvs_reply_fn *reply;
    void *arg;
    struct table entries;
    size_t bytes; /* that the entries take */
    struct waiting_lookup *waiting;
};

struct kvs *kvs_create(kvs_reply_fn *reply, void *arg)
{
    struct kvs *kvs = xcalloc(1, sizeof *kvs);
    kvs->reply = reply;
    kvs->arg = arg;
    return kvs;
}

static void free_lookup(struct waiting_lookup *lookup)
{
    arena_release(&lookup->arena);
    free(lookup);
}

void kvs_destroy(struct kvs *kvs)
{
    size_t cursor = 0;
    struct kvs_entry *entry;
    while ((entry = table_next(&kvs->entries, &cursor)))
        free(entry);
    table_release(&kvs->entries);
    while (kvs->waiting) {
        struct waiting_lookup *lookup = kvs->waiting;
        kvs->waiting = lookup->next;
        free_lookup(lookup);
    }
    free(kvs);
}

static size_t entry_size(const Step__Name *name)
{
    return sizeof(struct kvs_entry) + strlen(name->key) + 1 + name->value.len;
}

/* Returns the entry for the caller to free, or NULL. */
static struct kvs_entry *remove_entry(struct kvs *kvs, const char *key)
{
    struct kvs_entry *entry = table_remove(&kvs->entries, key);
    if (entry)
        kvs->bytes -= entry_size(&entry->name);
    return entry;
}

static void store_name(struct kvs *kvs, const Step__Name *name, const Step__Names *list)
{
    struct kvs_entry *entry = xcalloc(1, entry_size(name));
    char *value = stpcpy(entry->bytes, name->key) + 1;
    if (name->value.len)
        memcpy(value, name->value.data, name->value.len);
    step__name__init(&entry->name);
    entry->name.key = entry->bytes;
    entry->name.value = BYTES(value, name->value.len);
    entry->name.publisher = list->rank;
    entry->read_once = list->read_once;
    /* One request may have a key twice. */
    free(remove_entry(kvs, name->key));
    check_oom_status(table_put(&kvs->entries, entry->bytes, entry));
    kvs->bytes += entry_size(name);
}

/* Stores all of the names or none. */
static Step__Result publish_names(struct kvs *kvs, const Step__Names *list)
{
    size_t bytes = kvs->bytes;
    for (size_t i = 0; i < list->n_names; i++) {
        if (table_get(&kvs->entries, list->names[i]->key))
            return STEP__RESULT__DUPLICATE;
        bytes += entry_size(list->names[i]);
    }
    if (bytes > MAX_BYTES)
        return STEP__RESULT__NO_ROOM;
    for (size_t i = 0; i < list->n_names; i++)
        store_name(kvs, list->names[i], list);
    return STEP__RESULT__OK;
}

static void unpublish_all_of_rank(struct kvs *kvs, uint32_t rank)
{
    /* The table must not change while it is walked, so the entries are listed first. */
    struct kvs_entry **own = xcalloc(kvs->entries.count, sizeof(struct kvs_entry *));
    size_t count = 0;
    size_t cursor = 0;
    struct kvs_entry *entry;
    while ((entry = table_next(&kvs->entries, &cursor)))
        if (entry->name.publisher == rank)
            own[count++] = entry;
    for (size_t i = 0; i < count; i++)
        free(remove_entry(kvs, own[i]->name.key));
    free(own);
}

/* An empty list stands for all that the rank has published. */
static Step__Result unpublish_names(struct kvs *kvs, const Step__Names *list)
{
    Step__Result result = STEP__RESULT__OK;
    if (list->n_names == 0)
        unpublish_all_of_rank(kvs, list->rank);
    for (size_t i = 0; i < list->n_names; i++) {
        const struct kvs_entry *entry = table_get(&kvs->entries, list->names[i]->key);
        if (entry && entry->name.publisher == list->rank)
            free(remove_entry(kvs, entry->name.key));
        else
            result = STEP__RESULT__NOT_FOUND;
    }
    return result;
}

static bool can_answer_lookup(const struct kvs *kvs, const Step__Names *list)
{
    size_t found = 0;
    for (size_t i = 0; i < list->n_names; i++)
        if (table_get(&kvs->entries, list->names[i]->key))
            found++;
    return found >= list->wait_for;
}

static void answer_lookup(struct kvs *kvs, const Step__Routed *request)
{
    const Step__Names *list = request->lookup;
    /* The answer points into the entries, so those that are read once are freed after it. */
    struct kvs_entry **consumed = xcalloc(list->n_names, sizeof(struct kvs_entry *));
    size_t consumed_count = 0;
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.names = xcalloc(list->n_names, sizeof(Step__Name *));
    for (size_t i = 0; i < list->n_names; i++) {
        struct kvs_entry *entry = table_get(&kvs->entries, list->names[i]->key);
        if (!entry)
            continue;
        if (entry->read_once)
            consumed[consumed_count++] = remove_entry(kvs, entry->name.key);
        answer.names[answer.n_names++] = &entry->name;
    }
    answer.result = answer.n_names ? STEP__RESULT__OK : STEP__RESULT__NOT_FOUND;
    kvs->reply(kvs->arg, request, &answer);
    for (size_t i = 0; i < consumed_count; i++)
        free(consumed[i]);
    free(consumed);
    free(answer.names);
}

static void serve_lookup(struct kvs *kvs, const Step__Routed *request)
{
    if (can_answer_lookup(kvs, request->lookup)) {
        answer_lookup(kvs, request);
        return;
    }
    struct waiting_lookup *lookup = xcalloc(1, sizeof *lookup);
    lookup->request = check_oom(frame_copy(&request->base, &lookup->arena));
    lookup->next = kvs->waiting;
    kvs->waiting = lookup;
}

static void retry_waiting_lookups(struct kvs *kvs)
{
    struct waiting_lookup *lookup = kvs->waiting;
    kvs->waiting = NULL;
    while (lookup) {
        struct waiting_lookup *next = lookup->next;
        if (can_answer_lookup(kvs, lookup->request->lookup)) {
            answer_lookup(kvs, lookup->request);
            free_lookup(lookup);
        } else {
            lookup->next = kvs->waiting;
            kvs->waiting = lookup;
        }
        lookup = next;
    }
}

static void reply_with_result(struct kvs *kvs, const Step__Routed *request, Step__Result result)
{
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.result = result;
    kvs->reply(kvs->arg, request, &answer);
}

void kvs_serve(struct kvs *kvs, const Step__Routed *request)
{
    switch (request->body_case) {
    case STEP__ROUTED__BODY_LOOKUP:
        serve_lookup(kvs, request);
        break;
    case STEP__ROUTED__BODY_PUBLISH:
        reply_with_result(kvs, request, publish_names(kvs, request->publish));
        retry_waiting_lookups(kvs);
        break;
    case STEP__ROUTED__BODY_UNPUBLISH:
        reply_with_result(kvs, request, unpublish_names(kvs, request->unpublish));
        break;
    default:
        break;
    }
}

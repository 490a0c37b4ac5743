#include "daemon/step/kvs/kvs.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/wire/frame.h"

enum {
    MAX_BYTES = 256 * 1024 * 1024
};

struct entry {
    Step__Name name;
    bool read_once;
    size_t size;
    char bytes[]; /* the key, then the value */
};

struct waiter {
    struct waiter *next;
    struct arena arena;
    const Step__Routed *question;
};

struct names {
    struct exchange *exchange;
    struct table entries;
    size_t bytes;
    struct waiter *waiters;
};

struct names *names_create(struct exchange *exchange)
{
    struct names *names = xcalloc(1, sizeof *names);
    names->exchange = exchange;
    return names;
}

static void free_waiter(struct waiter *waiter)
{
    arena_release(&waiter->arena);
    free(waiter);
}

void names_destroy(struct names *names)
{
    size_t cursor = 0;
    for (struct entry *entry; (entry = table_next(&names->entries, &cursor));)
        free(entry);
    table_release(&names->entries);
    for (struct waiter *waiter; (waiter = names->waiters);) {
        names->waiters = waiter->next;
        free_waiter(waiter);
    }
    free(names);
}

static void reply(struct names *names, const Step__Routed *question, Step__Result result)
{
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.result = result;
    exchange_answer(names->exchange, question->from, question->id, &answer);
}

static size_t size_of(const Step__Name *name)
{
    return sizeof(struct entry) + strlen(name->key) + 1 + name->value.len;
}

static struct entry *take_out(struct names *names, const char *key)
{
    struct entry *entry = table_remove(&names->entries, key);
    if (entry)
        names->bytes -= entry->size;
    return entry;
}

static void store(struct names *names, const Step__Name *name, const Step__Names *list)
{
    struct entry *entry = xcalloc(1, size_of(name));
    char *value = stpcpy(entry->bytes, name->key) + 1;
    if (name->value.len)
        memcpy(value, name->value.data, name->value.len);
    step__name__init(&entry->name);
    entry->name.key = entry->bytes;
    entry->name.value = BYTES(value, name->value.len);
    entry->name.publisher = list->rank;
    entry->read_once = list->read_once;
    entry->size = size_of(name);
    free(take_out(names, name->key));
    check_oom_status(table_put(&names->entries, entry->bytes, entry));
    names->bytes += entry->size;
}

static Step__Result publish(struct names *names, const Step__Names *list)
{
    size_t bytes = names->bytes;
    for (size_t i = 0; i < list->n_names; i++) {
        if (table_get(&names->entries, list->names[i]->key))
            return STEP__RESULT__DUPLICATE;
        bytes += size_of(list->names[i]);
    }
    if (bytes > MAX_BYTES)
        return STEP__RESULT__NO_ROOM;
    for (size_t i = 0; i < list->n_names; i++)
        store(names, list->names[i], list);
    return STEP__RESULT__OK;
}

static void unpublish_all(struct names *names, uint32_t rank)
{
    struct entry **own = xcalloc(names->entries.count, sizeof(struct entry *));
    size_t count = 0;
    size_t cursor = 0;
    for (struct entry *entry; (entry = table_next(&names->entries, &cursor));)
        if (entry->name.publisher == rank)
            own[count++] = entry;
    while (count--)
        free(take_out(names, own[count]->bytes));
    free(own);
}

/* No keys mean all that the rank has published. */
static Step__Result unpublish(struct names *names, const Step__Names *list)
{
    Step__Result result = STEP__RESULT__OK;
    if (list->n_names == 0)
        unpublish_all(names, list->rank);
    for (size_t i = 0; i < list->n_names; i++) {
        const struct entry *entry = table_get(&names->entries, list->names[i]->key);
        if (entry && entry->name.publisher == list->rank)
            free(take_out(names, entry->bytes));
        else
            result = STEP__RESULT__NOT_FOUND;
    }
    return result;
}

static bool can_answer(const struct names *names, const Step__Names *list)
{
    size_t found = 0;
    for (size_t i = 0; i < list->n_names; i++)
        found += table_get(&names->entries, list->names[i]->key) != NULL;
    return found >= list->wait_for;
}

static void answer_lookup(struct names *names, const Step__Routed *question)
{
    const Step__Names *list = question->lookup;
    struct entry **used_up = xcalloc(list->n_names, sizeof(struct entry *));
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.names = xcalloc(list->n_names, sizeof(Step__Name *));
    for (size_t i = 0; i < list->n_names; i++) {
        struct entry *entry = table_get(&names->entries, list->names[i]->key);
        if (entry && entry->read_once)
            used_up[answer.n_names] = take_out(names, entry->bytes);
        if (entry)
            answer.names[answer.n_names++] = &entry->name;
    }
    answer.result = answer.n_names ? STEP__RESULT__OK : STEP__RESULT__NOT_FOUND;
    exchange_answer(names->exchange, question->from, question->id, &answer);
    for (size_t i = 0; i < answer.n_names; i++)
        free(used_up[i]);
    free(used_up);
    free(answer.names);
}

static void look_up(struct names *names, const Step__Routed *question)
{
    if (can_answer(names, question->lookup)) {
        answer_lookup(names, question);
        return;
    }
    struct waiter *waiter = xcalloc(1, sizeof *waiter);
    waiter->question = check_oom(frame_copy(&question->base, &waiter->arena));
    waiter->next = names->waiters;
    names->waiters = waiter;
}

static void wake_waiters(struct names *names)
{
    struct waiter *waiter = names->waiters;
    names->waiters = NULL;
    for (struct waiter *next; waiter; waiter = next) {
        next = waiter->next;
        if (can_answer(names, waiter->question->lookup)) {
            answer_lookup(names, waiter->question);
            free_waiter(waiter);
        } else {
            waiter->next = names->waiters;
            names->waiters = waiter;
        }
    }
}

void names_serve(struct names *names, const Step__Routed *question)
{
    if (question->body_case == STEP__ROUTED__BODY_LOOKUP) {
        look_up(names, question);
    } else if (question->body_case == STEP__ROUTED__BODY_UNPUBLISH) {
        reply(names, question, unpublish(names, question->unpublish));
    } else if (question->body_case == STEP__ROUTED__BODY_PUBLISH) {
        reply(names, question, publish(names, question->publish));
        wake_waiters(names);
    }
}

/* A name's value travels as libpmix packs it. */
#include "daemon/step/pmix/pmix_names.h"

#include <stdlib.h>

#include "daemon/step/pmix/pmix_upcall.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static struct upcall *create_request(Step__Routed__BodyCase kind, const pmix_proc_t *proc,
                                     struct info_list info, size_t max_names, void *cbdata)
{
    struct upcall *upcall = pmix_upcall_create(proc->rank, info, cbdata);
    Step__Names *names = pmix_upcall_alloc(upcall, sizeof *names);
    const pmix_value_t *range = pmix_info_find(info, PMIX_RANGE);
    step__names__init(names);
    names->rank = proc->rank;
    names->names = pmix_upcall_alloc(upcall, max_names * sizeof(Step__Name *));
    names->is_private = range && (range->data.range == PMIX_RANGE_NAMESPACE ||
                                  range->data.range == PMIX_RANGE_PROC_LOCAL);
    upcall->request.body_case = kind;
    upcall->request.publish = names; /* `lookup` and `unpublish` are the same member */
    return upcall;
}

static Step__Name *add_name(struct upcall *upcall, const char *key)
{
    Step__Names *names = upcall->request.publish;
    Step__Name *name = pmix_upcall_alloc(upcall, sizeof *name);
    step__name__init(name);
    name->key = pmix_upcall_strdup(upcall, key);
    names->names[names->n_names++] = name;
    return name;
}

/* `keys` may be NULL. */
static struct upcall *request_keys(Step__Routed__BodyCase kind, const pmix_proc_t *proc,
                                   char **keys, struct info_list info, void *cbdata)
{
    size_t count = 0;
    while (keys && keys[count])
        count++;
    struct upcall *upcall = create_request(kind, proc, info, count, cbdata);
    for (size_t i = 0; i < count; i++)
        add_name(upcall, keys[i]);
    return upcall;
}

/* PMIx_Publish has the names and the options for them in one list. */
static bool is_publish_option(const char *key)
{
    static const char *const options[] = {
        PMIX_RANGE,          PMIX_PERSISTENCE,   PMIX_TIMEOUT,
        PMIX_USERID,         PMIX_GRPID,         PMIX_ACCESS_PERMISSIONS,
        PMIX_ACCESS_USERIDS, PMIX_ACCESS_GRPIDS, NULL};
    return text_is_one_of(key, options);
}

static void read_persistence(Step__Names *names, struct info_list info)
{
    const pmix_value_t *value = pmix_info_find(info, PMIX_PERSISTENCE);
    pmix_persistence_t persistence = value ? value->data.persist : PMIX_PERSIST_APP;
    names->read_once = persistence == PMIX_PERSIST_FIRST_READ;
    names->outlives_job = persistence != PMIX_PERSIST_APP && persistence != PMIX_PERSIST_PROC;
}

static pmix_status_t on_publish(const pmix_proc_t *proc, const pmix_info_t *items, size_t count,
                                pmix_op_cbfunc_t done, void *cbdata)
{
    struct info_list info = {items, count};
    struct upcall *upcall = create_request(STEP__ROUTED__BODY_PUBLISH, proc, info, count, cbdata);
    read_persistence(upcall->request.publish, info);
    for (size_t i = 0; i < count; i++) {
        struct buffer packed = {0};
        if (is_publish_option(items[i].key))
            continue;
        pmix_status_t status = pmix_info_pack(&items[i], &packed);
        if (status != PMIX_SUCCESS) {
            pmix_upcall_destroy(upcall);
            return status;
        }
        add_name(upcall, items[i].key)->value = pmix_upcall_keep(upcall, &packed);
    }
    upcall->done.op = done;
    return pmix_upcall_post_request(upcall);
}

static void complete_lookup(struct upcall *upcall, const Step__Answer *answer)
{
    pmix_pdata_t *found = xcalloc(answer->n_names, sizeof *found);
    struct buffer values = {0};
    size_t count = 0;
    for (size_t i = 0; i < answer->n_names; i++) {
        const Step__Name *name = answer->names[i];
        pmix_info_unpack(name->value, &values);
        pmix_data_array_t list = pmix_info_array(&values);
        if (list.size <= count || !name->publisher)
            continue;
        found[count].proc = pmix_info_proc(name->publisher->job, name->publisher->rank);
        text_copy(found[count].key, sizeof found[count].key, name->key);
        found[count++].value = ((pmix_info_t *)list.array)[list.size - 1].value;
    }
    upcall->done.lookup(pmix_upcall_status(answer), found, count, upcall->cbdata);
    pmix_info_release(&values);
    free(found);
    pmix_upcall_destroy(upcall);
}

static pmix_status_t on_lookup(const pmix_proc_t *proc, char **keys, const pmix_info_t *items,
                               size_t count, pmix_lookup_cbfunc_t done, void *cbdata)
{
    struct info_list info = {items, count};
    struct upcall *upcall = request_keys(STEP__ROUTED__BODY_LOOKUP, proc, keys, info, cbdata);
    Step__Names *names = upcall->request.lookup;
    /* PMIX_WAIT is a number of keys, of which 0 stands for all, or else a flag. */
    uint32_t wanted = pmix_info_number(info, PMIX_WAIT);
    if (pmix_info_flag(info, PMIX_WAIT))
        names->wait_for = wanted && wanted < names->n_names ? wanted : (uint32_t)names->n_names;
    upcall->complete = complete_lookup;
    upcall->done.lookup = done;
    return pmix_upcall_post_request(upcall);
}

static pmix_status_t on_unpublish(const pmix_proc_t *proc, char **keys, const pmix_info_t *items,
                                  size_t count, pmix_op_cbfunc_t done, void *cbdata)
{
    struct upcall *upcall = request_keys(STEP__ROUTED__BODY_UNPUBLISH, proc, keys,
                                         (struct info_list){items, count}, cbdata);
    upcall->done.op = done;
    return pmix_upcall_post_request(upcall);
}

void pmix_names_fill(pmix_server_module_t *module)
{
    module->publish = on_publish;
    module->lookup = on_lookup;
    module->unpublish = on_unpublish;
}

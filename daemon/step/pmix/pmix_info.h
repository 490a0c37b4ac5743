/* libpmix's functions, and lists of its pmix_info_t, in which it takes and gives nearly everything.
 *
 * A list is built by hand, in a buffer. PMIx's own list functions copy every nested array twice,
 * and differ between the versions that we run against. */
#pragma once

#include <pmix.h>
#include <pmix_server.h>

#include "proto/step/message.h"
#include "proto/util/buffer.h"

/* What every version from 4.2 on has, less the "PMIx_". The headers' macros call others. */
#define PMIX_LIBRARY_FUNCTIONS(EACH)                                                               \
    EACH(Data_load)                                                                                \
    EACH(Data_pack)                                                                                \
    EACH(Data_unpack)                                                                              \
    EACH(Error_string)                                                                             \
    EACH(Get_version)                                                                              \
    EACH(Info_load)                                                                                \
    EACH(Notify_event)                                                                             \
    EACH(Value_destruct)                                                                           \
    EACH(server_deregister_client)                                                                 \
    EACH(server_deregister_nspace)                                                                 \
    EACH(server_dmodex_request)                                                                    \
    EACH(server_generate_cpuset_string)                                                            \
    EACH(server_generate_locality_string)                                                          \
    EACH(server_init)                                                                              \
    EACH(server_register_client)                                                                   \
    EACH(server_register_nspace)                                                                   \
    EACH(server_setup_fork)

#define PMIX_LIBRARY_POINTER(name) __typeof__(PMIx_##name) *name; // NOLINT(bugprone-macro-*)
/* All NULL until pmix_library_start. */
extern struct pmix_library {
    PMIX_LIBRARY_FUNCTIONS(PMIX_LIBRARY_POINTER)
} libpmix;

/* A list that libpmix has passed to us. */
struct info_list {
    const pmix_info_t *items;
    size_t count;
};

/* Returns NULL if the key isn't there. */
const pmix_value_t *pmix_info_find(struct info_list list, const char *key);
/* A flag is true if it is there at all, unless it is a false boolean. */
bool pmix_info_flag(struct info_list list, const char *key);
/* Returns NULL unless it is a string. */
const char *pmix_info_string(struct info_list list, const char *key);
/* Returns 0 for anything but a positive number. */
uint32_t pmix_info_number(struct info_list list, const char *key);

/* Returns a new item for the caller to give a value. It moves when the next is added. */
pmix_info_t *pmix_info_add_empty(struct buffer *list, const char *key);
/* These copy the value. */
void pmix_info_add(struct buffer *list, const char *key, const void *value, pmix_data_type_t type);
void pmix_info_add_string(struct buffer *list, const char *key, const char *text);
void pmix_info_add_uint32(struct buffer *list, const char *key, uint32_t number);
/* This takes the memory of `items`, which has `count` of that type. */
void pmix_info_add_array(struct buffer *list, const char *key, pmix_data_type_t type, void *items,
                         size_t count);
/* The result points into the list. */
pmix_data_array_t pmix_info_array(const struct buffer *list);
void pmix_info_release(struct buffer *list);

/* Appends the item as libpmix packs it. Such bytes can be joined, and sent to another node. */
pmix_status_t pmix_info_pack(const pmix_info_t *info, struct buffer *out);
/* Adds to the list all the items that were packed. */
void pmix_info_unpack(ProtobufCBinaryData packed, struct buffer *list);
/* Returns a copy for libpmix to unpack. The caller frees its `base_ptr`. */
pmix_data_buffer_t pmix_info_load_bytes(const void *data, size_t size);

pmix_proc_t pmix_info_proc(const char *job, pmix_rank_t rank);

/* Either thread may call these. */
#include "daemon/step/pmix/pmix_info.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/util/text.h"

struct pmix_library libpmix;

const pmix_value_t *pmix_info_find(struct info_list list, const char *key)
{
    for (size_t i = 0; i < list.count; i++)
        if (strcmp(list.items[i].key, key) == 0)
            return &list.items[i].value;
    return NULL;
}

bool pmix_info_flag(struct info_list list, const char *key)
{
    const pmix_value_t *value = pmix_info_find(list, key);
    return value && (value->type != PMIX_BOOL || value->data.flag);
}

const char *pmix_info_string(struct info_list list, const char *key)
{
    const pmix_value_t *value = pmix_info_find(list, key);
    return value && value->type == PMIX_STRING ? value->data.string : NULL;
}

uint32_t pmix_info_number(struct info_list list, const char *key)
{
    const pmix_value_t *value = pmix_info_find(list, key);
    if (!value)
        return 0;
    bool is_number = value->type == PMIX_INT || value->type == PMIX_INT32 ||
                     value->type == PMIX_UINT || value->type == PMIX_UINT32;
    return is_number && value->data.integer > 0 ? (uint32_t)value->data.integer : 0;
}

pmix_info_t *pmix_info_add_empty(struct buffer *list, const char *key)
{
    pmix_info_t *info = memset(check_oom(buffer_extend(list, sizeof *info)), 0, sizeof *info);
    text_copy(info->key, sizeof info->key, key);
    return info;
}

void pmix_info_add(struct buffer *list, const char *key, const void *value, pmix_data_type_t type)
{
    libpmix.Info_load(pmix_info_add_empty(list, key), key, value, type);
}

void pmix_info_add_string(struct buffer *list, const char *key, const char *text)
{
    pmix_info_add(list, key, text, PMIX_STRING);
}

void pmix_info_add_uint32(struct buffer *list, const char *key, uint32_t number)
{
    pmix_info_add(list, key, &number, PMIX_UINT32);
}

void pmix_info_add_array(struct buffer *list, const char *key, pmix_data_type_t type, void *items,
                         size_t count)
{
    pmix_data_array_t *array = xcalloc(1, sizeof *array);
    *array = (pmix_data_array_t){.type = type, .size = count, .array = items};
    pmix_info_add_empty(list, key)->value =
        (pmix_value_t){.type = PMIX_DATA_ARRAY, .data.darray = array};
}

pmix_data_array_t pmix_info_array(const struct buffer *list)
{
    return (pmix_data_array_t){
        .type = PMIX_INFO, .size = list->size / sizeof(pmix_info_t), .array = list->data};
}

void pmix_info_release(struct buffer *list)
{
    pmix_data_array_t array = pmix_info_array(list);
    for (size_t i = 0; i < array.size; i++)
        libpmix.Value_destruct(&((pmix_info_t *)array.array)[i].value);
    buffer_release(list);
}

pmix_status_t pmix_info_pack(const pmix_info_t *info, struct buffer *out)
{
    pmix_data_buffer_t packed = {0};
    pmix_status_t status = libpmix.Data_pack(NULL, &packed, (void *)info, 1, PMIX_INFO);
    if (status == PMIX_SUCCESS)
        check_oom_status(buffer_append(out, packed.base_ptr, packed.bytes_used));
    free(packed.base_ptr);
    return status;
}

pmix_data_buffer_t pmix_info_load_bytes(const void *data, size_t size)
{
    pmix_data_buffer_t buffer = {0};
    if (size) {
        pmix_byte_object_t bytes = {.bytes = memcpy(xcalloc(size, 1), data, size), .size = size};
        libpmix.Data_load(&buffer, &bytes);
    }
    return buffer;
}

void pmix_info_unpack(ProtobufCBinaryData packed, struct buffer *list)
{
    pmix_data_buffer_t buffer = pmix_info_load_bytes(packed.data, packed.len);
    while (packed.len && buffer.unpack_ptr < buffer.pack_ptr) {
        pmix_info_t info = {0};
        if (libpmix.Data_unpack(NULL, &buffer, &info, &(int32_t){1}, PMIX_INFO) != PMIX_SUCCESS)
            break;
        *pmix_info_add_empty(list, "") = info;
    }
    free(buffer.base_ptr);
}

pmix_proc_t pmix_info_proc(const char *job, pmix_rank_t rank)
{
    pmix_proc_t proc = {.rank = rank};
    text_copy(proc.nspace, sizeof proc.nspace, job);
    return proc;
}

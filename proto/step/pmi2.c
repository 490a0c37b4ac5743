/* This only parses and formats. The server that answers the requests is in daemon/step. */
#include "proto/step/pmi2.h"

#include <stdio.h>
#include <string.h>

#include "proto/map/facts.h"
#include "proto/util/text.h"

/* Slurm's library puts the spaces after the digits, and MPICH's before. */
static int64_t read_length(const char *data)
{
    char header[PMI2_HEADER_SIZE + 1] = "";
    memcpy(header, data, PMI2_HEADER_SIZE);
    if (strspn(header, TEXT_DIGITS " ") != PMI2_HEADER_SIZE)
        return -1;
    return text_number(text_trim(header), PMI2_MAX_LENGTH);
}

/* Undoubles the value in place, and ends it with a NUL. Returns what follows it, or NULL. */
static char *cut_value(char *value, const char *end)
{
    char *out = value;
    for (char *in = value; in < end; in++) {
        if (*in == ';' && (in + 1 == end || in[1] != ';')) {
            *out = '\0';
            return in + 1;
        }
        in += *in == ';';
        *out++ = *in;
    }
    return NULL;
}

ssize_t pmi2_parse(char *data, size_t size, struct pmi2_request *request)
{
    if (size < PMI2_HEADER_SIZE)
        return 0;
    int64_t length = read_length(data);
    if (length <= 0)
        return -1;
    if (size - PMI2_HEADER_SIZE < (size_t)length)
        return 0;
    char *next = data + PMI2_HEADER_SIZE;
    const char *end = next + length;
    if (memchr(next, '\0', (size_t)length))
        return -1;
    while (next < end) {
        char *equals = memchr(next, '=', (size_t)(end - next));
        if (!equals || equals == next || memchr(next, ';', (size_t)(equals - next)))
            return -1;
        *equals = '\0';
        struct pmi2_field field = {next, equals + 1};
        next = cut_value(equals + 1, end);
        if (!next || buffer_append(&request->fields, &field, sizeof field) < 0)
            return -1;
    }
    return PMI2_HEADER_SIZE + length;
}

const char *pmi2_field(const struct pmi2_request *request, const char *name)
{
    const struct pmi2_field *fields = (const void *)request->fields.data;
    for (size_t i = 0; i < request->fields.size / sizeof *fields; i++)
        if (strcmp(fields[i].name, name) == 0)
            return fields[i].value;
    return "";
}

/* Each key is followed by its value, and each "subcmd" by the fields of that program. */
const char *pmi2_read_spawn(const struct pmi2_request *request, struct spawn_builder *builder)
{
    const struct pmi2_field *fields = (const void *)request->fields.data;
    const char *refused = NULL;
    for (size_t i = 1; i < request->fields.size / sizeof *fields; i++) {
        const char *name = fields[i].name;
        const char *value = fields[i].value;
        const char *previous = fields[i - 1].value;
        if (text_after(name, "ppval")) {
            spawn_add_preput(builder, previous, value);
        } else if (strcmp(name, "maxprocs") == 0) {
            int64_t size = text_number(value, FACTS_MAX_RANKS);
            spawn_begin_app(builder, previous, size < 0 ? UINT32_MAX : (uint32_t)size);
        } else if (builder->app && text_after(name, "argv")) {
            spawn_add_argument(builder, value);
        } else if (builder->app && text_after(name, "infoval") &&
                   !spawn_set_option(builder, previous, value)) {
            refused = previous;
        }
    }
    return refused;
}

void pmi2_add_field(struct buffer *message, const char *name, const char *value)
{
    buffer_format(message, "%*s%s=", message->size ? 0 : PMI2_HEADER_SIZE, "", name);
    for (; *value; value++) {
        if (*value == ';')
            buffer_add_char(message, ';');
        buffer_add_char(message, *value);
    }
    buffer_add_char(message, ';');
}

int pmi2_finish(struct buffer *message)
{
    if (message->failed || message->size - PMI2_HEADER_SIZE > PMI2_MAX_LENGTH)
        return -1;
    char header[24];
    snprintf(header, sizeof header, "%-6zu", message->size - PMI2_HEADER_SIZE);
    memcpy(message->data, header, PMI2_HEADER_SIZE);
    return 0;
}

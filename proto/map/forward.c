/* What is copied from the publishing shell: each variable becomes a rule that holds its value. */
#include <string.h>
#include <unistd.h>

#include "proto/map/builtin.h"
#include "proto/map/reading.h"
#include "proto/map/template.h"
#include "proto/util/suggest.h"

const struct env *reader_head(struct map_reader *reader)
{
    if (!reader->options.head)
        reader->options.head = reader->own_head = env_create(environ);
    return reader->options.head;
}

bool reader_is_local_name(struct map_reader *reader, const char *name)
{
    if (globs_are_empty(&reader->never_forwarded))
        globs_add_all(&reader->never_forwarded, builtin_never_forwarded);
    return globs_match(&reader->never_forwarded, name) || globs_failed(&reader->never_forwarded);
}

static int capture_name(void *arg, const char *name, struct error *error)
{
    struct map_reader *reader = arg;
    const struct map_reader_options *options = &reader->options;
    const char *value = env_get(options->unmapped ? options->unmapped : options->head, name);
    if (!value || table_get(&reader->decided, name) || reader_is_local_name(reader, name))
        return 0;
    return reader_emit(
        reader, (struct map_rule){.kind = MAP_FALLBACK, .name = name, .value = value}, error);
}

int reader_capture(struct map_reader *reader, const char *template, struct error *error)
{
    struct error left_to_map;
    if (!reader_head(reader))
        return error_no_memory(error);
    if (template_scan(template, NULL, NULL, &left_to_map) < 0)
        return 0;
    return template_scan(template, capture_name, reader, error);
}

static int refuse_unset(const struct env *head, const char *name, struct error *error)
{
    struct suggestion nearest = {.typed = name};
    size_t cursor = 0;
    for (struct env_variable variable; env_next(head, &cursor, &variable);)
        suggest_offer(&nearest, variable.name);
    const char *remedy = strpbrk(name, ", ") ? "; forward each name by itself"
                         : *nearest.hint     ? nearest.hint
                                             : "; export it first";
    return error_set(error, "can't forward %.80s: it is not set here%s", name, remedy);
}

int reader_forward_name(struct map_reader *reader, const char *name, bool required,
                        struct error *error)
{
    const struct env *head = reader_head(reader);
    if (!head)
        return error_no_memory(error);
    struct map_rule rule = {.kind = MAP_FORWARD, .name = name, .value = env_get(head, name)};
    if (!rule.value)
        return required ? refuse_unset(head, name, error) : 0;
    return reader_emit(reader, rule, error);
}

static int forward_matches(struct map_reader *reader, const char *glob, struct globs *wanted,
                           struct error *error)
{
    const char *left_out = NULL;
    bool copied = false;
    size_t cursor = 0;
    for (struct env_variable variable; env_next(reader->options.head, &cursor, &variable);) {
        if (!*variable.name || !globs_match(wanted, variable.name))
            continue;
        if (reader_is_local_name(reader, variable.name)) {
            left_out = variable.name;
            continue;
        }
        struct map_rule rule = {
            .kind = MAP_FORWARD, .name = variable.name, .value = variable.value, .glob = glob};
        if (reader_emit(reader, rule, error) < 0)
            return -1;
        copied = true;
    }
    if (!copied && left_out)
        reader_warn(reader,
                    "forward %.80s copies nothing: a glob leaves out what belongs to one node or "
                    "launcher; to copy %.80s, name it",
                    glob, left_out);
    return 0;
}

int reader_forward(struct map_reader *reader, const char *glob, struct error *error)
{
    if (glob_check(glob, error) < 0)
        return error_set(error, "forward: %s", error->text);
    if (glob_is_plain(glob))
        return reader_forward_name(reader, glob, true, error);
    if (!reader_head(reader))
        return error_no_memory(error);

    struct globs wanted = {0};
    globs_add(&wanted, glob, 1);
    int result = forward_matches(reader, glob, &wanted, error);
    if (globs_release(&wanted) < 0 || globs_failed(&reader->never_forwarded))
        return error_no_memory(error);
    return result;
}

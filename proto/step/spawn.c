/* The lists grow in buffers, and move to the arena when they are whole. */
#include "proto/step/spawn.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/util/program.h"
#include "proto/util/text.h"

static char *keep_text(struct spawn_builder *builder, const char *text)
{
    return check_oom(arena_strdup(builder->arena, text));
}

static void *keep_buffer(struct spawn_builder *builder, struct buffer *buffer)
{
    void *kept = check_oom(arena_alloc(builder->arena, buffer->size + 1));
    memcpy(kept, xbuffer_text(buffer), buffer->size + 1);
    buffer_release(buffer);
    return kept;
}

static void *new_message(struct spawn_builder *builder, const ProtobufCMessageDescriptor *type)
{
    void *message = check_oom(arena_alloc(builder->arena, type->sizeof_message));
    type->message_init(message);
    return message;
}

void spawn_add_preput(struct spawn_builder *builder, const char *key, const char *value)
{
    Step__Name *name = new_message(builder, &step__name__descriptor);
    name->key = keep_text(builder, key);
    name->value = BYTES(keep_text(builder, value), strlen(value));
    buffer_append(&builder->preput, &name, sizeof(Step__Name *));
}

static void end_app(struct spawn_builder *builder)
{
    if (!builder->app)
        return;
    Step__App *app = builder->app->app;
    app->argv.len = builder->argv.size;
    app->argv.data = keep_buffer(builder, &builder->argv);
    app->n_changes = builder->changes.size / sizeof(Step__Change *);
    app->changes = keep_buffer(builder, &builder->changes);
}

void spawn_begin_app(struct spawn_builder *builder, const char *program, uint32_t size)
{
    end_app(builder);
    builder->app = new_message(builder, &step__spawn_app__descriptor);
    builder->app->app = new_message(builder, &step__app__descriptor);
    builder->app->app->size = size;
    buffer_append(&builder->apps, &builder->app, sizeof(Step__SpawnApp *));
    spawn_add_argument(builder, program);
}

void spawn_add_argument(struct spawn_builder *builder, const char *word)
{
    buffer_append(&builder->argv, word, strlen(word) + 1);
}

bool spawn_add_change(struct spawn_builder *builder, Step__Change__Kind kind, const char *name,
                      const char *value, char separator)
{
    if (!name || !*name || strchr(name, '='))
        return false;
    Step__Change *change = new_message(builder, &step__change__descriptor);
    change->kind = kind;
    change->name = keep_text(builder, name);
    if (value)
        change->value = BYTES(keep_text(builder, value), strlen(value));
    change->separator = (unsigned char)separator;
    buffer_append(&builder->changes, &change, sizeof(Step__Change *));
    return true;
}

bool spawn_add_setting(struct spawn_builder *builder, Step__Change__Kind kind, const char *setting)
{
    char *name = keep_text(builder, setting);
    char *equals = strchr(name, '=');
    if (!equals)
        return false;
    *equals = '\0';
    return spawn_add_change(builder, kind, name, equals + 1, '\0');
}

/* Open MPI's form has a line for each variable. */
static bool add_settings(struct spawn_builder *builder, char *lines)
{
    bool are_valid = true;
    while (lines) {
        const char *line = strsep(&lines, "\n");
        if (*line)
            are_valid &= spawn_add_setting(builder, STEP__CHANGE__KIND__SET, line);
    }
    return are_valid;
}

/* Reads "2:node", and leaves what follows it. */
static bool read_per_host(Step__SpawnApp *app, char **rest)
{
    int64_t count = text_number(strsep(rest, ":"), STEP_MAX_LOCAL_RANKS);
    const char *unit = strsep(rest, ":");
    app->per_host = count > 0 ? (uint32_t)count : 0;
    return count > 0 && unit && strcasecmp(unit, "node") == 0;
}

/* As mpirun's --map-by, such as "node:oversubscribe" or "ppr:2:node". */
static bool read_mapping(Step__SpawnApp *app, char *rest)
{
    while (rest) {
        const char *word = strsep(&rest, ":,");
        if (strcasecmp(word, "ppr") == 0) {
            if (!read_per_host(app, &rest))
                return false;
        } else if (strcasecmp(word, "node") == 0) {
            app->cyclic = true;
        } else if (strcasecmp(word, "oversubscribe") == 0) {
            app->may_oversubscribe = true;
        } else if (*word && !text_list_has("slot,core,hwthread", word, strncasecmp)) {
            return false;
        }
    }
    return true;
}

static bool read_binding(Step__App *app, const char *unit)
{
    static const struct {
        const char *name;
        Step__Binding binding;
    } units[] = {
        {"none", STEP__BINDING__BIND_NONE},     {"hwthread", STEP__BINDING__BIND_THREAD},
        {"core", STEP__BINDING__BIND_CORE},     {"numa", STEP__BINDING__BIND_NUMA},
        {"socket", STEP__BINDING__BIND_SOCKET}, {"package", STEP__BINDING__BIND_SOCKET},
    };
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strcasecmp(unit, units[i].name) == 0) {
            app->binding = units[i].binding;
            app->binding_width = 1;
            return true;
        }
    }
    return false;
}

bool spawn_set_option(struct spawn_builder *builder, const char *key, const char *value)
{
    Step__SpawnApp *app = builder->app;
    char *kept = keep_text(builder, value);
    if (strcmp(key, "host") == 0 || strcmp(key, "hosts") == 0)
        app->hosts = kept;
    else if (strcmp(key, "hostfile") == 0)
        app->hostfile = kept;
    else if (strcmp(key, "wdir") == 0)
        app->app->folder = kept;
    else if (strcmp(key, "path") == 0)
        app->app->search_path = kept;
    else if (strcmp(key, "env") == 0)
        return add_settings(builder, kept);
    else if (strcmp(key, "map_by") == 0)
        return read_mapping(app, kept);
    else if (strcmp(key, "ppr") == 0)
        return read_per_host(app, &kept) && read_mapping(app, kept);
    else if (strcmp(key, "bind_to") == 0)
        return read_binding(app->app, value);
    return true;
}

Step__Spawn *spawn_finish(struct spawn_builder *builder, uint32_t rank)
{
    end_app(builder);
    builder->app = NULL;
    Step__Spawn *spawn = new_message(builder, &step__spawn__descriptor);
    spawn->rank = rank;
    spawn->n_apps = builder->apps.size / sizeof(Step__SpawnApp *);
    spawn->apps = keep_buffer(builder, &builder->apps);
    spawn->n_preput = builder->preput.size / sizeof(Step__Name *);
    spawn->preput = keep_buffer(builder, &builder->preput);
    return spawn;
}

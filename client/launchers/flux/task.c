#include "client/launchers/flux/task.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/launchers/start.h"
#include "client/rpc/maps.h"
#include "proto/map/rule.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_BYTES = 32 * 1024 * 1024
};

struct task {
    struct buffer fields;
    size_t read;
    int32_t node_rank;
    int32_t nodes;
    int32_t local_size;
    struct argv command;
    struct env *env;
};

static char *next_field(struct task *task)
{
    if (task->read >= task->fields.size)
        return NULL;
    char *field = task->fields.data + task->read;
    task->read += strlen(field) + 1;
    return field;
}

static int32_t next_number(struct task *task)
{
    return (int32_t)text_number(next_field(task), FACTS_MAX_RANKS);
}

static int read_task(const char *path, struct task *task, struct error *error)
{
    char *field;
    task->fields.cap = MAX_BYTES;
    if (io_read_file(path, &task->fields) < 0)
        return error_set(error, "can't read %s: %m", path);
    task->node_rank = next_number(task);
    task->nodes = next_number(task);
    task->local_size = next_number(task);
    for (int32_t words = next_number(task); words > 0 && (field = next_field(task)); words--)
        argv_add(&task->command, field);
    if (!task->command.count)
        return error_set(error, "Flux's job shell gave no command for the task");
    task->env = check_oom(env_create(NULL));
    while ((field = next_field(task))) {
        const char *name = strsep(&field, "=");
        if (*name)
            env_set(task->env, name, field);
    }
    return 0;
}

static int prepare(const struct task *task, struct injection *injection, struct buffer *out,
                   struct error *error)
{
    static struct env *env;
    const char *ticket = env_get(task->env, TICKET_VARIABLE);
    if (launcher_named("flux")->identify(task->env, injection, error) < 0)
        return -1;
    if (!ticket)
        return error_set(error, TICKET_VARIABLE " was lost on the way; let flux pass it on");
    /* The shell starts its tasks one by one, so they could never all meet to count themselves. */
    injection->facts.node_rank = task->node_rank;
    injection->facts.nodes = task->nodes;
    injection->facts.local_size = task->local_size;
    env = check_oom(env_copy(task->env));
    hooks_disarm(env);
    struct env *wanted = inject_apply(injection, ticket, NULL, env, error);
    if (!wanted || hooks_arm_rank(wanted, ticket, error) < 0)
        return -1;
    if (exec_check_size(task->command.words, check_oom(env_array(wanted)), error) < 0)
        return -1;
    start_list_changes(task->env, wanted, out);
    return out->failed ? error_no_memory(error) : inject_confirm(injection, error);
}

int flux_task_main(const char *path)
{
    static struct task task;
    static struct injection injection;
    struct error error;
    struct buffer out = {0};
    bool ready =
        read_task(path, &task, &error) == 0 && prepare(&task, &injection, &out, &error) == 0;
    if (ready) {
        buffer_format(&out, "=%c", 0);
    } else {
        inject_refuse(&injection, &error);
        start_explain(&injection, &error, &error);
        buffer_release(&out);
        buffer_format(&out, "=%s%c", error.text, 0);
    }
    if (io_write_all(STDOUT_FILENO, out.data, out.size) < 0)
        ready = false;
    buffer_release(&out);
    return ready ? 0 : EXIT_OWN_FAILURE;
}

/* A word that only looks like a reference does no harm. */
static void print_names(const struct map_rule *rule)
{
    puts(rule->name);
    for (const char *at = rule->value; map_rule_expands(rule) && (at = strchr(at, '$'));) {
        at += 1 + (at[1] == '{');
        printf("%.*s\n", (int)strspn(at, TEXT_NAME_BYTES), at);
    }
}

int flux_names_main(const char *path)
{
    static struct task task;
    static struct map_stack stack;
    struct error error;
    if (read_task(path, &task, &error) < 0 ||
        map_stack_fetch(&stack, env_get(task.env, TICKET_VARIABLE), task.env, &error) < 0)
        return EXIT_OWN_FAILURE;
    for (size_t i = 0; i < stack.count; i++)
        for (size_t j = 0; j < map_rule_count(stack.maps[i].map); j++)
            print_names(map_rule_at(stack.maps[i].map, j));
    return 0;
}

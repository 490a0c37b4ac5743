/* hosts_read_file won't do here, because it merges repeats, and refuses names that Hydra takes. */
#include "client/launchers/hydra/host_list.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "proto/util/io.h"
#include "proto/util/table.h"

enum {
    MAX_HOST_FILE_BYTES = 64 * 1024 * 1024
};

/* Cuts `text` up. An entry is a name, perhaps with a count after a colon, options or a comment. */
static bool has_repeat(char *text, const char *separators)
{
    struct table seen = {0};
    const char *previous = "";
    bool found = false;
    char *rest;
    for (char *name = strtok_r(text, separators, &rest); name && !found;
         name = strtok_r(NULL, separators, &rest)) {
        name += strspn(name, " \t");
        name[strcspn(name, ":# \t\r")] = '\0';
        if (!*name || strcmp(name, previous) == 0)
            continue;
        found = table_get(&seen, name) || table_put(&seen, name, name) < 0;
        previous = name;
    }
    table_release(&seen);
    return found;
}

/* mpiexec inherits the copy's descriptor. */
static void replace_pipe(struct argv *command, size_t holder, const char *path,
                         const struct buffer *text)
{
    char copy[32];
    int fd = memfd_create("hosts", 0);
    command->failed |= fd < 0 || io_write_all(fd, text->data, text->size) < 0;
    snprintf(copy, sizeof copy, "/dev/fd/%d", fd);
    command_set_option(command, holder, path, copy);
}

/* `holder` is the word of `command` that has the path, or 0 if a variable names it. */
static bool file_has_repeat(const char *path, struct argv *command, size_t holder)
{
    struct stat status;
    struct buffer text = {.cap = MAX_HOST_FILE_BYTES};
    if (stat(path, &status) < 0)
        return false;
    bool is_pipe = holder && S_ISFIFO(status.st_mode);
    if (!is_pipe && !S_ISREG(status.st_mode))
        return false;
    bool is_read = io_read_file(path, &text) == 0;
    if (is_pipe)
        replace_pipe(command, holder, path, &text);
    bool found = is_read && text.size && has_repeat(text.data, "\n");
    buffer_release(&text);
    return found;
}

bool hydra_repeats_a_host(struct argv *command, command_syntax *syntax, const struct env *env)
{
    struct buffer names = {0};
    bool has_file = false;
    bool found = false;
    for (struct command_app app = {0}; command_next_app(command, syntax, &app);) {
        for (size_t i = app.first; i < app.program; i += syntax(command->words + i)) {
            const char *option = command->words[i];
            const char *value = command_value(command->words + i);
            if (value && command_is_option(option, "host hosts hostlist")) {
                buffer_format(&names, "%s,", value);
            } else if (value && command_is_option(option, "f hostfile machine machinefile")) {
                has_file = true;
                found |= file_has_repeat(value, command, command_value_holder(command, i));
            }
        }
    }
    const char *file = env_get(env, "HYDRA_HOST_FILE");
    if (!file)
        file = env_get(env, "PBS_NODEFILE");
    if (names.size)
        found |= has_repeat(names.data, ",");
    else if (!has_file && file)
        found |= file_has_repeat(file, command, 0);
    command->failed |= names.failed;
    buffer_release(&names);
    return found;
}

/* Values are printed in single quotes. The table says what each shell can't have between those. */
#include "client/cli/shell.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hooks.h"
#include "client/rpc/maps.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

struct shell {
    const char *const *names;
    const char *set;    /* before the name */
    const char *assign; /* between it and the quoted value */
    const char *unset;
    const char *escaped; /* bytes that are safe only outside the quotes, after a backslash */
    const char *newline; /* how to write one between quotes; NULL if eval can't carry it */
};

static const struct shell shells[] = {
    {(const char *const[]){"sh", "bash", "dash", "ksh", "zsh", NULL}, "export ", "=", "unset ", "'",
     "\n"},
    {(const char *const[]){"csh", "tcsh", NULL}, "setenv ", " ", "unsetenv ", "'!\\", NULL},
    {(const char *const[]){"fish", NULL}, "set -gx ", " ", "set -e ", "'\\", "'\\n'"},
};

const struct shell *shell_named(const char *name, struct error *error)
{
    if (!name)
        return &shells[0];
    for (size_t i = 0; i < COUNT_OF(shells); i++)
        if (text_is_one_of(text_basename(name), shells[i].names))
            return &shells[i];
    error_set(error, "--shell is sh, bash, zsh, csh or fish, not '%s'", name);
    return NULL;
}

static int add_assignment(const struct shell *shell, const struct env_variable *variable,
                          struct buffer *code, struct error *error)
{
    if (!shell->newline && strchr(variable->value, '\n'))
        return error_set(error, "%s has a newline, which %s's eval can't carry", variable->name,
                         shell->names[0]);
    buffer_format(code, "%s%s%s'", shell->set, variable->name, shell->assign);
    for (const char *byte = variable->value; *byte; byte++) {
        if (*byte == '\n')
            buffer_add_text(code, shell->newline);
        else if (strchr(shell->escaped, *byte))
            buffer_format(code, "'\\%c'", *byte);
        else
            buffer_add_char(code, *byte);
    }
    buffer_add_text(code, "';\n");
    return 0;
}

static int add_changes(const struct shell *shell, const struct env *from, const struct env *to,
                       struct buffer *code, struct error *error)
{
    struct env_variable change;
    for (size_t cursor = 0; env_next_change(from, to, &cursor, &change);) {
        if (!change.value)
            buffer_format(code, "%s%s;\n", shell->unset, change.name);
        else if (add_assignment(shell, &change, code, error) < 0)
            return -1;
    }
    if (code->failed || env_failed(to))
        return error_no_memory(error);
    return 0;
}

int shell_print_changes(const struct shell *shell, const struct env *from, const struct env *to,
                        struct error *error)
{
    struct buffer code = {0};
    int result = -1;
    if (add_changes(shell, from, to, &code, error) < 0)
        goto out;
    result = io_write_all(STDOUT_FILENO, code.data, code.size);
    if (result < 0)
        error_set(error, "can't write to standard output: %m");
out:
    buffer_release(&code);
    return result;
}

static void print_failure(int status, void *unused)
{
    if (status != 0 && !isatty(STDOUT_FILENO))
        puts("false;");
}

void shell_print_false_on_failure(void)
{
    /* A closed pipe must be an error, so that publish can withdraw the map that nobody got. */
    signal(SIGPIPE, SIG_IGN);
    on_exit(print_failure, NULL);
}

int shell_push_ticket(struct env *env, const char *ticket, struct error *error)
{
    const char *present = env_get(env, TICKET_VARIABLE);
    const char *earlier = env_get(env, EARLIER_TICKETS_VARIABLE);
    if (present && *present) {
        struct buffer stack = {0};
        buffer_format(&stack, "%s%s%s", present, earlier ? "," : "", earlier ? earlier : "");
        env_set_buffer(env, EARLIER_TICKETS_VARIABLE, &stack);
    }
    return hooks_turn_on(env, ticket, error);
}

int shell_pop_ticket(struct env *env, struct error *error)
{
    const char *earlier = env_get(env, EARLIER_TICKETS_VARIABLE);
    char ticket[TICKET_TEXT_SIZE];
    hooks_disarm(env);
    /* In a shell that has loaded the shim, the ticket is emptied and not unset. The shim would put
     * a missing ticket back, as it does after env -i. */
    if (!earlier)
        return getenv(PRELOAD_MARK) ? env_set(env, TICKET_VARIABLE, "") : 0;
    const char *comma = strchr(earlier, ',');
    text_copy(ticket, sizeof ticket, earlier);
    ticket[strcspn(ticket, ",")] = '\0';
    env_set(env, EARLIER_TICKETS_VARIABLE, comma ? comma + 1 : NULL);
    return hooks_turn_on(env, ticket, error);
}

bool shell_drop_ticket(struct env *env, const char *ticket)
{
    const char *earlier = env_get(env, EARLIER_TICKETS_VARIABLE);
    char *list = xstrdup(earlier ? earlier : "");
    struct buffer kept = {0};
    bool found = false;
    char *rest = list;
    while (rest) {
        const char *each = strsep(&rest, ",");
        if (strcmp(each, ticket) == 0)
            found = true;
        else
            buffer_format(&kept, "%s%s", kept.size ? "," : "", each);
    }
    if (found)
        env_set(env, EARLIER_TICKETS_VARIABLE, kept.size ? buffer_text(&kept) : NULL);
    buffer_release(&kept);
    free(list);
    return found;
}

/* rankenv down: ends the daemons that rankenv up started. */
#include "client/cli/launch/daemons.h"
#include "client/cli/verbs.h"
#include "proto/util/program.h"
#include "proto/wire/ticket.h"

static const char about[] =
    "Ends the daemons that rankenv up started, and any launch that is running on them.\n"
    "In a Slurm job it also ends those that linger. It is no error if there are none.";

static void warn_of_missing(const Wire__Membership *outcome)
{
    struct hosts hosts = {0};
    struct buffer names = {0};
    for (size_t i = 0; i < outcome->n_missing; i++) {
        struct contact contact;
        struct error ignored;
        if (contact_parse(outcome->missing[i], &contact, &ignored) == 0)
            hosts_add(&hosts, contact.host, 0, &ignored);
    }
    if (hosts.count && hosts_fold(&hosts, &names) == 0)
        log_error("warning: no answer from %.600s; a daemon that is still there will end by itself",
                  buffer_text(&names));
    buffer_release(&names);
    hosts_release(&hosts);
}

int verb_down(char **args)
{
    const struct option_spec none[] = {{0}};
    args = options_read(
        &(struct command_spec){.verb = "down", .usage = "", .about = about, .options = none}, args,
        NULL);
    if (*args)
        return log_error("down takes no '%s'; it ends all the daemons that are up", *args);

    int status = 0;
    struct arena arena = {0};
    struct buffer up = {0};
    struct buffer lingering = {0};
    daemons_list_up(&up, &lingering);
    /* These end by themselves, and may just have done so. */
    struct error ignored;
    for (size_t i = 0; i < lingering.size / sizeof(uint64_t); i++)
        daemons_shut_down(((const uint64_t *)(void *)lingering.data)[i], &arena, &ignored);
    buffer_release(&lingering);
    const uint64_t *scopes = (const void *)up.data;
    for (size_t i = 0; i < up.size / sizeof *scopes; i++) {
        struct error error;
        const Wire__Membership *outcome = daemons_shut_down(scopes[i], &arena, &error);
        if (outcome)
            warn_of_missing(outcome);
        else
            status = log_error("%s", error.text);
    }
    buffer_release(&up);
    arena_release(&arena);
    return status;
}

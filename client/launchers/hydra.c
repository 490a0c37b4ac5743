/* MPICH's Hydra. It has no agent, so the shim catches its proxy's exec of each rank.
 *
 * The proxy could tell a rank its app and launch on PMI_FD, but would then take it for an MPI
 * program, and kill the job when it exits without MPI_Finalize. So the wrapper leaves a note: an id
 * for the launch, then the size of each app that the command line gives, joined by dashes. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "client/launchers/launcher.h"
#include "client/rank/shim.h"
#include "proto/base/text.h"

static void disarm(struct env *env)
{
    env_unset(env, SHIM_NOTE_VARIABLE);
}

/* The last app needs no size, and one without -n makes the rest unknown. */
static void note_apps(const struct command *command, struct buffer *note)
{
    int64_t size = -1;
    for (size_t i = 1; i < command->count; i++) {
        const char *word = command->argv[i];
        if (text_is_one_of(word, (const char *[]){"-configfile", "--configfile", NULL}))
            return;
        if (size < 0 && text_is_one_of(word, (const char *[]){"-n", "-np", "--n", "--np", NULL}))
            size = text_number(command->argv[i + 1], FACTS_MOST_RANKS);
        if (strcmp(word, ":") != 0)
            continue;
        if (size < 0)
            return;
        buffer_format(note, "-%d", (int)size);
        size = -1;
    }
    buffer_format(note, "-%d", FACTS_MOST_RANKS);
}

static int wrap(struct command *command, struct env *env, const struct hook *hook,
                struct error *error)
{
    char id[TICKET_ID_LENGTH + 1];
    struct buffer note = {0};
    if (ticket_new_id(id, error) < 0)
        return -1;
    buffer_add_text(&note, id);
    note_apps(command, &note);
    return env_set_buffer(env, SHIM_NOTE_VARIABLE, &note) < 0 ? error_no_memory(error) : 0;
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    const char *note = env_get(env, SHIM_NOTE_VARIABLE);
    if (launcher_begin_facts(env, "hydra", "PMI_RANK", "PMI_SIZE", take, error) < 0)
        return -1;
    if (!note)
        return error_set(
            error,
            "Hydra was started under a name that rankenv doesn't know; call it as mpiexec.hydra");
    size_t length = strcspn(note, "-");
    take->facts.local_rank = launcher_fact(env, "MPI_LOCALRANKID");
    take->facts.local_size = launcher_fact(env, "MPI_LOCALNRANKS");
    take->facts.app = launcher_app_of(note + length, take->facts.rank);
    snprintf(take->launch, sizeof take->launch, "%.*s", (int)length, note);
    return 0;
}

/* Hydra lets the others wait for ever for a rank that merely exits. */
static void abort_launch(const struct env *env)
{
    static const char line[] = "cmd=abort exitcode=125\n";
    int fd = launcher_fact(env, "PMI_FD");
    if (fd >= 0)
        send(fd, line, sizeof line - 1, MSG_NOSIGNAL);
}

const struct launcher launcher_hydra = {
    .name = "hydra",
    .programs = (const char *const[]){"mpiexec", "mpirun", "mpiexec.hydra", "mpiexec.mpich",
                                      "mpirun.mpich", NULL},
    .parents = (const char *const[]){"hydra_pmi_proxy", NULL},
    .disarm = disarm,
    .wrap = wrap,
    .identify = identify,
    .abort = abort_launch,
};

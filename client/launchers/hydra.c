/* Hydra, of MPICH and of Intel MPI. It has no agent, so the shim catches its proxy's exec of each
 * rank. Intel's -gtool would do, but runs only one tool for a rank, so it stays the user's.
 *
 * The proxy could tell a rank its app and launch on PMI_FD, but would then take it for an MPI
 * program, and kill the job when it exits without MPI_Finalize. So the wrapper leaves a note: an id
 * for the launch, then the size of each app that the command line gives, joined by dashes. */
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/common/undo.h"
#include "client/launchers/launcher.h"
#include "client/rank/shim.h"
#include "proto/base/io.h"
#include "proto/base/process.h"
#include "proto/base/text.h"

#define PROXY "hydra_pmi_proxy"

enum {
    VALUE_SIZE = 100
};

static void disarm(struct env *env)
{
    env_unset(env, SHIM_NOTE_VARIABLE);
}

static size_t syntax(char *const *words)
{
    static const char with_one[] =
        "arch bind-to binding bootstrap bootstrap-exec bootstrap-exec-args configfile cpu-bind "
        "demux envexcl envlist errfile errfile-pattern f g gdb-args genvexcl genvlist gpath "
        "gpus-per-proc grr gtool gtoolfile gumask gwdir host hostfile hostlist hosts hosts-group "
        "iface initial-errhandler launcher launcher-exec localhost machine machinefile map-by "
        "membind memory-alloc-kinds n nameserver np order-nodes outfile outfile-pattern path "
        "perhost ppn prepend-pattern rmk s soft topolib tune umask usize wdir";
    if (command_is_option(*words, "env genv"))
        return words[1] && strchr(words[1], '=') ? 2 : 3;
    return command_is_option(*words, with_one) ? 2 : 1;
}

static int64_t size_of(char *const *option)
{
    return command_is_option(*option, "n np") ? text_number(option[1], FACTS_MOST_RANKS) : -1;
}

/* Hydra passes everything on, unless it is given a list. */
static void forward_records(struct command *command, struct env *env)
{
    struct buffer names = {0};
    for (struct command_app app = {0}; command_next_app(command, syntax, &app);) {
        for (size_t i = app.first; i + 1 < app.program; i += syntax(command->argv + i)) {
            if (!command_is_option(command->argv[i], "envlist genvlist"))
                continue;
            if (!names.size)
                undo_carry(env, UNDO_BY_SLURM, &names);
            command_replace(command, i + 1, "%s%s", buffer_text(&names), command->argv[i + 1]);
        }
    }
    command->failed |= names.failed;
    buffer_release(&names);
}

static int wrap(struct command *command, struct env *env, const struct hook *hook,
                struct error *error)
{
    char id[TICKET_ID_LENGTH + 1];
    struct buffer note = {0};
    if (ticket_new_id(id, error) < 0)
        return -1;
    buffer_add_text(&note, id);
    launcher_note_apps(command, syntax, size_of, &note);
    forward_records(command, env);
    return env_set_buffer(env, SHIM_NOTE_VARIABLE, &note) < 0 ? error_no_memory(error) : 0;
}

/* From the command line of the proxy that started this rank. Empty if it has no such option. */
static const char *proxy_option(const char *name, char value[VALUE_SIZE])
{
    char path[64];
    struct buffer words = {.cap = 1 << 20};
    struct process proxy = {.parent = getppid()};
    *value = '\0';
    while (strcmp(proxy.name, PROXY) != 0)
        if (proxy.parent <= 1 || !process_read(proxy.parent, &proxy))
            return value;
    snprintf(path, sizeof path, "/proc/%d/cmdline", (int)proxy.pid);
    io_read_file(path, &words);
    for (size_t at = 0, next; at < words.size; at = next) {
        next = at + strlen(words.data + at) + 1;
        if (next < words.size && strcmp(words.data + at, name) == 0)
            text_copy(value, VALUE_SIZE, words.data + next);
    }
    buffer_release(&words);
    return value;
}

/* Each MPI_Comm_spawn is a launch of its own, which Hydra numbers as a process group. */
static int name_launch(const struct env *env, const char *note, bool spawned, struct take *take,
                       struct error *error)
{
    char port[VALUE_SIZE];
    char group[VALUE_SIZE] = "";
    const char *id = note ? note : proxy_option("--control-port", port);
    if (!*id)
        id = env_get(env, "I_MPI_HYDRA_UUID");
    if (!id)
        return error_set(error, "can't tell which of Hydra's launches this is; call it as mpiexec");
    if (spawned && !*proxy_option("--pgid", group) && env_get(env, "HYDRA_BSTRAP_PGID"))
        text_copy(group, sizeof group, env_get(env, "HYDRA_BSTRAP_PGID"));
    snprintf(take->launch, sizeof take->launch, "%.*s%s%s", note ? TICKET_ID_LENGTH : VALUE_SIZE,
             id, spawned ? "." : "", group);
    return 0;
}

static int identify(const struct env *env, struct take *take, struct error *error)
{
    const char *note = env_get(env, SHIM_NOTE_VARIABLE);
    const char *name = env_get(env, "HYDRA_BSTRAP_PGID") ? "intel" : "hydra";
    bool by_port = env_get(env, "PMI_PORT") && env_get(env, "PMI_ID");
    bool spawned = launcher_fact(env, "PMI_SPAWNED") > 0;
    const char *sizes = note && !spawned ? strchr(note, '-') : NULL;
    if (launcher_begin_facts(env, name, by_port ? "PMI_ID" : "PMI_RANK",
                             by_port ? NULL : "PMI_SIZE", take, error) < 0)
        return -1;
    if (by_port)
        take->facts.size = launcher_size_of(sizes);
    take->facts.local_rank = launcher_fact(env, "MPI_LOCALRANKID");
    take->facts.local_size = launcher_fact(env, "MPI_LOCALNRANKS");
    take->facts.app = launcher_app_of(sizes, take->facts.rank);
    launcher_take_app(env, &take->facts);
    return name_launch(env, note, spawned, take, error);
}

/* With -pmi-port the proxy, which is on this node, waits to be called. */
static int call_proxy(const struct env *env)
{
    const char *colon = env_get(env, "PMI_PORT") ? strrchr(env_get(env, "PMI_PORT"), ':') : NULL;
    int64_t port = colon ? text_number(colon + 1, UINT16_MAX) : -1;
    struct sockaddr_in proxy = {.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = port > 0 ? socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1;
    if (fd >= 0 && connect(fd, (struct sockaddr *)&proxy, sizeof proxy) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

/* Hydra lets the others wait for ever for a rank that merely exits. */
static void abort_launch(const struct env *env)
{
    static const char line[] = "cmd=abort exitcode=125\n";
    int fd = call_proxy(env);
    if (fd < 0)
        fd = launcher_fact(env, "PMI_FD");
    if (fd >= 0)
        send(fd, line, sizeof line - 1, MSG_NOSIGNAL);
}

static const char *const programs[] = {"mpiexec",       "mpirun",       "mpiexec.hydra",
                                       "mpiexec.mpich", "mpirun.mpich", NULL};

const struct launcher launcher_hydra = {
    .name = "hydra",
    .programs = programs,
    .parents = (const char *const[]){PROXY, NULL},
    .in_path = programs,
    .file = "mpiexec.hydra",
    .disarm = disarm,
    .wrap = wrap,
    .identify = identify,
    .abort = abort_launch,
};

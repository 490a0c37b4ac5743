/* Hydra, of MPICH and of Intel MPI. It has no agent, so the shim catches its proxy's exec of each
 * rank. Intel's -gtool would do, but runs only one tool for a rank, so it is left to the user.
 *
 * The proxy could tell a rank its app and launch on PMI_FD, but would then take it for an MPI
 * program, and kill the job when it exits without MPI_Finalize. So the wrapper leaves a note: an id
 * for the launch, SPLIT_NODE_MARK if that applies, and then the size of each app that the command
 * line gives, joined by dashes. */
#include "client/launchers/hydra/hydra.h"

#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/launchers/hydra/host_list.h"
#include "client/launchers/hydra/tm.h"
#include "proto/map/undo.h"
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/text.h"

#define INVALID_PROXY_ID "2000000000"
#define SPLIT_NODE_MARK '+' /* a node may have several proxies; see host_list.h */

enum {
    VALUE_SIZE = 100, /* of an option of the proxy, or a value in its answer */
    MAX_CMDLINE_BYTES = 1024 * 1024,
};

static void hydra_disarm(struct env *env)
{
    env_unset(env, HYDRA_NOTE_VARIABLE);
}

static int64_t hydra_option_size(char *const *option)
{
    if (!command_is_option(*option, "n np"))
        return -1;
    return text_number(command_value(option), FACTS_MAX_RANKS);
}

/* Hydra passes every variable on unless it has a list, which must then name the undo records. */
static void forward_undo_records(struct argv *command, struct env *env)
{
    struct buffer names = {0};
    for (struct command_app app = {0}; command_next_app(command, hydra_syntax, &app);) {
        for (size_t i = app.first; i < app.program; i += hydra_syntax(command->words + i)) {
            const char *list = command_value(command->words + i);
            if (!list || !command_is_option(command->words[i], "envlist genvlist"))
                continue;
            struct buffer longer = {0};
            if (!names.size)
                undo_carry(env, UNDO_BY_SLURM, &names);
            buffer_format(&longer, "%s%s", buffer_text(&names), list);
            command_set_option(command, command_value_holder(command, i), list,
                               buffer_text(&longer));
            command->failed |= longer.failed;
            buffer_release(&longer);
        }
    }
    command->failed |= names.failed;
    buffer_release(&names);
}

static int hydra_rewrite_argv(struct argv *command, struct env *env, const struct hook *hook,
                              struct error *error)
{
    char id[MAP_ID_LENGTH + 1];
    struct buffer note = {0};
    if (!launcher_is_at(&launcher_hydra, hook->launcher_path))
        return 0;
    if (hydra_check_tm(command, hook->launcher_path, env, error) < 0)
        return -1;
    if (ticket_new_id(id, error) < 0)
        return -1;
    buffer_add_text(&note, id);
    if (hydra_repeats_a_host(command, hydra_syntax, env))
        buffer_add_char(&note, SPLIT_NODE_MARK);
    launcher_list_app_sizes(command, hydra_syntax, hydra_option_size, &note);
    forward_undo_records(command, env);
    /* If an enclosing launch has left these, they would be taken for this one's. */
    env_unset(env, "PMI_SPAWNED");
    env_unset(env, "PMI_RANK");
    env_unset(env, "PMI_ID");
    return env_set_buffer(env, HYDRA_NOTE_VARIABLE, &note) < 0 ? error_no_memory(error) : 0;
}

/* A static proxy has no shim, and then its child gets here only after its own exec. */
static bool is_started_by_proxy(const struct exec_call *call)
{
    struct process parent;
    return strcmp(call->caller, HYDRA_PROXY) == 0 ||
           (process_read(getppid(), &parent) && strcmp(parent.name, HYDRA_PROXY) == 0);
}

/* Whatever starts a proxy on another node has its path among its words, quoted for a remote shell.
 * The helper goes before that, to give the proxy the shim. */
static enum exec_kind hydra_classify_exec(const struct exec_call *call, const struct env *env,
                                          const struct hook *hook, struct error *error)
{
    struct argv *command = call->command;
    const char *note = env_get(env, HYDRA_NOTE_VARIABLE);
    if (!note)
        return EXEC_UNRELATED;
    if ((env_get(env, "PMI_RANK") || env_get(env, "PMI_ID")) && is_started_by_proxy(call))
        return EXEC_RANK;
    for (size_t i = 1; i < command->count && strcmp(command->words[i], hook->helper) != 0; i++) {
        if (!text_is_one_of(text_basename(command->words[i]),
                            (const char *[]){HYDRA_PROXY, HYDRA_PROXY "\"", NULL}))
            continue;
        const char *const words[HYDRA_PREFIX_WORDS] = {hook->helper, HYDRA_PROXY_FLAG, hook->word,
                                                       note};
        for (size_t j = 0; j < COUNT_OF(words); j++)
            argv_insert(command, i + j, words[j]);
        break;
    }
    return EXEC_DAEMON;
}

/* Reads an option from the command line of the proxy that started this rank. Returns `value`, which
 * is empty if there is no such option. */
static const char *proxy_option(const char *name, char value[VALUE_SIZE])
{
    char path[64];
    struct buffer words = {.cap = MAX_CMDLINE_BYTES};
    struct process proxy = {.parent = getppid()};
    *value = '\0';
    while (strcmp(proxy.name, HYDRA_PROXY) != 0)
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

/* Sends one PMI-1 request. Returns `value`, with what follows `key` in the answer, or empty. */
static const char *ask_proxy(int fd, const char *request, const char *key, char value[VALUE_SIZE])
{
    char line[512];
    size_t length = 0;
    bool sent = send(fd, request, strlen(request), MSG_NOSIGNAL) > 0;
    while (sent && length < sizeof line - 1 && read(fd, line + length, 1) == 1 &&
           line[length] != '\n')
        length++;
    line[length] = '\0';
    const char *found = strstr(line, key);
    found = found ? found + strlen(key) : "";
    snprintf(value, VALUE_SIZE, "%.*s", (int)strcspn(found, " "), found);
    return value;
}

/* Each MPI_Comm_spawn is a launch of its own. What it starts is an MPI program, so here the proxy
 * may be asked. */
static int identify_spawned(const struct env *env, struct injection *injection, struct error *error)
{
    char value[VALUE_SIZE];
    int fd = launcher_fact(env, "PMI_FD");
    if (fd < 0 || !*ask_proxy(fd, "cmd=get_my_kvsname\n", "kvsname=", value))
        return error_set(error, "Hydra doesn't say which MPI_Comm_spawn started this rank; "
                                "run it without -pmi-port");
    text_copy(injection->launch, sizeof injection->launch, value);
    ask_proxy(fd, "cmd=get_appnum\n", "appnum=", value);
    injection->facts.app = (int32_t)text_number(value, FACTS_MAX_RANKS);
    return 0;
}

/* There is no note if rankenv exec runs under an mpiexec that no wrapper has seen. */
static int find_launch_id(const struct env *env, const char *note, struct injection *injection,
                          struct error *error)
{
    char port[VALUE_SIZE];
    const char *id = note ? note : proxy_option("--control-port", port);
    if (!*id)
        id = env_get(env, "I_MPI_HYDRA_UUID");
    if (!id)
        return error_set(error, "can't tell which of Hydra's launches this is; call it as mpiexec");
    snprintf(injection->launch, sizeof injection->launch, "%.*s", note ? MAP_ID_LENGTH : VALUE_SIZE,
             id);
    return 0;
}

static int hydra_identify(const struct env *env, struct injection *injection, struct error *error)
{
    const char *note = env_get(env, HYDRA_NOTE_VARIABLE);
    const char *name = env_get(env, "HYDRA_BSTRAP_PGID") ? "intel" : "hydra";
    bool by_port = env_get(env, "PMI_PORT") && env_get(env, "PMI_ID");
    bool spawned = launcher_fact(env, "PMI_SPAWNED") > 0;
    const char *sizes = note && !spawned ? strchr(note, '-') : NULL;
    if (launcher_begin_facts(env, name, by_port ? "PMI_ID" : "PMI_RANK",
                             by_port ? NULL : "PMI_SIZE", injection, error) < 0)
        return -1;
    if (by_port)
        injection->facts.size = launcher_total_size(sizes);
    /* Intel's mpiexec merges a host's entries. */
    if (!note || !strchr(note, SPLIT_NODE_MARK) || strcmp(name, "intel") == 0) {
        injection->facts.local_rank = launcher_fact(env, "MPI_LOCALRANKID");
        injection->facts.local_size = launcher_fact(env, "MPI_LOCALNRANKS");
    }
    if (spawned)
        return identify_spawned(env, injection, error);
    injection->facts.app = launcher_app_of_rank(sizes, injection->facts.rank);
    launcher_read_app_sizes(env, &injection->facts);
    return find_launch_id(env, note, injection, error);
}

/* With -pmi-port there is no PMI_FD, and the proxy listens on this node. Returns an fd or -1. */
static int connect_to_proxy(const struct env *env)
{
    const char *address = env_get(env, "PMI_PORT");
    const char *colon = address ? strrchr(address, ':') : NULL;
    if (!colon)
        return -1;
    int64_t port = text_number(colon + 1, UINT16_MAX);
    if (port <= 0)
        return -1;
    struct sockaddr_in proxy = {.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&proxy, sizeof proxy) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

/* Hydra lets the other ranks wait for ever for a rank that merely exits. */
static void hydra_abort(const struct env *env)
{
    static const char line[] = "cmd=abort exitcode=125\n";
    int fd = connect_to_proxy(env);
    if (fd < 0)
        fd = launcher_fact(env, "PMI_FD");
    if (fd >= 0)
        send(fd, line, sizeof line - 1, MSG_NOSIGNAL);
}

/* If rankenv-exec is missing on a node, mpiexec would hang. Start the real proxy with an invalid
 * --proxy-id, which makes mpiexec abort. */
static void add_invalid_proxy(struct buffer *line, char *const *proxy)
{
    for (size_t i = 0; proxy[i]; i++) {
        bool is_id = i > 0 && strcmp(proxy[i - 1], "--proxy-id") == 0;
        buffer_format(line, " %s", is_id ? INVALID_PROXY_ID : proxy[i]);
    }
}

void hydra_guard_remote(struct argv *command, const struct hook *hook)
{
    for (size_t at = 1; at + HYDRA_PREFIX_WORDS < command->count; at++) {
        char **prefix = command->words + at;
        char **proxy = prefix + HYDRA_PREFIX_WORDS;
        if (strcmp(prefix[0], hook->helper) != 0 || strcmp(prefix[1], HYDRA_PROXY_FLAG) != 0)
            continue;
        if (!proxy[1] || strcmp(proxy[1], "--control-port") != 0)
            continue;
        struct buffer fallback = {0};
        /* The pause lets the shell's own error get out before mpiexec ends. */
        buffer_add_text(&fallback, "; sleep 1;");
        add_invalid_proxy(&fallback, proxy);
        argv_replace(command, at, "%s --check && exec %s", hook->helper, hook->helper);
        argv_add_buffer(command, &fallback);
        return;
    }
}

const struct launcher launcher_hydra = {
    .name = "hydra",
    .aliases = (const char *const[]){"intel", NULL},
    .programs = (const char *const[]){"mpiexec", "mpirun", "mpiexec.hydra", NULL},
    .parents = (const char *const[]){HYDRA_PROXY, NULL},
    .daemons = (const char *const[]){HYDRA_PROXY, NULL},
    .exec = {.variables = (const char *const[]){HYDRA_NOTE_VARIABLE, NULL},
             .certain = true,
             .classify = hydra_classify_exec},
    .disarm = hydra_disarm,
    .rewrite_argv = hydra_rewrite_argv,
    .identify = hydra_identify,
    .abort = hydra_abort,
};

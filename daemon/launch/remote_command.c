#include "daemon/launch/remote_command.h"

#include <string.h>
#include <unistd.h>

#include "proto/hosts/hosts.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

struct words {
    struct arena *arena;
    struct buffer list;
};

static void add_bytes(struct words *words, const void *data, size_t size)
{
    char *word = check_oom(arena_copy(words->arena, data, size));
    check_oom_status(buffer_append(&words->list, &word, sizeof word));
}

static void add(struct words *words, const char *word)
{
    add_bytes(words, word, strlen(word));
}

static void add_built(struct words *words, struct buffer *word)
{
    check_oom_status(word->failed ? -1 : 0);
    add_bytes(words, buffer_text(word), word->size);
    buffer_release(word);
}

static void add_number(struct words *words, const char *option, size_t number)
{
    struct buffer word = {0};
    buffer_format(&word, "%s=%zu", option, number);
    add_built(words, &word);
}

static char **finish(struct words *words)
{
    check_oom_status(buffer_append(&words->list, &(char *){NULL}, sizeof(char *)));
    char **list = check_oom(arena_alloc(words->arena, words->list.size));
    memcpy(list, words->list.data, words->list.size);
    buffer_release(&words->list);
    return list;
}

char **remote_command_ssh(const Wire__Bootstrap *bootstrap, size_t which, struct arena *arena,
                          struct error *error)
{
    char daemon[PATH_MAX];
    if (install_path(INSTALL_DAEMON, daemon, error) < 0)
        return NULL;
    struct words words = {.arena = arena};
    for (const char *at = bootstrap->ssh; *(at += strspn(at, " ")); at += strcspn(at, " "))
        add_bytes(&words, at, strcspn(at, " "));
    /* Another command, such as rsh, may know none of these. There is no terminal to ask on.
     * How long a node may be silent is for the steps to decide. */
    if (words.list.size == 0) {
        const char *const usual[] = {
            "ssh", "-x", "-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=0", "-o"};
        for (size_t i = 0; i < COUNT_OF(usual); i++)
            add(&words, usual[i]);
        add_number(&words, "ConnectTimeout", bootstrap->timeout_ms / 1000 + 1);
    }
    if (bootstrap->n_ssh_ports && bootstrap->ssh_ports[which]) {
        add(&words, "-o");
        add_number(&words, "Port", bootstrap->ssh_ports[which]);
    }
    add(&words, bootstrap->hosts[which]);
    struct buffer command = {0};
    buffer_add_text(&command, "exec ");
    text_shell_quote(&command, daemon);
    buffer_add_text(&command, " --node");
    add_built(&words, &command);
    return finish(&words);
}

static int fold_hosts(char *const *names, size_t count, struct buffer *out, struct error *error)
{
    struct hosts hosts = {0};
    int result = 0;
    for (size_t i = 0; result == 0 && i < count; i++)
        result = hosts_add(&hosts, names[i], 0, error);
    if (result == 0)
        hosts_fold_for_slurm(&hosts, out);
    hosts_release(&hosts);
    return result;
}

char **remote_command_srun(const Wire__Bootstrap *bootstrap, size_t first,
                           const Wire__SlurmStep *step, struct arena *arena, struct error *error)
{
    /* One task on each node, with all that the job has there, beside the user's other steps. One
     * daemon's end must not be the others'. */
    static const char *const fixed[] = {
        "srun",
        "--job-name=rankenv",
        "--overlap",
        "--whole",
        "--ntasks-per-node=1",
        "--mpi=none",
        "--cpu-bind=none",
        "--input=all",
        "--chdir=/",
        "--wait=0",
        "--kill-on-bad-exit=0",
        "--no-kill",
        "--quiet",
    };
    char daemon[PATH_MAX];
    struct buffer list = {0};
    buffer_add_text(&list, "--nodelist=");
    if (install_path(INSTALL_DAEMON, daemon, error) < 0 ||
        fold_hosts(bootstrap->hosts + first, step->hosts, &list, error) < 0) {
        buffer_release(&list);
        return NULL;
    }
    struct words words = {.arena = arena};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        add(&words, fixed[i]);
    add_built(&words, &list);
    add_number(&words, "--nodes", step->hosts);
    add_number(&words, "--ntasks", step->hosts);
    /* In srun's own environment this variable would count as -c, which overrides --whole. */
    if (bootstrap->cpus_per_task)
        add_number(&words, "--export=ALL,SLURM_CPUS_PER_TASK", bootstrap->cpus_per_task);
    else
        add(&words, "--export=ALL");
    if (*step->gpus_option)
        add(&words, step->gpus_option);
    if (bootstrap->unbinds_gpus)
        add(&words, "--gpu-bind=none");
    add(&words, daemon);
    add(&words, "--node");
    return finish(&words);
}

char **remote_command_environment(const Wire__Bootstrap *bootstrap, struct arena *arena)
{
    if (bootstrap->n_environment == 0)
        return environ;
    struct words words = {.arena = arena};
    for (size_t i = 0; i < bootstrap->n_environment; i++)
        add_bytes(&words, bootstrap->environment[i].data, bootstrap->environment[i].len);
    return finish(&words);
}

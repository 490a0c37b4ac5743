/* --node-timeout promises when a launch has ended, so each wait gets only a share of it. */
#include "client/cli/launch/node_options.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/launch/slurm_job.h"
#include "proto/hosts/flux_allocation.h"
#include "proto/map/facts.h"
#include "proto/step/message.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"
#include "proto/wire/message.h"
#include "proto/wire/ports.h"

enum {
    DEFAULT_LINGER_S = 20,
    MIN_PORTS_TO_LINGER = 16,
    MAX_LINGER_S = 24 * 60 * 60,
    DEFAULT_NODE_TIMEOUT_S = 15, /* until the ranks start */
    DEFAULT_RUNNING_IDLE_TIMEOUT_MS = 120 * 1000,
    /* srun waits for nodes that are booting or in a prolog, and says so itself if it gives up. */
    DEFAULT_SRUN_START_TIMEOUT_MS = 3600 * 1000,
    MAX_DURATION_S = 40 * 24 * 3600, /* in milliseconds it must fit 32 bits */

    /* The share of the node timeout for which a node may be silent. The rest is for noticing that,
     * and for ending the other nodes' ranks. */
    IDLE_TIMEOUT_PERCENT = 60,
    /* The share that a new daemon may take to report. It is above the idle timeout, which ssh is
     * given, because ssh's own message says more than ours. */
    START_TIMEOUT_PERCENT = 90,
};

int node_options_parse_count(void *arg, const char *value, struct error *error)
{
    int64_t count = text_number(value, FACTS_MAX_RANKS);
    if (count < 1)
        return error_set(error, "'%s' is not a number from 1 to 16,777,216", value);
    *(uint32_t *)arg = (uint32_t)count;
    return 0;
}

int node_options_parse_seconds(void *arg, const char *value, struct error *error)
{
    int64_t seconds = text_duration(value);
    if (seconds < 0 || seconds > MAX_DURATION_S)
        return error_set(error, "'%s' is not a time such as 90s, 15m or 1h30m, up to 40d", value);
    *(uint32_t *)arg = (uint32_t)seconds;
    return 0;
}

static int append_hosts(struct hosts *hosts, const struct hosts *more, struct error *error)
{
    for (size_t i = 0; i < more->count; i++) {
        if (hosts_add(hosts, more->items[i].name, more->items[i].slots, error) < 0)
            return -1;
        hosts->items[hosts->count - 1].spare_slots = more->items[i].spare_slots;
        hosts->items[hosts->count - 1].ssh_port = more->items[i].ssh_port;
    }
    return 0;
}

static int parse_hosts(void *arg, const char *value, struct error *error)
{
    struct node_options *node_options = arg;
    size_t before = node_options->picked.count;
    if (hosts_expand(&node_options->picked, value, error) < 0)
        return -1;
    if (node_options->picked.count == before)
        return error_set(error, "no host is named");
    return hosts_expand(&node_options->named, value, error);
}

static int parse_host_file(void *arg, const char *value, struct error *error)
{
    struct node_options *node_options = arg;
    struct hosts *named = &node_options->named;
    struct hosts file = {0};
    int result = -1;
    if (hosts_read_file(&file, value, error) < 0)
        goto out;
    if (append_hosts(named, &file, error) < 0)
        goto out;
    if (append_hosts(&node_options->listed, &file, error) < 0)
        goto out;
    if (file.other_account)
        named->other_account = check_oom(arena_strdup(&named->names, file.other_account));
    if (named->count == 0) {
        error_set(error, "%s is empty", value);
        goto out;
    }
    result = 0;
out:
    hosts_release(&file);
    return result;
}

static int parse_linger(void *arg, const char *value, struct error *error)
{
    int64_t seconds = text_number(value, MAX_LINGER_S);
    if (seconds < 0)
        return error_set(error, "needs a number of seconds from 0 to %d", MAX_LINGER_S);
    *(uint32_t *)arg = (uint32_t)seconds;
    return 0;
}

static int parse_starter(void *starter, const char *value, struct error *error)
{
    if (!text_is_one_of(value, (const char *[]){"ssh", "srun", "flux", "qrsh", NULL}))
        return error_set(error, "'%s' is not one of ssh, srun, flux, qrsh", value);
    *(const char **)starter = value;
    return 0;
}

static int parse_fanout(void *fanout, const char *value, struct error *error)
{
    int64_t count = text_number(value, STEP_MAX_FANOUT);
    if (count < 2)
        return error_set(error, "'%s' is not a number from 2 to %d", value, STEP_MAX_FANOUT);
    *(uint32_t *)fanout = (uint32_t)count;
    return 0;
}

static int parse_node_timeout(void *arg, const char *value, struct error *error)
{
    struct node_options *node_options = arg;
    node_options->has_node_timeout = true;
    if (node_options_parse_seconds(&node_options->node_timeout_s, value, error) < 0)
        return -1;
    if (node_options->node_timeout_s == 0)
        return error_set(error, "it must be a second at least");
    return 0;
}

static void parse_variable(const char *variable, int (*parse)(void *, const char *, struct error *),
                           void *arg)
{
    struct error error;
    const char *value = getenv(variable);
    if (!value || !*value)
        return;
    if (parse(arg, value, &error) < 0)
        _exit(log_error("%s: %s", variable, error.text));
}

void node_options_init(struct node_options *node_options,
                       struct option_spec rows[NODE_OPTION_COUNT])
{
    *node_options = (struct node_options){.ssh = getenv("RANKENV_SSH"),
                                          .node_timeout_s = DEFAULT_NODE_TIMEOUT_S,
                                          .linger_s = DEFAULT_LINGER_S};
    parse_variable("RANKENV_START", parse_starter, &node_options->starter);
    parse_variable("RANKENV_LINGER", parse_linger, &node_options->linger_s);
    parse_variable("RANKENV_FANOUT", parse_fanout, &node_options->fanout);
    parse_variable("RANKENV_NODE_TIMEOUT", parse_node_timeout, node_options);
    const struct option_spec options[NODE_OPTION_COUNT] = {
        {"--hosts", "-H", "HOSTS", "such as n1:2,n2:2 or gpu[01-16]:8, with slots after the colon",
         .take = parse_hosts, .arg = node_options},
        {"--hostfile", NULL, "FILE", "a host a line, as 'n1 slots=4' or 'n1:4'",
         .take = parse_host_file, .arg = node_options},
        {"--start", NULL, "HOW", "start daemons by ssh, srun, flux or qrsh (default: the job's)",
         .take = parse_starter, .arg = &node_options->starter},
        {"--ssh", NULL, "COMMAND", "in place of ssh", .value = &node_options->ssh},
        {"--fanout", NULL, "N", "how many nodes each node talks to (default 32)",
         .take = parse_fanout, .arg = &node_options->fanout},
        {"--node-timeout", NULL, "TIME", "fail within this time if a node is silent (default 2m)",
         .take = parse_node_timeout, .arg = node_options},
    };
    memcpy(rows, options, sizeof options);
}

void node_options_release(struct node_options *node_options)
{
    hosts_release(&node_options->listed);
    hosts_release(&node_options->picked);
    hosts_release(&node_options->named);
    hosts_release(&node_options->with_ports);
    table_release(&node_options->ports);
}

static int record_ssh_ports(struct node_options *node_options, const struct hosts *hosts,
                            struct error *error)
{
    struct hosts *own = &node_options->with_ports;
    for (const struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        if (!host->ssh_port)
            continue;
        if (hosts_add(own, host->name, 0, error) < 0)
            return -1;
        own->items[own->count - 1].ssh_port = host->ssh_port;
    }
    for (size_t i = 0; i < own->count; i++)
        check_oom_status(table_put(&node_options->ports, own->items[i].name, &own->items[i]));
    return 0;
}

uint16_t node_options_ssh_port(const struct node_options *node_options, const char *host)
{
    const struct host *found = table_get(&node_options->ports, host);
    return found ? found->ssh_port : 0;
}

/* Whether -H names only hosts that the file has. They then get the file's ssh ports. */
static bool selects_from_file(struct hosts *named, const struct hosts *listed)
{
    struct table by_name = {0};
    size_t found = 0;
    for (size_t i = 0; i < listed->count; i++)
        check_oom_status(table_put(&by_name, listed->items[i].name, &listed->items[i]));
    for (size_t i = 0; i < named->count; i++) {
        const struct host *in_file = table_get(&by_name, named->items[i].name);
        if (!in_file)
            continue;
        named->items[i].ssh_port = in_file->ssh_port;
        found++;
    }
    table_release(&by_name);
    return found > 0 && found == named->count;
}

struct hosts node_options_take_named(struct node_options *node_options)
{
    /* As under mpirun, -H picks from the host file. If it names others, it adds to the file. */
    struct hosts *chosen = &node_options->named;
    if (!chosen->other_account && selects_from_file(&node_options->picked, &node_options->listed))
        chosen = &node_options->picked;
    struct hosts taken = *chosen;
    *chosen = (struct hosts){0};
    hosts_release(&node_options->named);
    hosts_release(&node_options->picked);
    hosts_release(&node_options->listed);
    return taken;
}

int node_options_take_hosts(struct node_options *node_options, struct hosts *named,
                            struct hosts *hosts, struct error *error)
{
    char here[HOST_SIZE];
    local_host(here);
    *hosts = *named;
    *named = (struct hosts){0};
    if (hosts->other_account)
        return error_set(error,
                         "the host file has %s, but a map serves only the account that publishes "
                         "it; run rankenv as that user, or take the name out",
                         hosts->other_account);
    int is_allocation = 0;
    if (hosts->count == 0)
        is_allocation = hosts_allocation(hosts, NULL, error);
    if (is_allocation < 0)
        return -1;
    if (hosts->count == 0 && hosts_add(hosts, "localhost", 0, error) < 0)
        return -1;

    /* Other nodes will be told this name, as RANKENV_ROOT_HOST. */
    if (hosts_name_is_valid(here)) {
        for (size_t i = 0; i < hosts->count; i++)
            if (strcmp(hosts->items[i].name, "localhost") == 0)
                hosts->items[i].name = check_oom(arena_strdup(&hosts->names, here));
    }
    if (hosts_merge(hosts, error) < 0)
        return -1;
    if (record_ssh_ports(node_options, hosts, error) < 0)
        return -1;
    return is_allocation;
}

int node_options_check_job(const struct node_options *node_options, struct error *error)
{
    bool uses_ssh = node_options->starter && strcmp(node_options->starter, "ssh") == 0;
    if (uses_ssh || !slurm_job_is_heterogeneous())
        return 0;
    error_set(error, "launch and up can't span the components of a heterogeneous Slurm job");
    return error_set_hint(error, "use rankenv RULES srun --het-group=..., or --start ssh");
}

const char *node_options_starter(const struct node_options *node_options)
{
    const struct flux_allocation *allocation;
    struct error ignored;
    if (node_options->starter)
        return node_options->starter;
    if (node_options->stays_in_task)
        return "ssh";
    if (*slurm_job_id())
        return "srun";
    /* If Flux can't be asked, composing its command says so. */
    if (flux_allocation_get(&allocation, &ignored) != 0)
        return "flux";
    return getenv("PE_HOSTFILE") && getenv("SGE_ROOT") ? "qrsh" : "ssh";
}

bool node_options_uses_srun(const struct node_options *node_options)
{
    return strcmp(node_options_starter(node_options), "srun") == 0;
}

uint32_t node_options_linger_ms(const struct node_options *node_options)
{
    /* Each set of daemons keeps a port on its nodes. */
    struct error ignored;
    Wire__Reach reach = WIRE__REACH__INIT;
    ports_parse(getenv("RANKENV_PORTS"), &reach, &ignored);
    if (reach.first_port && reach.last_port - reach.first_port + 1 < MIN_PORTS_TO_LINGER)
        return 0;
    bool may_linger = node_options_uses_srun(node_options) && slurm_job_may_share_steps();
    return may_linger ? node_options->linger_s * 1000 : 0;
}

bool node_options_uses_tasks(const struct node_options *node_options)
{
    return text_is_one_of(node_options_starter(node_options),
                          (const char *[]){"flux", "qrsh", NULL});
}

/* Grid Engine may count the job's script as this node's task, and then starts no other here. */
bool node_options_head_is_outside(const struct node_options *node_options)
{
    return text_is_one_of(node_options_starter(node_options),
                          (const char *[]){"srun", "flux", NULL});
}

uint32_t node_options_fanout(const struct node_options *node_options, uint32_t up_fanout)
{
    if (node_options->fanout)
        return node_options->fanout;
    return up_fanout ? up_fanout : WIRE_DEFAULT_FANOUT;
}

static uint32_t share_of_node_timeout_ms(const struct node_options *node_options, uint32_t percent)
{
    return node_options->node_timeout_s * 1000 / 100 * percent;
}

uint32_t node_options_idle_timeout_ms(const struct node_options *node_options)
{
    return share_of_node_timeout_ms(node_options, IDLE_TIMEOUT_PERCENT);
}

uint32_t node_options_running_idle_timeout_ms(const struct node_options *node_options)
{
    return node_options->has_node_timeout ? node_options_idle_timeout_ms(node_options)
                                          : DEFAULT_RUNNING_IDLE_TIMEOUT_MS;
}

int64_t node_options_start_timeout_ms(const struct node_options *node_options)
{
    if (node_options_uses_srun(node_options) && !node_options->has_node_timeout)
        return DEFAULT_SRUN_START_TIMEOUT_MS;
    return share_of_node_timeout_ms(node_options, START_TIMEOUT_PERCENT);
}

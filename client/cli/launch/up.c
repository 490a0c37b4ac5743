/* rankenv up: starts daemons that stay, and connects their steps, so that even the first launch is
 * quick. Run again, it adds hosts and replaces the daemons that have died. */
#include <stdio.h>
#include <unistd.h>

#include "client/cli/launch/daemons.h"
#include "client/cli/launch/node_options.h"
#include "client/cli/launch/root.h"
#include "client/cli/verbs.h"
#include "proto/util/program.h"

static const char about[] =
    "Keeps a private daemon running on each host, so that rankenv launch takes\n"
    "milliseconds. The default is the allocation's hosts, or this machine. Under Slurm,\n"
    "Flux and Grid Engine the daemons run in the job, and end with it. rankenv down ends them.";

/* A daemon that the others can't reach is left off the membership list. */
static int check_joined(const struct daemons *daemons, const struct hosts *hosts,
                        struct error *error)
{
    for (size_t i = 0; i < hosts->count; i++) {
        if (daemons_contact(daemons, hosts->items[i].name))
            continue;
        error_set(error, "rankenvd started on %s, but other nodes can't reach its port",
                  hosts->items[i].name);
        return error_set_hint(error,
                              "if a firewall is in the way, name open ones in RANKENV_PORTS");
    }
    return 0;
}

static int start_daemons(const struct hosts *hosts, const struct node_options *node_options,
                         struct error *error)
{
    struct daemons daemons = {0};
    struct hosts missing = {0};
    uint32_t head_node = root_head_node(hosts, node_options);
    int bootstrap_socket = -1;
    int result = -1;
    if (daemons_drop_dead(&daemons, error) < 0)
        goto out;
    if (daemons_list_missing(&daemons, hosts, head_node, &missing, error) < 0)
        goto out;
    if (missing.count) {
        bootstrap_socket = daemons_bootstrap(&daemons, &missing, node_options, true, error);
        if (bootstrap_socket < 0)
            goto out;
    }
    if (daemons_join(&daemons, &missing, node_options, error) < 0)
        goto out;
    result = check_joined(&daemons, &missing, error);
out:
    if (bootstrap_socket >= 0)
        close(bootstrap_socket);
    hosts_release(&missing);
    daemons_release(&daemons);
    return result;
}

static int bring_up(struct node_options *node_options, struct hosts *hosts, struct error *error)
{
    if (node_options_check_job(node_options, error) < 0)
        return -1;
    struct hosts named = node_options_take_named(node_options);
    if (node_options_take_hosts(node_options, &named, hosts, error) < 0)
        return -1;
    if (start_daemons(hosts, node_options, error) < 0)
        return -1;

    /* The steps stay connected to each other after we have let go of their root. */
    struct root root;
    int result = root_open(
        &root, &(struct root_request){.hosts = hosts, .node_options = node_options}, error);
    root_close(&root);
    return result;
}

int verb_up(char **args)
{
    struct node_options node_options;
    struct option_spec options[NODE_OPTION_COUNT + 1] = {0};
    node_options_init(&node_options, options);
    args = options_read(
        &(struct command_spec){
            .verb = "up", .usage = "[-H HOSTS] [OPTIONS]", .about = about, .options = options},
        args, NULL);
    struct hosts hosts = {0};
    struct buffer names = {0};
    struct error error;
    int status = 0;
    if (*args)
        status = log_error("up takes no '%s'; name hosts with -H", *args);
    else if (bring_up(&node_options, &hosts, &error) < 0)
        status = log_error("%s", error.text);
    else if (hosts_fold(&hosts, &names) == 0 && isatty(STDOUT_FILENO))
        printf("Daemons are up on %s.\n", buffer_text(&names));
    buffer_release(&names);
    hosts_release(&hosts);
    node_options_release(&node_options);
    return status;
}

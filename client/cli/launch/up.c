/* rankenv up: starts daemons that stay, and wires their steps, so that even the first launch is
 * quick. Run again, it adds hosts and replaces the daemons that have died. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/cli/launch/daemons.h"
#include "client/cli/launch/node_options.h"
#include "client/cli/launch/root.h"
#include "client/cli/verbs.h"
#include "proto/util/program.h"

static const char about[] =
    "Keeps a private daemon running on each host, so that rankenv launch takes\n"
    "milliseconds. The default is the allocation's hosts, or this machine. Under Slurm\n"
    "the daemons run in a step of their own, and end with the job. rankenv down ends them.";

static int enrol(const struct hosts *fresh, const struct node_options *node_options,
                 struct directory *directory, struct error *error)
{
    Wire__Access access;
    if (daemons_access(&access, error) < 0)
        return -1;
    Wire__Heritage heritage;
    uint64_t limits[RLIMITS_COUNT];
    warm_describe_caller(&heritage, limits);
    Wire__Membership new_members = WIRE__MEMBERSHIP__INIT;
    Wire__Member *members = xcalloc(fresh->count, sizeof *members);
    new_members.members = xcalloc(fresh->count, sizeof(Wire__Member *));
    for (size_t i = 0; i < fresh->count; i++) {
        wire__member__init(&members[i]);
        members[i].host = (char *)fresh->items[i].name;
        members[i].contact = (char *)directory_find(directory, members[i].host);
        new_members.members[new_members.n_members++] = &members[i];
    }
    new_members.fanout = node_options_fanout(node_options, directory->fanout);
    new_members.access = &access;
    new_members.heritage = &heritage;
    new_members.by_srun = node_options_uses_srun(node_options);
    int result = daemons_join(&new_members, directory, error);
    free(new_members.members);
    free(members);
    return result;
}

static int check_enrolled(const struct hosts *fresh, const struct directory *directory,
                          struct error *error)
{
    for (size_t i = 0; i < fresh->count; i++)
        if (!directory_find(directory, fresh->items[i].name))
            return error_set(error,
                             "rankenvd started on %s, but other nodes can't reach its port; if a "
                             "firewall is in the way, name open ones in RANKENV_PORTS",
                             fresh->items[i].name);
    return 0;
}

static int start_daemons(const struct hosts *hosts, const struct node_options *node_options,
                         struct error *error)
{
    struct directory directory = {0};
    struct hosts fresh = {0};
    int control_socket = -1;
    int result = daemons_join(&(Wire__Membership)WIRE__MEMBERSHIP__INIT, &directory, error);
    if (result == 0)
        result = directory_list_missing(&directory, hosts, root_head_node(hosts, node_options),
                                        &fresh, error);
    if (result == 0 && fresh.count)
        result = control_socket = daemons_bootstrap(&fresh, node_options, true, &directory, error);
    if (result >= 0)
        result = enrol(&fresh, node_options, &directory, error);
    if (result == 0)
        result = check_enrolled(&fresh, &directory, error);
    if (control_socket >= 0)
        close(control_socket);
    hosts_release(&fresh);
    directory_release(&directory);
    return result;
}

static int bring_up(struct node_options *node_options, struct hosts *hosts, struct error *error)
{
    if (node_options_check_job(node_options, error) < 0)
        return -1;
    struct hosts named = node_options_take_named(node_options);
    if (node_options_take_hosts(node_options, &named, hosts, error) < 0 ||
        start_daemons(hosts, node_options, error) < 0)
        return -1;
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

/* rankenv up: starts daemons that stay, and wires their steps, so that even the first launch is
 * quick. Run again, it adds hosts and replaces the daemons that have died. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/cli/launch/daemons.h"
#include "client/cli/launch/root.h"
#include "client/cli/launch/warm.h"
#include "client/cli/verbs.h"
#include "proto/base/program.h"

static const char about[] =
    "Keeps a private daemon running on each host, so that rankenv launch takes\n"
    "milliseconds. The default is the allocation's hosts, or this machine. Under Slurm\n"
    "the daemons run in a step of their own, and end with the job. rankenv down ends them.";

static int enrol(const struct hosts *fresh, const struct reach *reach, struct directory *directory,
                 struct error *error)
{
    Wire__Access access;
    if (daemons_access(&access, error) < 0)
        return -1;
    Wire__Heritage heritage;
    uint64_t limits[RLIMITS_COUNT];
    warm_describe_caller(&heritage, limits);
    Wire__Roster recruits = WIRE__ROSTER__INIT;
    Wire__Member *members = must_calloc(fresh->count, sizeof *members);
    recruits.members = must_calloc(fresh->count, sizeof(Wire__Member *));
    for (size_t i = 0; i < fresh->count; i++) {
        wire__member__init(&members[i]);
        members[i].host = (char *)fresh->items[i].name;
        members[i].contact = (char *)directory_find(directory, members[i].host);
        recruits.members[recruits.n_members++] = &members[i];
    }
    recruits.fanout = reach_fanout(reach, directory->fanout);
    recruits.access = &access;
    recruits.heritage = &heritage;
    recruits.by_srun = reach_uses_srun(reach);
    int result = daemons_muster(&recruits, directory, error);
    free(recruits.members);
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

static int start_daemons(const struct hosts *hosts, const struct reach *reach, struct error *error)
{
    struct directory directory = {0};
    struct hosts fresh = {0};
    int leash = -1;
    int result = daemons_muster(&(Wire__Roster)WIRE__ROSTER__INIT, &directory, error);
    if (result == 0)
        result =
            directory_list_missing(&directory, hosts, root_head_node(hosts, reach), &fresh, error);
    if (result == 0 && fresh.count)
        result = leash = daemons_boot(&fresh, reach, true, &directory, error);
    if (result >= 0)
        result = enrol(&fresh, reach, &directory, error);
    if (result == 0)
        result = check_enrolled(&fresh, &directory, error);
    if (leash >= 0)
        close(leash);
    hosts_release(&fresh);
    directory_release(&directory);
    return result;
}

static int bring_up(struct reach *reach, struct hosts *hosts, struct error *error)
{
    if (reach_take_hosts(reach, &reach->named, hosts, error) < 0 ||
        start_daemons(hosts, reach, error) < 0)
        return -1;
    struct root root;
    int result = root_open(&root, &(struct root_request){.hosts = hosts, .reach = reach}, error);
    root_close(&root);
    return result;
}

int verb_up(char **args)
{
    struct reach reach;
    struct option_spec options[REACH_OPTIONS + 1] = {0};
    reach_init(&reach, options);
    args = options_read(
        &(struct command_spec){
            .verb = "up", .usage = "[-H HOSTS] [OPTIONS]", .about = about, .options = options},
        args, NULL);
    struct hosts hosts = {0};
    struct buffer names = {0};
    struct error error;
    int status = 0;
    if (*args)
        status = complain("up takes no '%s'; name hosts with -H", *args);
    else if (bring_up(&reach, &hosts, &error) < 0)
        status = complain("%s", error.text);
    else if (hosts_fold(&hosts, &names) == 0 && isatty(STDOUT_FILENO))
        printf("Daemons are up on %s.\n", buffer_text(&names));
    buffer_release(&names);
    hosts_release(&hosts);
    reach_release(&reach);
    return status;
}

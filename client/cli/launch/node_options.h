/* The options that launch and up share: which hosts, and how their daemons are started. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "client/backend/plan.h"
#include "client/cli/options.h"
#include "proto/hosts/hosts.h"
#include "proto/util/table.h"

enum {
    NODE_OPTION_COUNT = 6
};

/* Sets the defaults, from the environment where it has them, and fills in rows of an option table,
 * which point into `node_options`. If a variable is invalid, it prints why and exits. */
void node_options_init(struct node_options *node_options,
                       struct option_spec rows[NODE_OPTION_COUNT]);
void node_options_release(struct node_options *node_options);

/* Returns -1 in a job whose nodes our daemons could reach only by leaving Slurm, and else 0. */
int node_options_check_job(const struct node_options *node_options, struct error *error);
/* Hands over what -H and --hostfile have named so far, for the caller to release. */
struct hosts node_options_take_named(struct node_options *node_options);
/* Moves the `named` hosts into `hosts`, each host once. If there are none it gives the
 * allocation's, or else this machine. "localhost" becomes this machine's name. Returns 1 for an
 * allocation, 0 otherwise, or -1. The caller releases `hosts` in any case. */
int node_options_take_hosts(struct node_options *node_options, struct hosts *named,
                            struct hosts *hosts, struct error *error);

/* Returns the port that the host file gave, or 0 for the usual one. */
uint16_t node_options_ssh_port(const struct node_options *node_options, const char *host);
/* Returns what starts the daemons: "ssh", "srun", "flux" or "qrsh". */
const char *node_options_starter(const struct node_options *node_options);
bool node_options_uses_srun(const struct node_options *node_options);
/* How long the daemons that a launch starts stay for the next; 0 if they end with it. */
uint32_t node_options_linger_ms(const struct node_options *node_options);
/* Whether the starter is one of task_command.h's. */
bool node_options_uses_tasks(const struct node_options *node_options);
/* Whether this node's ranks too need a daemon that the scheduler has started, since only that has
 * the job's CPUs and GPUs there. */
bool node_options_head_is_outside(const struct node_options *node_options);
/* Returns what was asked for, or else what rankenv up was given, or the default if that is 0. */
uint32_t node_options_fanout(const struct node_options *node_options, uint32_t up_fanout);
/* How long a node may stay silent, so that the launch has ended within the node timeout. */
uint32_t node_options_idle_timeout_ms(const struct node_options *node_options);
/* The same once ranks run, when much more is lost by giving up. */
uint32_t node_options_running_idle_timeout_ms(const struct node_options *node_options);
/* How long the next daemon may take to start. */
int64_t node_options_start_timeout_ms(const struct node_options *node_options);

/* For the `take` of an option. `arg` points to a uint32_t. */
int node_options_parse_count(void *arg, const char *value, struct error *error);
int node_options_parse_seconds(void *arg, const char *value, struct error *error);

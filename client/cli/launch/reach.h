/* The options that launch and up share: which hosts, and how their daemons are started. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/options.h"
#include "proto/base/table.h"
#include "proto/hosts/hosts.h"

struct reach {
    struct hosts named;  /* by -H and --hostfile */
    const char *starter; /* "ssh" or "srun" */
    const char *ssh;
    uint32_t fanout; /* 0 if none was asked for */
    uint32_t node_timeout_s;
    bool has_node_timeout;   /* that is not the default */
    struct hosts with_ports; /* those of the named hosts that have an ssh port */
    struct table ports;      /* the same, by name */
};

enum {
    REACH_OPTIONS = 6
};

/* Sets the defaults, from the environment where it has them, and fills in rows of an option table.
 */
void reach_init(struct reach *reach, struct option_spec rows[REACH_OPTIONS]);
void reach_release(struct reach *reach);

/* Moves the `named` hosts into `hosts`, merged; else gives the allocation's, else this machine.
 * "localhost" becomes this machine's name. Returns 1 for an allocation, else 0, or -1. */
int reach_take_hosts(struct reach *reach, struct hosts *named, struct hosts *hosts,
                     struct error *error);

/* 0 for the usual one. */
uint16_t reach_ssh_port(const struct reach *reach, const char *host);
bool reach_uses_srun(const struct reach *reach);
/* What was asked for, else what rankenv up was given if that is not 0, else the default. */
uint32_t reach_fanout(const struct reach *reach, uint32_t of_roster);
/* How long a node may stay silent, so that the launch has ended within the node timeout. */
uint32_t reach_silence_ms(const struct reach *reach);
/* The same once ranks run, when much more is lost by giving up. */
uint32_t reach_running_silence_ms(const struct reach *reach);
/* How long the next daemon may take to start. */
int64_t reach_start_ms(const struct reach *reach);

/* For option tables. `arg` is a uint32_t. */
int reach_take_count(void *arg, const char *value, struct error *error);
int reach_take_seconds(void *arg, const char *value, struct error *error);

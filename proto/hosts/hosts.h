/* An ordered list of hosts, and the places that one comes from: host expressions (hosts.c), host
 * files (hostfile.c) and the batch job (allocation.c).
 *
 * A zeroed list is empty, and the list owns its names. Each reader appends to it, and returns 0 or
 * -1 unless it says otherwise. After a failure the list may hold part of the input, and is only to
 * be released. A name has only letters, digits and "-._", and never starts with "-", so it is safe
 * in argv. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/util/arena.h"
#include "proto/util/buffer.h"
#include "proto/util/error.h"

enum {
    HOSTS_MAX = 1 << 20,
    HOSTS_MAX_NAME_LENGTH = 255,
    HOSTS_MAX_SLOTS = 1 << 24,
};

struct host {
    const char *name;
    uint32_t slots;       /* 0 where the source didn't say */
    uint32_t spare_slots; /* beyond those, for a launch that asks for more ranks */
    uint16_t ssh_port;    /* 0 for the usual one */
};

struct hosts {
    struct host *items;
    size_t count;
    size_t allocated;
    struct arena names;
    const char *other_account; /* "USER@HOST", if a file names another account than ours; or NULL */
};

/* Returns whether hosts_add would take the name. */
bool hosts_name_is_valid(const char *name);
/* Returns true for localhost, for this machine's name with or without its domain, and for its IPv4
 * addresses. No name service is asked, so an alias isn't recognised. */
bool hosts_is_this_machine(const char *name);

/* Frees what the list holds, and leaves it empty. */
void hosts_release(struct hosts *hosts);
/* Appends a copy of the name. */
int hosts_add(struct hosts *hosts, const char *name, uint32_t slots, struct error *error);
/* Leaves each host once, where it first stood. A repeated host gets the sum of its slots, in which
 * a mention without a count is one. */
int hosts_merge(struct hosts *hosts, struct error *error);

/* Reads an expression such as "n[01-03,7]-ib,login", in order and with its repeats. As in mpirun's
 * -H, "n[1-2]:4" gives slots. */
int hosts_expand(struct hosts *hosts, const char *expression, struct error *error);
/* Returns how many hosts hosts_expand would give, or -1. It allocates nothing. */
int64_t hosts_count(const char *expression, struct error *error);
/* Returns whether an expression that hosts_count accepts has this host, without expanding it. Case
 * is ignored, and so is a domain that only one side has. */
bool hosts_match(const char *expression, const char *name);
/* The same for any of several names, with spaces between them. */
bool hosts_match_any(const char *expression, const char *names);
/* Appends an expression that expands to the same names in the same order, without their slots.
 * Returns -1 if the buffer has failed. */
int hosts_fold(const struct hosts *hosts, struct buffer *out);
/* The same with no text after a bracket, which Slurm refuses. */
int hosts_fold_for_slurm(const struct hosts *hosts, struct buffer *out);

/* Reads a host file in the spelling of Open MPI, Hydra, PBS or Grid Engine, and merges the list.
 * The path "-" means stdin. */
int hosts_read_file(struct hosts *hosts, const char *path, struct error *error);
/* The same for a file's contents. `file` is for messages. */
int hosts_read_text(struct hosts *hosts, const char *file, const void *data, size_t size,
                    struct error *error);

/* Reads the hosts of the batch job that this process is in, and merges the list. Returns 1, or 0
 * outside any job, or -1. `scheduler` may be NULL; it gets "slurm", "flux", "pbs", "lsf",
 * "gridengine" or "cobalt". */
int hosts_allocation(struct hosts *hosts, const char **scheduler, struct error *error);

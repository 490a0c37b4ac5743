/* An ordered list of hosts, and the places that one comes from. A zeroed list is empty. Each
 * reader appends; after a failure the list may hold part of the input, and is only to be released.
 * A name has only letters, digits and "-._", and never starts with "-", so it is safe in argv. */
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
    const char *stranger; /* "USER@HOST", if a file names another account than ours; or NULL */
};

/* Whether hosts_add would take it. */
bool hosts_name_is_valid(const char *name);
/* localhost, this machine's name with or without its domain, or one of its IPv4 addresses. No name
 * service is asked, so an alias isn't recognised. */
bool hosts_is_this_machine(const char *name);

void hosts_release(struct hosts *hosts);
int hosts_add(struct hosts *hosts, const char *name, uint32_t slots, struct error *error);
/* Leaves each host once, where it first stood. A repeated host gets the sum of its slots, in which
 * a mention without a count is one. */
int hosts_merge(struct hosts *hosts, struct error *error);

/* "n[01-03,7]-ib,login" in order, repeats kept. As in mpirun's -H, "n[1-2]:4" gives slots. */
int hosts_expand(struct hosts *hosts, const char *expression, struct error *error);
/* How many hosts hosts_expand would give, or -1. It allocates nothing. */
int64_t hosts_count(const char *expression, struct error *error);
/* Whether an expression that hosts_count accepts has this host, without expanding it. Case is
 * ignored, and so is a domain that only one side has. */
bool hosts_match(const char *expression, const char *name);
/* The same for any of several names, with spaces between them. */
bool hosts_match_any(const char *expression, const char *names);
/* Appends an expression that expands to the same names in the same order. Slots are left out. */
int hosts_fold(const struct hosts *hosts, struct buffer *out);
/* The same with no text after a bracket, which Slurm refuses. */
int hosts_fold_for_slurm(const struct hosts *hosts, struct buffer *out);

/* A host file in Open MPI's, Hydra's, PBS's or Grid Engine's spelling, merged. "-" is stdin. */
int hosts_read_file(struct hosts *hosts, const char *path, struct error *error);
int hosts_read_text(struct hosts *hosts, const char *file, const void *data, size_t size,
                    struct error *error);

/* The batch job that this process is in, merged. Returns 1, 0 outside any, or -1. `scheduler` may
 * be NULL; it gets "slurm", "pbs", "lsf", "gridengine" or "cobalt". */
int hosts_allocation(struct hosts *hosts, const char **scheduler, struct error *error);

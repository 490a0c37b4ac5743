/* The names that the shim shares with the two programs that give it to a rank: rankenv-exec, and
 * the step of a native launch. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define SHIM_HELPER "rankenv-exec"
#define SHIM_TICKET_VARIABLE "RANKENV_TICKET"
#define SHIM_NESTED_VARIABLE "RANKENV_NESTED"
/* Before a ticket, this stands for RANKENV_NESTED=0. Not every launcher passes that variable on,
 * but each passes the ticket. */
#define SHIM_UNNESTED_PREFIX "0+"
/* rankenv-exec --exec CALLER NAME[=VALUE]... -- PATH ARGV0 ARGUMENT...: an exec that may start a
 * launcher or a rank. The entries are the caller's own watched variables, each with its value
 * unless the program gets the same. */
#define SHIM_EXEC_FLAG "--exec"
/* rankenv-exec --in-process: its parent is about to become a rank without an exec. */
#define SHIM_IN_PROCESS_FLAG "--in-process"

/* The watched variables as the last hook saw them, each as shim_digest of "NAME=VALUE". An exec
 * that has any other value of one may be starting a rank. */
#define SHIM_SEEN_VARIABLE "RANKENV_WITHIN"

/* Set for an MPI's launcher. All that it starts inherits it, up to each rank's hook. */
#define SHIM_DAEMONS_VARIABLE "RANKENV_STARTS_DAEMONS"

enum {
    SHIM_DIGEST_SIZE = sizeof "/01234567"
};

/* Whether a rank should get the shim. `nested` is the value of RANKENV_NESTED, or NULL. */
static inline bool shim_is_wanted(const char *nested)
{
    return !nested || strcmp(nested, "0") != 0;
}

/* Writes "/" and the 32-bit FNV-1a hash of "NAME=VALUE" in hex. */
static inline void shim_digest(const char *name, const char *value, char digest[SHIM_DIGEST_SIZE])
{
    uint32_t hash = 2166136261U;
    for (const char *const *part = (const char *[]){name, "=", value, 0}; *part; part++)
        for (const char *byte = *part; *byte; byte++)
            hash = (hash ^ (uint8_t)*byte) * 16777619U;
    *digest++ = '/';
    for (int shift = 28; shift >= 0; shift -= 4)
        *digest++ = "0123456789abcdef"[hash >> shift & 15];
    *digest = '\0';
}

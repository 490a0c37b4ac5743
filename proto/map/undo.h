/* Undo records, which make a map apply exactly once however launchers nest.
 *
 * A hook leaves a record of what it changed in the environment. The next hook takes back the
 * changes that still stand, and applies the map afresh with its own facts. The record holds old
 * values, but no secret's, and only hashes of new ones. Running out of memory fails the buffer or
 * the environment that is being changed. */
#pragma once

#include "proto/map/map.h"
#include "proto/util/buffer.h"
#include "proto/util/env.h"

#define UNDO_PREFIX "RANKENV_UNDO_"
#define UNDO_SITE_ID "site" /* in place of a map's id, for the site's rules */
/* The ids of the maps that were given to a program that is no rank, innermost first. */
#define UNDO_COMMAND_VARIABLE "RANKENV_APPLIED"
/* Prefixes that get a variable past a launcher which passes on only some. */
#define UNDO_BY_SLURM "SLURM_"
#define UNDO_BY_OPEN_MPI "OMPI_"

#define UNDO_DAMAGED "%s was changed on the way here; leave it as it is, or unset it"

struct undo_label {
    char text[sizeof UNDO_PREFIX + MAP_ID_LENGTH];
};

/* Returns the name of the variable that holds the record of the map with this id. */
struct undo_label undo_label(const char *id);

/* A NULL value stands for unset. */
struct undo_change {
    const char *name;
    const char *before;
    const char *after;
    /* Not NULL if `after` was built around `before`: the list's separator, or "" for plain text.
     * Such a change can be taken back even after a script has extended or edited the value. */
    const char *separator;
    const char *kept; /* the part of `after` that is `before`, or its default; may be NULL */
    bool secret;      /* `before` is not to be stored, and is lost unless it is part of `after` */
};

/* Appends one change to a record. */
void undo_note(struct buffer *record, const struct undo_change *change);
/* Copies the record into the variable `label`, and into LABEL_1, LABEL_2 and so on if it is long.
 */
void undo_store(struct env *env, const char *label, const struct buffer *record);
/* Takes back the changes recorded under `label`, and removes the record. Returns 0, also if there
 * is none, or -1 if it is damaged or memory runs out. */
int undo_revert(struct env *env, const char *label);

/* Takes back every map's changes as far as they can be read: first those of the innermost, and then
 * the others' in no certain order. */
void undo_revert_all(struct env *env, const char *innermost_id);

/* Notes that this map was applied to a plain command, so that a launcher is not to inherit it. */
void undo_mark_command(struct env *env, const char *id);
/* Takes back all the maps so marked. Returns -1 if a record is damaged. */
int undo_revert_command(struct env *env, struct error *error);

/* A variable that the user forwards from a rank arrives with the map in it, so the records must go
 * too. This copies each map's record to variables that start with `carrier`, one of UNDO_BY_*.
 * Their names are appended to `names`, which may be NULL, each with a comma after it. */
void undo_carry(struct env *env, const char *carrier, struct buffer *names);
/* As undo_revert, but uses a copy if only that has arrived. It removes all the copies. */
int undo_revert_carried(struct env *env, const char *label);

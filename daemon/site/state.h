/* Keeps a site daemon's maps across a restart, as the store's backend. In the state folder, ID.map
 * holds a map and is replaced whole, and ID.log is the journal of its launches. */
#pragma once

#include "proto/util/error.h"

/* Locks the folder for this daemon alone, puts its maps into the store, and from then on keeps the
 * store's maps there. A damaged file is renamed and reported. One from a newer rankenv fails the
 * whole call, and is left as it is. Returns 0 or -1. */
int state_open(const char *path, struct error *error);
/* Runs the loop until no save or removal is under way, so that their requests are answered. Call it
 * after the loop has stopped, and before the daemon exits. */
void state_flush(void);

/* What an admin should know, or NULL. The text is good until the next turn of the loop. */
const char *state_storage_problem(void); /* why the last save failed */
const char *state_damage_problem(void);  /* damaged files were found at the start */

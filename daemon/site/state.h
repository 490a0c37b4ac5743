/* Keeps a site daemon's maps across a restart. ID.map holds a map, and is replaced whole; ID.log is
 * the journal of its launches. Until state_open is called, nothing is kept. */
#pragma once

#include "daemon/maps/store.h"

/* Takes the folder for this daemon alone, and puts its maps into the store. A damaged entry is
 * renamed and reported; one from a newer rankenv fails the whole call and is left as it is. */
int state_open(const char *folder, struct error *error);

/* When it returns 0 the map survives a crash. When it fails, what was there before is intact. */
int state_save(const struct published *map, struct error *error);
void state_remove(const struct published *map);
/* Journals a report, or with NULL that the launch has begun. A full disk costs only the record. */
void state_journal(struct published *map, const struct launch *launch, const Wire__Report *report);

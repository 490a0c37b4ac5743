/* A map's launches as the bytes of its journal: frames of state.Entry. With it, a restart changes
 * no launch's version and loses no receipt. */
#pragma once

#include "daemon/site/record.h"

/* `report` is NULL for a launch that has only begun. */
void journal_add(const struct launch *launch, const Wire__Report *report, struct buffer *out);
/* The shortest journal that gives this ledger. */
void journal_rewrite(const struct ledger *ledger, struct buffer *out);
/* Rebuilds the ledger of record->map. Returns how many bytes were sound; a crash may have torn the
 * last entry. */
size_t journal_replay(const struct record *record, const void *data, size_t size);

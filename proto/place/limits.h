/* What rankenv-place and the ranks that ask it must agree on. */
#pragma once

enum {
    PLACE_MAX_RANKS = 65535,    /* on one node */
    PLACE_STRAGGLER_MS = 60000, /* launchers start a node's ranks far closer together than this */
};

/* --record FILE: starts the process that collects a published map's snapshots from its daemon and
 * writes them to the file. It ends with the map, and outlives a rankenv that is killed. */
#pragma once

#include <sys/types.h>

#include "proto/util/error.h"

#define RECORD_OPTION(path)                                                                        \
    {                                                                                              \
        "--record", NULL, "FILE", "keep each rank's environment there, for rankenv diff",          \
            .value = (path)                                                                        \
    }

enum recorder_purpose {
    RECORDER_FOR_COMMAND, /* it shares our stderr, to say if the file can't be written */
    RECORDER_FOR_SHELL,   /* it keeps none of our descriptors, since their readers would wait */
};

struct recorder {
    pid_t pid; /* 0 if there is none */
};

/* Returns 0 once the daemon has the recorder, or -1. A full disk only gets a warning. Call it
 * before any thread starts. */
int recorder_start(struct recorder *recorder, const char *path, const char *ticket,
                   enum recorder_purpose purpose, struct error *error);
/* For after the map has been withdrawn: waits until the file is complete. */
void recorder_wait(struct recorder *recorder);

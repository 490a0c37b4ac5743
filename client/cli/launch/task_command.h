/* The commands by which Flux and Grid Engine run one program on one node of the job that we are in.
 * They stand in for ssh, which such sites often bar, and the scheduler accounts for the program and
 * ends it with the job. */
#pragma once

#include "proto/util/argv.h"
#include "proto/util/error.h"

/* Appends the words that go before the program and its arguments, which no shell reads. The
 * program's output may come out on standard error. `starter` is "flux" or "qrsh". Returns 0, or -1
 * if the host is not the job's. */
int task_command_compose(const char *starter, const char *host, struct argv *argv,
                         struct error *error);

/* Finds the other files of this installation. The prefix is worked out from the path of the running
 * program and is not compiled in, so an installation can be moved. */
#pragma once

#include <limits.h>

#include "proto/util/error.h"

#define INSTALL_CLI "bin/rankenv"
#define INSTALL_DAEMON "bin/rankenvd"
#define INSTALL_HELPERS "libexec/rankenv"
#define INSTALL_PLACE INSTALL_HELPERS "/rankenv-place"
#define INSTALL_PRESETS "share/rankenv/presets"
#define SITE_CONFIG_FOLDER "/etc/rankenv"

/* Gives the absolute path of `relative` in our prefix, whether or not it exists. Returns 0 or -1.
 */
int install_path(const char *relative, char path[PATH_MAX], struct error *error);

/* For code that is loaded into someone else's program: `file` is a file of ours under bin/, lib/
 * or libexec/ of the prefix, which is then worked out from that. Call it before install_path.
 * Returns 0 or -1. */
int install_anchor(const char *file, struct error *error);

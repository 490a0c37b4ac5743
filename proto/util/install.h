/* Where the other parts are. They are found from the running program, so a prefix can move. */
#pragma once

#include <limits.h>

#include "proto/util/error.h"

#define INSTALL_CLI "bin/rankenv"
#define INSTALL_DAEMON "bin/rankenvd"
#define INSTALL_HELPERS "libexec/rankenv"
#define INSTALL_PRESETS "share/rankenv/presets"
#define SITE_CONFIG_FOLDER "/etc/rankenv"

/* The absolute path of `relative` in our prefix. Whether it exists is not checked. */
int install_path(const char *relative, char path[PATH_MAX], struct error *error);

/* For code that is loaded into someone else's program: `file` is a file of ours under bin/, lib/
 * or libexec/ of the prefix. Call it before install_path. */
int install_anchor(const char *file, struct error *error);

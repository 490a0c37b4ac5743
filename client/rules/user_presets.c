#include "client/rules/user_presets.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/map/presets.h"

int user_presets_find(const char *name, char path[PATH_MAX], struct error *error)
{
    const char *config = getenv("XDG_CONFIG_HOME");
    const char *home = getenv("HOME");
    char own[PATH_MAX] = "";
    if (config && *config == '/')
        snprintf(own, sizeof own, "%s/rankenv/presets", config);
    else if (home && *home)
        snprintf(own, sizeof own, "%s/.config/rankenv/presets", home);
    return presets_search(*own ? own : NULL, name, path, error);
}

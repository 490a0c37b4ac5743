#include "proto/wire/key_path.h"

#include <stdio.h>
#include <stdlib.h>

void key_path_in(const char *home, char path[PATH_MAX])
{
    if (!home)
        home = getenv("HOME");
    snprintf(path, PATH_MAX, "%s/.rankenv.key", home ? home : "");
}

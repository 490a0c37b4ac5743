#include "proto/wire/key_path.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void key_path_of_user(char path[PATH_MAX])
{
    const struct passwd *account = getpwuid(geteuid());
    const char *home = account ? account->pw_dir : getenv("HOME");
    snprintf(path, PATH_MAX, "%s/.rankenv.key", home ? home : "");
}

/* Where the key that a user's daemons share is kept. */
#pragma once

#include <limits.h>

/* `home` is that of the user's account, or NULL if there is no such entry. It comes before $HOME,
 * which a launcher may set differently on each node. */
void key_path_in(const char *home, char path[PATH_MAX]);

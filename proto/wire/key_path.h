/* Where the key that a user's daemons share is kept. */
#pragma once

#include <limits.h>

/* The account's home comes before $HOME, which a launcher may set differently on each node. It asks
 * the name service, so a static program can't call it. */
void key_path_of_user(char path[PATH_MAX]);

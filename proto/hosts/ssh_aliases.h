/* Reads OpenSSH's client configuration backwards: which names after "Host" lead to a given node?
 * ssh -G only answers for one name at a time, and can't list them. */
#pragma once

#include "proto/util/buffer.h"

/* Appends each alias whose HostName is among `names`. Both lists have a space after each word.
 * `home` may be NULL. A Host pattern with a wildcard gives no alias, nor does a Match block. */
void ssh_aliases_find(const char *home, const char *names, struct buffer *aliases);

#include "client/backend/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/text.h"

bool backend_writes_any_files(const struct plan *plan)
{
    return true;
}

bool backend_comes_with(const char *program, const char *name)
{
    char real[PATH_MAX], sibling[PATH_MAX];
    if (!program || !realpath(program, real))
        return false;
    int folder = (int)(text_basename(real) - real);
    return snprintf(sibling, sizeof sibling, "%.*s%s", folder, real, name) < PATH_MAX &&
           access(sibling, X_OK) == 0;
}

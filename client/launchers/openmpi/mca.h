/* What the user or the site has set an MCA parameter to, short of the command line. Our agent comes
 * by a variable, which outranks every file, so theirs has to be read here to be kept. */
#pragma once

#include "client/launchers/launcher.h"

/* Each puts the value of the first of `names` that is set into `value`, which stays empty if none
 * is. They look where the launcher that is about to run would, in its order. */
int mca_find_for_orte(const char *const *names, const struct argv *command, const struct env *env,
                      const struct hook *hook, struct buffer *value, struct error *error);
void mca_find_for_prrte(const char *const *names, const struct argv *command, const struct env *env,
                        const struct hook *hook, struct buffer *value);

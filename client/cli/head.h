/* The environment that rankenv was started in. */
#pragma once

#include "proto/base/env.h"

const struct env *head_env(void);
/* The same without our hooks, which is what rules should see and copy. */
const struct env *head_plain_env(void);

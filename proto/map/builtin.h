/* The built-in lists of globs that rules consult. Each ends with NULL. */
#pragma once

/* What belongs to one node, one shell or one launcher, so that no forward glob copies it. */
extern const char *const builtin_never_forwarded[];
/* What a clean rule leaves in place, even without a keep rule. */
extern const char *const builtin_kept[];

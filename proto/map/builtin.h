/* The lists of globs that rules consult. Each ends with NULL. rankenv-map(5) shows them. */
#pragma once

/* What belongs to one node, one shell or one launcher, so that no forward glob copies it. */
extern const char *const builtin_never_forwarded[];
/* What clean leaves. */
extern const char *const builtin_kept[];

/* A step ends by _exit, which a sanitized build's leak check would miss. */
#pragma once

/* Does nothing in any other build. */
void leaks_check(void);

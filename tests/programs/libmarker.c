/* libmarker.so: for LD_PRELOAD. It sets a variable to the name of the process that loads it. */
#include <errno.h>
#include <stdlib.h>

__attribute__((constructor)) static void mark(void)
{
    setenv("MARKED", program_invocation_short_name, 1);
}

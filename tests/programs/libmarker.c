/* libmarker.so: for LD_PRELOAD. It shows that it was loaded by a variable that names the process. */
#include <errno.h>
#include <stdlib.h>

__attribute__((constructor)) static void mark(void)
{
    setenv("MARKED", program_invocation_short_name, 1);
}

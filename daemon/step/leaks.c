#include "daemon/step/leaks.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)
#pragma GCC visibility push(default)
void __lsan_do_leak_check(void) __attribute__((weak));
const char *__lsan_default_suppressions(void);
#pragma GCC visibility pop

/* libpmix loses some memory as it starts, and more with each client. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libpmix.so\n";
}

void leaks_check(void)
{
    if (__lsan_do_leak_check)
        __lsan_do_leak_check();
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)

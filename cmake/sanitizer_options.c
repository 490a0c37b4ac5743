/* Linked into each sanitized program. Daemons have no stderr and an empty environment, so reports
 * go to files, where the tests look for them. */

#define EXPORTED __attribute__((visibility("default"), used))

EXPORTED const char *__asan_default_options(void);
EXPORTED const char *__ubsan_default_options(void);

const char *__asan_default_options(void)
{
    return "log_path=" SANITIZER_REPORTS ":log_exe_name=1:verify_asan_link_order=0"
           ":print_suppressions=0";
}

const char *__ubsan_default_options(void)
{
    return "log_path=" SANITIZER_REPORTS ":log_exe_name=1:print_stacktrace=1";
}

/* The system programs that we run for their output. */
#include <stdlib.h>

#include "proto/base/capture.h"
#include "tests/unit/map_testing.h"

static void a_program_gets_our_environment_but_no_preloaded_library(void **state)
{
    struct buffer said = {0};
    setenv("LD_PRELOAD", "libm.so.6", 1);
    setenv("SLURM_CONF", "/site/slurm.conf", 1);
    capture_output((char *[]){"printenv", "LD_PRELOAD", "SLURM_CONF", NULL}, CAPTURE_NO_LIMIT,
                   &said);
    assert_string_equal(buffer_text(&said), "/site/slurm.conf\n");
    buffer_release(&said);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_gets_our_environment_but_no_preloaded_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

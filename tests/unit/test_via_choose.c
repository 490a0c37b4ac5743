/* Also compile: client/cli/via/choose.c */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "client/cli/via/choose.h"
#include "proto/base/text.h"

/* in LSF, has jsrun, in Slurm, has srun. Warm daemons win in every row. */
static const struct {
    const char *conditions, *via, *reason;
} table[] = {
    {"....", "native", "neither"},      {"...s", "native", "neither"},
    {"..S.", "native", "srun is not"},  {"..Ss", "srun", "Slurm job"},
    {".j..", "native", "neither"},      {".j.s", "native", "neither"},
    {".jS.", "native", "srun is not"},  {".jSs", "srun", "Slurm job"},
    {"L...", "native", "jsrun is not"}, {"L..s", "native", "jsrun is not"},
    {"L.S.", "native", "srun is not"},  {"L.Ss", "srun", "Slurm job"},
    {"Lj..", "jsrun", "LSF job"},       {"Lj.s", "jsrun", "LSF job"},
    {"LjS.", "jsrun", "LSF job"},       {"LjSs", "jsrun", "LSF job"},
};

static void every_set_of_conditions(void **state)
{
    for (size_t row = 0; row < COUNT_OF(table); row++) {
        const char *has = table[row].conditions;
        struct surroundings here = {.in_lsf = has[0] == 'L',
                                    .has_jsrun = has[1] == 'j',
                                    .in_slurm = has[2] == 'S',
                                    .has_srun = has[3] == 's'};
        assert_string_equal(via_choose(here).via, table[row].via);
        assert_non_null(strstr(via_choose(here).reason, table[row].reason));
        here.warm = true;
        assert_string_equal(via_choose(here).via, "native");
        assert_non_null(strstr(via_choose(here).reason, "rankenv up"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_set_of_conditions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What picks ranks or variables: scopes, roles and globs. */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/map_checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_argument("on", "", data, size);
    check_argument("role", "", data, size);
    check_argument("unset", "", data, size);
    return 0;
}

/* The text of a template. */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/map_checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_argument("template", "T=", data, size);
    return 0;
}

/* Encoded maps, as a rank gets them. */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/map_checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct map *map = map_decode(data, size, &error);
    if (map)
        check_map(map);
    else
        require_one_line(NULL, error.text);
    map_destroy(map);
    return 0;
}

/* Each input is read as a file of each format. */
#include "proto/util/text.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/map_checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const formats[] = {"map", "docker", "json", "env0"};
    struct env *head = env_create((char *[]){"A=1", "AB=x\ny", "HOSTNAME=head", NULL});
    struct map_reader_options options = {head, .no_files = true, .warn = require_one_line};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        struct map *map = map_create();
        struct map_reader *reader = map_reader_create(map, &options);
        struct error error;
        require(map_reader_word(reader, "format", formats[i], &error) == 0);
        if (map_reader_text(reader, "input", data, size, &error) == 0)
            check_map(map);
        else
            require(text_after(error.text, "input:"));
        map_reader_destroy(reader);
        map_destroy(map);
    }
    env_destroy(head);
    return 0;
}

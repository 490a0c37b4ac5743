/* Whatever reads as a record can be compared and described. It never differs from itself, and no
 * control character of it reaches the table. */
/* Also compile: client/cli/record/reader.c client/cli/record/compare.c */
/* Also compile: client/cli/record/describe.c client/cli/record/path_list.c */
/* Also compile: client/cli/shown_variable.c client/cli/report.c client/cli/rank_set.c */
#include <stdlib.h>

#include "client/cli/record/describe.h"
#include "tests/fuzz/fuzz.h"

static void describe(const struct rank_group *group, const struct record *old,
                     struct differences differences, bool all)
{
    struct buffer text = {0};
    describe_as_text(group, &differences, &(struct description_style){.old = old, .all = all},
                     &text);
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] < ' ' && text.data[i] != '\n')
            abort();
    for (size_t i = 0; i < differences.count; i++)
        json_decref(describe_as_json(&differences.items[i], old));
    buffer_release(&text);
    compare_release(&differences);
}

static void compare_groups(const struct record *record, const struct record *copy, bool all)
{
    struct buffer groups = compare_find_groups(record, -1);
    struct buffer copied_groups = compare_find_groups(copy, -1);
    const struct rank_group *ours = (const void *)groups.data;
    const struct rank_group *theirs = (const void *)copied_groups.data;
    for (size_t i = 0; i < groups.size / sizeof *ours; i++) {
        describe(&ours[i], NULL, compare_ranks(&ours[i], all), all);
        describe(&theirs[i], record, compare_runs(ours, &theirs[i], all), all);
        struct differences none = compare_runs(&ours[i], &theirs[i], all);
        if (none.count)
            abort();
        compare_release(&none);
    }
    compare_release_groups(&groups);
    compare_release_groups(&copied_groups);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct record record;
    struct record copy = {0};
    struct error error;
    if (record_parse(&record, "old", (const char *)data, size, &error) == 0 &&
        record_parse(&copy, "new", (const char *)data, size, &error) == 0)
        compare_groups(&record, &copy, size % 2);
    record_release(&record);
    record_release(&copy);
    return 0;
}

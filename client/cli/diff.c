/* rankenv diff: shows what differs between the ranks of a record, or between two records.
 *
 * Each launch is compared by itself, since a script may mean its steps to differ. Launches with the
 * same findings share one table, so that a thousand steps on one odd node take a few lines. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/options.h"
#include "client/cli/record/describe.h"
#include "client/cli/report.h"
#include "client/cli/verbs.h"
#include "proto/hosts/rank_list.h"
#include "proto/util/program.h"

/* As for diff(1). */
enum {
    EXIT_SAME = 0,
    EXIT_DIFFERENT = 1,
    EXIT_TROUBLE = 2,
};

/* One table, and the launches that it is true of. */
struct section {
    char *text;
    const char *launcher;   /* of the first */
    struct buffer launches; /* of uint32_t, counted from 1 */
};

struct diff {
    const char *paths[2];
    size_t record_count;
    const char *launch; /* as typed, or NULL */
    bool json;
    struct description_style style;

    struct record records[2];
    struct buffer groups[2];
    bool differs;
    struct buffer sections; /* of struct section *, in order */
    struct table sections_by_text;
    json_t *differences;
    json_t *missing;
};

static size_t group_count(const struct diff *diff, size_t record)
{
    return diff->groups[record].size / sizeof(struct rank_group);
}

static const struct rank_group *group_at(const struct diff *diff, size_t record, size_t index)
{
    return &((const struct rank_group *)(void *)diff->groups[record].data)[index];
}

static int read_command_line(struct diff *diff, char **args, struct error *error)
{
    const struct option_spec options[] = {
        {"--all", NULL, NULL, "also show what is meant to differ, and every value whole",
         .flag = &diff->style.all},
        RECORD_LAUNCH_OPTION(&diff->launch),
        {"--json", NULL, NULL, "print JSON", .flag = &diff->json},
        {0},
    };
    const struct command_spec command = {
        .verb = "diff",
        .usage = "[OPTIONS] FILE | OLD NEW",
        .about =
            "Shows what differs between the ranks of a record, the odd ones first, or what has\n"
            "changed between two runs. A record is made by --record:\n"
            "\n"
            "  rankenv --record run.rec mpirun -H n1,n2,n3 ./app\n"
            "  rankenv diff run.rec\n"
            "\n"
            "The exit status is 0 if nothing differs, 1 if something does, and 2 for trouble.",
        .options = options,
        .mistake_status = EXIT_TROUBLE,
    };
    for (args = options_read(&command, args, NULL); *args;
         args = options_read(&command, args + 1, NULL)) {
        if (diff->record_count == 2)
            return error_set(error, "diff takes one record or two; remove '%.80s'", *args);
        diff->paths[diff->record_count++] = *args;
    }
    if (diff->record_count == 0)
        return error_set(error, "diff needs a record; make one with rankenv --record FILE");
    const char *terminal = getenv("TERM");
    const char *no_colour = getenv("NO_COLOR");
    diff->style.colour = isatty(STDOUT_FILENO) && !(no_colour && *no_colour) &&
                         !(terminal && strcmp(terminal, "dumb") == 0);
    diff->style.old = diff->record_count == 2 ? &diff->records[0] : NULL;
    return 0;
}

static int load_records(struct diff *diff, struct error *error)
{
    for (size_t i = 0; i < diff->record_count; i++) {
        struct record *record = &diff->records[i];
        int64_t only = -1;
        if (record_load(record, diff->paths[i], error) < 0)
            return -1;
        if (diff->launch && (only = record_choose_launch(record, diff->launch, error)) < 0)
            return -1;
        diff->groups[i] = compare_find_groups(record, only);
        if (group_count(diff, i) == 0)
            return error_set(error, "that launch of %s has no rank", record->path);
    }
    /* Two runs of one script are compared step by step, and any others as wholes. */
    if (diff->record_count == 2 && group_count(diff, 0) != group_count(diff, 1))
        for (size_t i = 0; i < 2; i++)
            compare_join_groups(&diff->groups[i]);
    return 0;
}

/* Appends the ranks that the launch should have had and that never reported. Returns how many. */
static size_t list_missing_ranks(const struct record *record, const struct record_launch *launch,
                                 struct buffer *list)
{
    size_t missing = 0;
    int64_t next = 0;
    for (size_t i = 0; i <= launch->rank_count && launch->size; i++) {
        int64_t present = launch->size;
        if (i < launch->rank_count)
            present = record_rank_at(record, launch->first_rank + i)->rank;
        if (present > next)
            buffer_format(list, "%s%d", list->size ? "," : "", (int)next);
        if (present > next + 1)
            buffer_format(list, "-%d", (int)present - 1);
        missing += present > next ? (size_t)(present - next) : 0;
        next = present + 1;
    }
    return missing;
}

static void add_missing_ranks(struct diff *diff, const struct rank_group *group,
                              struct buffer *text)
{
    for (size_t i = 0; i < group_launch_count(group); i++) {
        const struct record_launch *launch = group_launch_at(group, i);
        struct buffer list = {0};
        size_t count = list_missing_ranks(group->record, launch, &list);
        if (count) {
            diff->differs = true;
            buffer_format(text, "%s %s of %u %s not in the record: refused, or not started yet\n",
                          count == 1 ? "rank" : "ranks", xbuffer_text(&list), launch->size,
                          count == 1 ? "is" : "are");
            json_array_append_new(diff->missing,
                                  json_pack("{sIss}", "launch",
                                            (json_int_t)group_launch_place(group, i) + 1, "ranks",
                                            buffer_text(&list)));
        }
        buffer_release(&list);
    }
}

static void append_launch_numbers(const struct rank_group *group, struct buffer *numbers)
{
    for (size_t i = 0; i < group_launch_count(group); i++)
        check_oom_status(buffer_append(numbers, &(uint32_t){group_launch_place(group, i) + 1},
                                       sizeof(uint32_t)));
}

/* Takes the text. */
static void add_section(struct diff *diff, const struct rank_group *group, struct buffer *text)
{
    struct section *section = table_get(&diff->sections_by_text, xbuffer_text(text));
    if (!section) {
        section = xcalloc(1, sizeof *section);
        section->text = check_oom(buffer_take(text));
        section->launcher = group_launch_at(group, 0)->launcher;
        check_oom_status(table_put(&diff->sections_by_text, section->text, section));
        check_oom_status(buffer_append(&diff->sections, &section, sizeof(struct section *)));
    }
    append_launch_numbers(group, &section->launches);
}

static void add_json(struct diff *diff, const struct rank_group *group,
                     const struct differences *differences)
{
    struct buffer numbers = {0};
    struct buffer folded = {0};
    append_launch_numbers(group, &numbers);
    rank_list_fold((void *)numbers.data, numbers.size / sizeof(uint32_t), &folded);
    for (size_t i = 0; i < differences->count; i++) {
        json_t *object = describe_as_json(&differences->items[i], diff->style.old);
        report_set_bytes(object, "launches", xbuffer_text(&folded));
        json_array_append_new(diff->differences, object);
    }
    buffer_release(&numbers);
    buffer_release(&folded);
}

static void compare_group(struct diff *diff, size_t index)
{
    const struct rank_group *group = group_at(diff, diff->record_count - 1, index);
    struct differences differences =
        diff->style.old ? compare_runs(group_at(diff, 0, index), group, diff->style.all)
                        : compare_ranks(group, diff->style.all);
    struct buffer text = {0};
    diff->differs |= differences.count > 0;
    if (diff->json)
        add_json(diff, group, &differences);
    else
        describe_as_text(group, &differences, &diff->style, &text);
    if (!diff->style.old)
        add_missing_ranks(diff, group, &text);
    if (text.size && !diff->json)
        add_section(diff, group, &text);
    buffer_release(&text);
    compare_release(&differences);
}

/* Also frees the sections. */
static void print_sections(struct diff *diff)
{
    struct section **sections = (void *)diff->sections.data;
    for (size_t i = 0; i < diff->sections.size / sizeof(struct section *); i++) {
        struct section *section = sections[i];
        size_t count = section->launches.size / sizeof(uint32_t);
        struct buffer folded = {0};
        rank_list_fold((void *)section->launches.data, count, &folded);
        if (i > 0)
            putchar('\n');
        if (group_count(diff, 0) > 1)
            report_line("launch%s %s (%s):", count > 1 ? "es" : "", xbuffer_text(&folded),
                        section->launcher);
        fputs(section->text, stdout);
        buffer_release(&folded);
        buffer_release(&section->launches);
        free(section->text);
        free(section);
    }
    buffer_release(&diff->sections);
    table_release(&diff->sections_by_text);
}

/* What a cut-off record has is still shown, but it can't be said that nothing differs. */
static int compare_and_print(struct diff *diff)
{
    bool is_cut_off = diff->records[0].is_cut_off || diff->records[1].is_cut_off;
    diff->differences = check_oom(json_array());
    diff->missing = check_oom(json_array());
    for (size_t i = 0; i < group_count(diff, 0); i++)
        compare_group(diff, i);
    json_t *object = json_pack("{sososb}", "differences", diff->differences, "missing",
                               diff->missing, "cut_off", is_cut_off);
    if (diff->json)
        report_print_json(object);
    else
        json_decref(object);
    print_sections(diff);
    fflush(stdout);

    if (diff->style.old && strcmp(diff->records[0].key, diff->records[1].key) != 0)
        log_error(
            "warning: the records were made with different keys, so secrets are not compared");
    for (size_t i = 0; i < diff->record_count; i++)
        if (diff->records[i].is_cut_off)
            log_error(
                "%s is cut off, as by a full disk or a partial copy; only its first %zu ranks "
                "were compared",
                diff->paths[i], record_rank_count(&diff->records[i]));
    if (is_cut_off)
        return EXIT_TROUBLE;
    return diff->differs ? EXIT_DIFFERENT : EXIT_SAME;
}

int verb_diff(char **args)
{
    struct diff diff = {0};
    struct error error;
    int status = EXIT_TROUBLE;
    if (read_command_line(&diff, args, &error) < 0 || load_records(&diff, &error) < 0)
        log_error("%s", error.text);
    else
        status = compare_and_print(&diff);
    for (size_t i = 0; i < diff.record_count; i++) {
        compare_release_groups(&diff.groups[i]);
        record_release(&diff.records[i]);
    }
    return status;
}

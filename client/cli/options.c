#include "client/cli/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/rpc/maps.h"
#include "client/rules/source.h"
#include "client/rules/user_presets.h"
#include "proto/map/fact_names.h"
#include "proto/map/globs.h"
#include "proto/map/scope.h"
#include "proto/util/program.h"
#include "proto/util/suggest.h"
#include "proto/util/text.h"

enum {
    HELP_COLUMN = 26,
    MAX_WARNINGS = 20,
};

struct parse {
    const struct command_spec *command;
    struct map_reader *reader; /* NULL where the verb takes no rules */
    char **next;
    char name[64];        /* of the option in hand */
    const char *attached; /* its value, where that is in the same word */
    bool after_scope;     /* the latest rule was an --on that limits */
    struct error error;
};

static void print_option(const char *short_name, const char *dashes, const char *name,
                         const char *value_name, const char *help)
{
    int width = printf("  %s%s%s%s%s%s", short_name ? short_name : "", short_name ? ", " : "",
                       dashes, name, value_name ? " " : "", value_name ? value_name : "");
    if (width >= HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", help ? help : "");
}

void options_print_rules_help(void)
{
    puts("RULES apply in order, on each rank's node; a later one wins:");
    for (const struct map_word *word = map_words; word->name; word++)
        print_option(word->short_option, "--", word->name, word->argument, word->help);
}

static void print_help(const struct command_spec *command, bool takes_rules)
{
    printf("Usage: rankenv %s %s\n\n%s\n\nOptions:\n", command->verb, command->usage,
           command->about);
    for (const struct option_spec *option = command->options; option && option->name; option++)
        print_option(option->short_name, "", option->name, option->value_name, option->help);
    print_option("-h", "--", "help", NULL, "show this help");
    if (takes_rules) {
        putchar('\n');
        options_print_rules_help();
    }
}

void options_warn(void *unused, const char *text)
{
    static int count;
    if (count < MAX_WARNINGS)
        log_error("warning: %s", text);
    else if (count == MAX_WARNINGS)
        log_error("warning: there are more warnings, which are not shown");
    count += count <= MAX_WARNINGS;
}

struct map_reader_options options_for_reader(void)
{
    return (struct map_reader_options){.head = head_plain_env(),
                                       .unmapped = head_unmapped_env(),
                                       .ticket = env_get(head_env(), TICKET_VARIABLE),
                                       .find_preset = user_presets_find,
                                       .run_script = source_run,
                                       .text_is_own = true,
                                       .warn = options_warn};
}

static bool is_named(const struct parse *parse, const char *name)
{
    return name && strcmp(parse->name, name) == 0;
}

static const struct option_spec *find_option(const struct parse *parse)
{
    for (const struct option_spec *option = parse->command->options; option && option->name;
         option++)
        if (is_named(parse, option->name) || is_named(parse, option->short_name))
            return option;
    return NULL;
}

static const struct map_word *find_rule(const struct parse *parse)
{
    const char *bare = text_after(parse->name, "--");
    for (const struct map_word *word = map_words; word->name; word++)
        if (is_named(parse, word->short_option) || (bare && strcmp(bare, word->name) == 0))
            return word;
    return NULL;
}

/* Splits "--name=value", and "-n4" or "-xNAME" where the letter takes a value. */
static void split_option(struct parse *parse, const char *word)
{
    const char *equals = strchr(word, '=');
    text_copy(parse->name, sizeof parse->name, word);
    *strchrnul(parse->name, '=') = '\0';
    parse->attached = equals ? equals + 1 : NULL;
    if (word[1] == '-' || find_option(parse) || find_rule(parse) || hints_our_word(parse->name))
        return;

    /* A long option that lost a dash is a mistake, not "-f orward". */
    struct parse other = *parse;
    snprintf(other.name, sizeof other.name, "-%.60s", parse->name);
    if (find_option(&other) || find_rule(&other))
        return;
    text_copy(other.name, sizeof "-n", word);
    const struct option_spec *option = find_option(&other);
    if (option ? option->value_name != NULL : find_rule(&other) != NULL) {
        text_copy(parse->name, sizeof parse->name, other.name);
        parse->attached = word + 2;
    }
}

static int take_value(struct parse *parse, const char *value_name, const char **value)
{
    *value = parse->attached;
    if (!value_name)
        return *value ? error_set(&parse->error, "%s takes no value", parse->name) : 0;
    if (!*value && *parse->next)
        *value = *parse->next++;
    return *value ? 0 : error_set(&parse->error, "%s needs %s after it", parse->name, value_name);
}

static int take_option(struct parse *parse, const struct option_spec *option)
{
    const char *value;
    if (take_value(parse, option->value_name, &value) < 0)
        return -1;
    if (option->flag)
        *option->flag = true;
    if (option->value)
        *option->value = value;
    return option->take ? option->take(option->arg, value, &parse->error) : 0;
}

static int take_rule(struct parse *parse, const struct map_word *word)
{
    const char *value;
    if (take_value(parse, word->argument, &value) < 0)
        return -1;
    struct error warning;
    if (map_reader_word(parse->reader, word->name, value, &parse->error) < 0) {
        if (parse->command->respell && is_named(parse, "-f"))
            error_set(&parse->error, "%s; for Hydra's -f, use --hostfile", parse->error.text);
        return -1;
    }
    if (hints_check_rule(word, value, &warning) < 0)
        options_warn(NULL, warning.text);
    parse->after_scope = strcmp(word->name, "on") == 0 && strcmp(value, "all") != 0;
    return 0;
}

static int take_assignment(struct parse *parse, const char *word)
{
    struct error warning;
    if (map_reader_word(parse->reader, "set", word, &parse->error) < 0)
        return -1;
    if (hints_check_bare_assignment(word, parse->after_scope, &warning) < 0)
        options_warn(NULL, warning.text);
    parse->after_scope = false;
    return 0;
}

static int refuse_option(struct parse *parse)
{
    const char *ours = hints_our_word(parse->name);
    struct suggestion nearest = {.typed = ours ? ours : parse->name + strspn(parse->name, "-")};
    for (const struct option_spec *option = parse->command->options; option && option->name;
         option++)
        if (text_after(option->name, "--"))
            suggest_offer(&nearest, option->name + 2);
    for (const struct map_word *word = map_words; parse->reader && word->name; word++)
        suggest_offer(&nearest, word->name);
    suggest_offer(&nearest, "help");
    if (*nearest.word && (!ours || nearest.distance == 0))
        return error_set(&parse->error, "unknown option %s; did you mean --%s?", parse->name,
                         nearest.word);
    return error_set(&parse->error, "unknown option %s; see rankenv %s --help", parse->name,
                     parse->command->verb);
}

static int read_option(struct parse *parse, const char *word)
{
    split_option(parse, word);
    const struct option_spec *option = find_option(parse);
    if (option)
        return take_option(parse, option);
    const struct map_word *rule = parse->reader ? find_rule(parse) : NULL;
    if (rule)
        return take_rule(parse, rule);
    if (!is_named(parse, "--help") && !is_named(parse, "-h"))
        return refuse_option(parse);
    print_help(parse->command, parse->reader);
    exit(fflush(stdout) == 0 ? 0 : log_error("can't write to standard output: %m"));
}

static bool is_ours(struct parse *parse, const char *dash, const char *word)
{
    snprintf(parse->name, sizeof parse->name, "%s%.*s", dash, (int)strcspn(word, "="), word);
    return find_option(parse) || find_rule(parse) || is_named(parse, "--help") ||
           is_named(parse, "-h");
}

static int respell_next(struct parse *parse)
{
    const struct command_spec *command = parse->command;
    const char *word = *parse->next;
    if (!command->respell || word[0] != '-' || !word[1] || strcmp(word, "--") == 0 ||
        is_ours(parse, "", word))
        return 0;
    char **words = command->respell(command->arg, parse->next, &parse->error);
    if (words)
        parse->next = words;
    /* One of ours that lost a dash gets the better advice from refuse_option. */
    return words || is_ours(parse, "-", word) ? 0 : -1;
}

static int read_words(struct parse *parse)
{
    for (const char *word; (word = *parse->next);) {
        if (respell_next(parse) < 0)
            return -1;
        if (*parse->next != word)
            continue;
        bool option = word[0] == '-' && word[1];
        if (!option && !(parse->reader && strchr(word, '=')))
            break;
        parse->next++;
        if (strcmp(word, "--") == 0)
            break;
        if ((option ? read_option(parse, word) : take_assignment(parse, word)) < 0)
            return -1;
    }
    return 0;
}

char **options_read_part(const struct command_spec *command, char **args, struct map *rules)
{
    struct map_reader_options options = options_for_reader();
    struct parse parse = {.command = command, .next = args};
    if (rules)
        parse.reader = check_oom(map_reader_create(rules, &options));
    if (read_words(&parse) < 0)
        exit(log_error("%s", parse.error.text));
    if (parse.after_scope)
        options_warn(NULL, "no rule follows the last --on; it limits only the rules after it");
    map_reader_destroy(parse.reader);
    return parse.next;
}

char **options_read(const struct command_spec *command, char **args, struct map *rules)
{
    size_t first_rule = rules ? map_rule_count(rules) : 0;
    args = options_read_part(command, args, rules);
    if (rules)
        map_lint(rules, first_rule, options_warn, NULL);
    return args;
}

static const struct habit {
    const char *theirs;
    const char *ours;
} habits[] = {
    {"-e", "set"},    {"-genv", "set"}, {"--export", "set"},        {"-genvlist", "forward"},
    {"-u", "unset"},  {"-i", "clean"},  {"-genvnone", "clean"},     {"--env-file", "file"},
    {"-np", "ranks"}, {"-n", "size"},   {"-ppn", "ranks-per-host"}, {"--ntasks", "ranks"},
};

const char *hints_our_word(const char *option)
{
    for (size_t i = 0; i < COUNT_OF(habits); i++)
        if (strcmp(option, habits[i].theirs) == 0)
            return habits[i].ours;
    return NULL;
}

int hints_check_bare_assignment(const char *word, bool follows_scope, struct error *warning)
{
    int length = (int)strcspn(word, "=");
    const char *value = word + length;
    if (length > 1 && value[-1] == '+')
        return error_set(warning, "%.*s= sets a variable with + in its name; use --append", length,
                         word);
    if (follows_scope && scope_starts_term(word))
        return error_set(warning,
                         "%.*s= sets a variable here; to narrow the scope, put it in one pair of "
                         "quotes with the word after --on",
                         length, word);
    if (strstr(value, "$" OWN_PREFIX) || strstr(value, "${" OWN_PREFIX))
        return error_set(warning,
                         "the $ in the value of %.*s stays as it is; put --template before it to "
                         "expand it, or --set to say that it is meant",
                         length, word);
    return 0;
}

int hints_check_rule(const struct map_word *rule, const char *argument, struct error *warning)
{
    if (!argument)
        return 0;
    size_t length = strcspn(argument, "=");
    if (rule->kind == MAP_TEMPLATE && !strchr(argument + length, '$'))
        return error_set(warning,
                         "template %.*s has no $ in it; if your shell expanded it, use single "
                         "quotes",
                         (int)length, argument);
    /* A plain name that was forwarded does exist, and a backslash shows that the name is meant. */
    bool checked = rule->kind == MAP_FORWARD && (argument[length] || glob_is_plain(argument));
    if (rule->syntax == MAP_TAKES_NAMES && !checked && strpbrk(argument, ", ") &&
        !strchr(argument, '\\'))
        return error_set(warning, "--%s takes '%.80s' as one name; repeat the option for each",
                         rule->name, argument);
    return 0;
}

const char *hints_file_hint(const char *word)
{
    struct stat status;
    bool data =
        word && stat(word, &status) == 0 && S_ISREG(status.st_mode) && access(word, X_OK) < 0;
    return data ? "; to read the file, put -f before it" : "";
}

const char *operand_map_and_rules(const struct command_spec *command, char **args,
                                  struct map *rules)
{
    args = options_read_part(command, args, rules);
    const char *name = *args;
    if (name)
        args = options_read_part(command, args + 1, rules);
    if (*args)
        exit(log_error("%s takes one map, and '%s' follows '%s'; see rankenv %s --help",
                       command->verb, *args, name, command->verb));
    return name;
}

const char *operand_map(const struct command_spec *command, char **args)
{
    return operand_map_and_rules(command, args, NULL);
}

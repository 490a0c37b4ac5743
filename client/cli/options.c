/* getopt can't do this, because rules apply in order and are mixed with the options.
 *
 * Much of the file recognises what people type out of habit from shells, env(1) and launchers, so
 * that the message can give our spelling. Those messages show names but not values, which may be
 * secrets. */
#include "client/cli/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/rpc/maps.h"
#include "client/rules/source.h"
#include "proto/map/facts.h"
#include "proto/map/globs.h"
#include "proto/map/presets.h"
#include "proto/map/scope.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    HELP_COLUMN = 26,
    MAX_WARNINGS = 20,
};

struct parser {
    const struct command_spec *command;
    struct map_reader *reader; /* NULL where the verb takes no rules */
    char **next;
    char name[64];        /* of the option that is being read */
    const char *attached; /* its value, if that is in the same word */
    bool after_scope;     /* the latest rule was an --on, other than "--on all" */
    struct error error;
};

/* Other tools' options, with the long option of ours that does the same. */
static const struct {
    const char *theirs;
    const char *ours;
} foreign_options[] = {
    {"-e", "set"},    {"-genv", "set"}, {"--export", "set"},        {"-genvlist", "forward"},
    {"-u", "unset"},  {"-i", "clean"},  {"-genvnone", "clean"},     {"--env-file", "file"},
    {"-np", "ranks"}, {"-n", "size"},   {"-ppn", "ranks-per-host"}, {"--ntasks", "ranks"},
};

static void print_option(const char *short_name, const char *dashes, const char *name,
                         const char *value_name, const char *help)
{
    int width = printf("  ");
    if (short_name)
        width += printf("%s, ", short_name);
    width += printf("%s%s", dashes, name);
    if (value_name)
        width += printf(" %s", value_name);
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
    if (count > MAX_WARNINGS)
        return;
    if (count < MAX_WARNINGS)
        log_error("warning: %s", text);
    else
        log_error("warning: there are more warnings, which are not shown");
    count++;
}

struct map_reader_options options_for_reader(void)
{
    return (struct map_reader_options){.head = head_plain_env(),
                                       .unmapped = head_unmapped_env(),
                                       .ticket = env_get(head_env(), TICKET_VARIABLE),
                                       .find_preset = presets_find_for_user,
                                       .run_script = source_run,
                                       .text_is_own = true,
                                       .warn = options_warn};
}

const char *options_file_hint(const char *word)
{
    struct stat status;
    if (!word || stat(word, &status) < 0)
        return "";
    if (!S_ISREG(status.st_mode) || access(word, X_OK) == 0)
        return "";
    return "; to read the file, put -f before it";
}

/* Returns our long option, without its dashes, for another tool's option, or NULL. */
static const char *find_our_spelling(const char *option)
{
    for (size_t i = 0; i < COUNT_OF(foreign_options); i++)
        if (strcmp(option, foreign_options[i].theirs) == 0)
            return foreign_options[i].ours;
    return NULL;
}

/* Warns of a NAME=VALUE that is valid, but can hardly be what was meant. */
static void warn_of_odd_assignment(const char *word, bool after_scope)
{
    struct error warning;
    int length = (int)strcspn(word, "=");
    const char *equals = word + length;
    if (length > 1 && equals[-1] == '+')
        error_set(&warning, "%.*s= sets a variable with + in its name; use --append", length, word);
    else if (after_scope && scope_starts_term(word))
        error_set(&warning,
                  "%.*s= sets a variable here; to narrow the scope, put it in one pair of "
                  "quotes with the word after --on",
                  length, word);
    else if (strstr(equals, "$" OWN_PREFIX) || strstr(equals, "${" OWN_PREFIX))
        error_set(&warning,
                  "the $ in the value of %.*s stays as it is; put --template before it to "
                  "expand it, or --set to say that it is meant",
                  length, word);
    else
        return;
    options_warn(NULL, warning.text);
}

/* Whether the argument of a rule that takes one name looks like a list of them. */
static bool looks_like_name_list(const struct map_word *rule, const char *argument)
{
    if (rule->syntax != MAP_TAKES_NAMES || rule->kind == MAP_REQUIRE || !strpbrk(argument, ", "))
        return false;
    /* A backslash shows that the odd name is meant. */
    if (strchr(argument, '\\'))
        return false;
    /* Forwarding a plain name succeeds only if it exists, and NAME=VALUE may hold anything. */
    return rule->kind != MAP_FORWARD || (!strchr(argument, '=') && !glob_is_plain(argument));
}

/* Warns of a rule that is valid, but can hardly be what was meant. `argument` may be NULL. */
static void warn_of_odd_rule(const struct map_word *rule, const char *argument)
{
    struct error warning;
    if (!argument)
        return;
    int length = (int)strcspn(argument, "=");
    if (rule->kind == MAP_TEMPLATE && !strchr(argument + length, '$'))
        error_set(&warning,
                  "template %.*s has no $ in it; if your shell expanded it, use single quotes",
                  length, argument);
    else if (looks_like_name_list(rule, argument))
        error_set(&warning, "--%s takes '%.80s' as one name; repeat the option for each",
                  rule->name, argument);
    else
        return;
    options_warn(NULL, warning.text);
}

static bool option_is(const struct parser *parser, const char *name)
{
    return name && strcmp(parser->name, name) == 0;
}

static const struct option_spec *find_option(const struct parser *parser)
{
    for (const struct option_spec *option = parser->command->options; option && option->name;
         option++)
        if (option_is(parser, option->name) || option_is(parser, option->short_name))
            return option;
    return NULL;
}

static const struct map_word *find_rule(const struct parser *parser)
{
    const char *bare = text_after(parser->name, "--");
    for (const struct map_word *word = map_words; word->name; word++)
        if (option_is(parser, word->short_option) || (bare && strcmp(bare, word->name) == 0))
            return word;
    return NULL;
}

static bool is_option_or_rule(const struct parser *parser)
{
    return find_option(parser) || find_rule(parser);
}

static bool is_help(const struct parser *parser)
{
    return option_is(parser, "--help") || option_is(parser, "-h");
}

/* Sets `name` and `attached`. It splits "--name=value", and "-n4" or "-xNAME" if the letter takes a
 * value. */
static void split_option(struct parser *parser, const char *word)
{
    const char *equals = strchr(word, '=');
    text_copy(parser->name, sizeof parser->name, word);
    *strchrnul(parser->name, '=') = '\0';
    parser->attached = equals ? equals + 1 : NULL;
    if (word[1] == '-' || is_option_or_rule(parser) || find_our_spelling(parser->name))
        return;

    /* "-forward" is a long option that lost a dash, and must not be read as "-f orward". */
    struct parser trial = *parser;
    snprintf(trial.name, sizeof trial.name, "-%.60s", parser->name);
    if (is_option_or_rule(&trial))
        return;

    text_copy(trial.name, sizeof "-n", word);
    const struct option_spec *option = find_option(&trial);
    bool takes_value = option ? option->value_name != NULL : find_rule(&trial) != NULL;
    if (takes_value) {
        text_copy(parser->name, sizeof parser->name, trial.name);
        parser->attached = word + strlen(trial.name);
    }
}

/* `value_name` is NULL for an option that takes no value, and *value is then NULL too. */
static int read_value(struct parser *parser, const char *value_name, const char **value)
{
    *value = parser->attached;
    if (!value_name && *value)
        return error_set(&parser->error, "%s takes no value", parser->name);
    if (!value_name || *value)
        return 0;
    if (!*parser->next)
        return error_set(&parser->error, "%s needs %s after it", parser->name, value_name);
    *value = *parser->next++;
    return 0;
}

static int read_verb_option(struct parser *parser, const struct option_spec *option)
{
    const char *value;
    if (read_value(parser, option->value_name, &value) < 0)
        return -1;
    if (option->flag)
        *option->flag = true;
    if (option->value)
        *option->value = value;
    return option->take ? option->take(option->arg, value, &parser->error) : 0;
}

static int read_rule(struct parser *parser, const struct map_word *word)
{
    const char *value;
    if (read_value(parser, word->argument, &value) < 0)
        return -1;
    if (map_reader_word(parser->reader, word->name, value, &parser->error) < 0) {
        if (parser->command->translate_option && option_is(parser, "-f"))
            error_set(&parser->error, "%s; for Hydra's -f, use --hostfile", parser->error.text);
        return -1;
    }
    warn_of_odd_rule(word, value);
    parser->after_scope = strcmp(word->name, "on") == 0 && strcmp(value, "all") != 0;
    return 0;
}

static int read_assignment(struct parser *parser, const char *word)
{
    if (map_reader_word(parser->reader, "set", word, &parser->error) < 0)
        return -1;
    warn_of_odd_assignment(word, parser->after_scope);
    parser->after_scope = false;
    return 0;
}

static int refuse_unknown_option(struct parser *parser)
{
    const char *ours = find_our_spelling(parser->name);
    struct suggestion nearest = {.typed = ours ? ours : parser->name + strspn(parser->name, "-")};
    for (const struct option_spec *option = parser->command->options; option && option->name;
         option++)
        if (text_after(option->name, "--"))
            text_suggest(&nearest, option->name + 2);
    for (const struct map_word *word = map_words; parser->reader && word->name; word++)
        text_suggest(&nearest, word->name);
    text_suggest(&nearest, "help");
    /* For another tool's option, suggest only our equivalent, which this verb may not have. */
    if (*nearest.word && (!ours || nearest.distance == 0))
        return error_set(&parser->error, "unknown option %s; did you mean --%s?", parser->name,
                         nearest.word);
    return error_set(&parser->error, "unknown option %s; see rankenv %s --help", parser->name,
                     parser->command->verb);
}

static int read_option(struct parser *parser, const char *word)
{
    split_option(parser, word);
    const struct option_spec *option = find_option(parser);
    if (option)
        return read_verb_option(parser, option);
    const struct map_word *rule = parser->reader ? find_rule(parser) : NULL;
    if (rule)
        return read_rule(parser, rule);
    if (!is_help(parser))
        return refuse_unknown_option(parser);
    print_help(parser->command, parser->reader);
    if (fflush(stdout) != 0)
        exit(log_error("can't write to standard output: %m"));
    exit(0);
}

/* Whether `dash` and `word` together spell an option of ours. It overwrites parser->name. */
static bool is_our_option(struct parser *parser, const char *dash, const char *word)
{
    snprintf(parser->name, sizeof parser->name, "%s%.*s", dash, (int)strcspn(word, "="), word);
    return is_option_or_rule(parser) || is_help(parser);
}

/* A lone "-" is an operand. */
static bool looks_like_option(const char *word)
{
    return word[0] == '-' && word[1];
}

/* Lets the verb replace the next option, if that is not one of ours. */
static int translate_foreign_option(struct parser *parser)
{
    const struct command_spec *command = parser->command;
    const char *word = *parser->next;
    if (!command->translate_option || !looks_like_option(word) || strcmp(word, "--") == 0)
        return 0;
    if (is_our_option(parser, "", word))
        return 0;
    char **words = command->translate_option(command->arg, parser->next, &parser->error);
    if (words) {
        parser->next = words;
        return 0;
    }
    /* For one of ours that lost a dash, refuse_unknown_option has the better advice. */
    return is_our_option(parser, "-", word) ? 0 : -1;
}

static int read_words(struct parser *parser)
{
    while (*parser->next) {
        const char *word = *parser->next;
        if (translate_foreign_option(parser) < 0)
            return -1;
        if (*parser->next != word)
            continue;
        bool is_option = looks_like_option(word);
        bool is_assignment = parser->reader && strchr(word, '=');
        if (!is_option && !is_assignment)
            break;
        parser->next++;
        if (strcmp(word, "--") == 0)
            break;
        int result = is_option ? read_option(parser, word) : read_assignment(parser, word);
        if (result < 0)
            return -1;
    }
    return 0;
}

static char **read_without_lint(const struct command_spec *command, char **args, struct map *rules)
{
    struct map_reader_options options = options_for_reader();
    struct parser parser = {.command = command, .next = args};
    if (rules)
        parser.reader = check_oom(map_reader_create(rules, &options));
    if (read_words(&parser) < 0) {
        log_error("%s", parser.error.text);
        exit(command->mistake_status ? command->mistake_status : EXIT_OWN_FAILURE);
    }
    if (parser.after_scope)
        options_warn(NULL, "no rule follows the last --on; it limits only the rules after it");
    map_reader_destroy(parser.reader);
    return parser.next;
}

char **options_read(const struct command_spec *command, char **args, struct map *rules)
{
    size_t first_rule = rules ? map_rule_count(rules) : 0;
    args = read_without_lint(command, args, rules);
    if (rules)
        map_lint(rules, first_rule, options_warn, NULL);
    return args;
}

const char *options_read_map_name_and_rules(const struct command_spec *command, char **args,
                                            struct map *rules)
{
    args = read_without_lint(command, args, rules);
    const char *name = *args;
    if (name)
        args = read_without_lint(command, args + 1, rules);
    if (*args)
        exit(log_error("%s takes one map, and '%s' follows '%s'; see rankenv %s --help",
                       command->verb, *args, name, command->verb));
    return name;
}

const char *options_read_map_name(const struct command_spec *command, char **args)
{
    return options_read_map_name_and_rules(command, args, NULL);
}

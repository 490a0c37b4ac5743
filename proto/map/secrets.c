/* The guess goes by a name's words, not by its letters: HF_TOKEN is a secret, and
 * TOKENIZERS_PARALLELISM is not. In doubt a name is a secret, since the user has a flag to show
 * what was masked. */
#include "proto/map/secrets.h"

#include <string.h>

#include "proto/map/facts.h"
#include "proto/map/map.private.h"
#include "proto/map/template.h"
#include "proto/util/text.h"

#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SMALL_LETTERS "abcdefghijklmnopqrstuvwxyz"

/* These count even when they are run together with another word, as in PGPASSWORD. */
static const char *const secret_endings[] = {"TOKEN",      "SECRET",     "PASSWORD", "PASSWD",
                                             "PASSPHRASE", "APIKEY",     "AUTHKEY",  "ACCESSKEY",
                                             "SECRETKEY",  "PRIVATEKEY", "SSHPASS",  NULL};

/* These also end innocent words, such as PKEY, BYPASS and COMPAT. */
static const char *const secret_words[] = {
    "KEY",         "KEYS", "SECRETS", "PASS",          "PWD",    "PAT",
    "JWT",         "AUTH", "BEARER",  "AUTHORIZATION", "COOKIE", "CREDENTIAL",
    "CREDENTIALS", "DSN",  "CREDS",   "WEBHOOK",       NULL};

/* After one of these, a token is a language model's, or the name is that of a switch. */
static const char *const innocent_before[] = {"BOS",  "EOS", "PAD", "UNK", "SEP",      "CLS",
                                              "MASK", "PER", "USE", "NO",  "IMPLICIT", NULL};

/* A name that ends so tells something about a secret, such as where it is kept. */
static const char *const innocent_last[] = {
    "FILE", "PATH",  "DIR",   "SOCK",    "NAME", "TYPE",   "METHOD",  "MODE", "SIZE",
    "LEN",  "COUNT", "LIMIT", "TIMEOUT", "TTL",  "LENGTH", "ENABLED", NULL};

struct name_word {
    const char *start;
    size_t length;
};

/* Words end at anything but a letter, and where a capital follows a small letter. After the last,
 * the length is 0. */
static struct name_word next_word(struct name_word word)
{
    const char *start = word.start + word.length;
    start += strcspn(start, TEXT_LETTERS);
    size_t capitals = strspn(start, CAPITALS);
    return (struct name_word){start, capitals + strspn(start + capitals, SMALL_LETTERS)};
}

static bool is_one_of(struct name_word word, const char *const *list)
{
    for (; *list; list++)
        if (strlen(*list) == word.length && strncasecmp(word.start, *list, word.length) == 0)
            return true;
    return false;
}

static bool ends_with_one_of(struct name_word word, const char *const *list)
{
    for (; *list; list++) {
        size_t length = strlen(*list);
        if (length <= word.length &&
            strncasecmp(word.start + word.length - length, *list, length) == 0)
            return true;
    }
    return false;
}

static bool is_secret_name(const char *name)
{
    if (strcmp(name, "PWD") == 0 || text_after(name, OWN_PREFIX))
        return false;
    bool found = strcasestr(name, "CONNECTION_STRING");
    struct name_word before = {name, 0};
    for (struct name_word word = next_word(before); word.length > 0; word = next_word(word)) {
        if (is_one_of(word, secret_words) || ends_with_one_of(word, secret_endings))
            found |= !is_one_of(before, innocent_before);
        before = word;
    }
    return found && !is_one_of(before, innocent_last);
}

/* SCHEME://USER:PASSWORD@HOST, as in the address of a proxy or a database. */
static bool has_url_with_password(const char *text)
{
    while ((text = strstr(text, "://"))) {
        text += strlen("://");
        size_t length = strcspn(text, "/?# ");
        const char *at = memrchr(text, '@', length);
        if (at && memchr(text, ':', (size_t)(at - text)))
            return true;
    }
    return false;
}

bool secrets_guess(const char *name, const char *value)
{
    return is_secret_name(name) || (value && has_url_with_password(value));
}

enum secrecy secrets_classify(struct secrets *secrets, const char *name, const char *value)
{
    bool declared = globs_match(&secrets->declared, name);
    bool guessed = globs_match(&secrets->guessed, name) || secrets_guess(name, value);
    if (declared || globs_failed(&secrets->declared) || globs_failed(&secrets->guessed))
        return SECRECY_DECLARED;
    return guessed ? SECRECY_GUESSED : SECRECY_NONE;
}

/* The greatest secrecy among the variables that one template reads. */
struct template_sources {
    struct secrets *secrets;
    enum secrecy greatest;
};

static int classify_source(void *arg, const char *name, struct error *error)
{
    struct template_sources *sources = arg;
    enum secrecy secrecy = secrets_classify(sources->secrets, name, NULL);
    if (secrecy > sources->greatest)
        sources->greatest = secrecy;
    return 0;
}

/* Adds a glob that matches only this name. If memory runs out it matches all, which hides too
 * much and not too little. */
static void add_literal_name(struct globs *globs, const char *name)
{
    struct buffer glob = {0};
    for (; *name; name++)
        buffer_append(&glob, (char[]){'\\', *name}, 2);
    globs_add(globs, glob.failed ? "*" : buffer_text(&glob), 1);
    buffer_release(&glob);
}

void secrets_collect(struct secrets *secrets, const struct map *map)
{
    map_collect_globs(map, MAP_SECRET, &secrets->declared);
    for (size_t i = 0; i < map->rule_count; i++) {
        const struct map_rule *rule = &map->rules[i];
        struct template_sources sources = {secrets, SECRECY_NONE};
        struct error unused;
        if (map_rule_expands(rule))
            template_scan(rule->value, classify_source, &sources, &unused);
        if (sources.greatest == SECRECY_DECLARED)
            add_literal_name(&secrets->declared, rule->name);
        else if (sources.greatest == SECRECY_GUESSED)
            add_literal_name(&secrets->guessed, rule->name);
    }
}

void secrets_release(struct secrets *secrets)
{
    globs_release(&secrets->declared);
    globs_release(&secrets->guessed);
}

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

/* How the tokens of Hugging Face, GitHub, GitLab, OpenAI and its like, Weights & Biases, AWS,
 * Google, Slack, NVIDIA, PyPI, npm and Vault start, and every JSON Web Token. */
static const char *const token_starts[] = {
    "hf_",   "ghp_",     "gho_",      "ghs_", "ghu_", "github_pat_", "glpat-",
    "sk-",   "sk_live_", "wandb_v1_", "AKIA", "ASIA", "AIza",        "xoxb-",
    "xoxp-", "nvapi-",   "pypi-",     "npm_", "hvs.", "eyJ",         NULL};

enum {
    MIN_TOKEN_LENGTH = 20,
    MAX_OPTION_LENGTH = 64,
};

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

/* A folder such as hf_cache_of_all_models starts like a token, but has no capital or digit. */
static bool is_token(const char *word, size_t length)
{
    if (length < MIN_TOKEN_LENGTH || strcspn(word, CAPITALS TEXT_DIGITS) >= length)
        return false;
    for (const char *const *start = token_starts; *start; start++)
        if (text_after(word, *start))
            return true;
    return false;
}

/* As in -Dpassword=X, ?token=X, "api_key": "X", --token X, or Bearer X. */
static bool introduces_secret(const char *word, size_t length)
{
    char name[MAX_OPTION_LENGTH + 1];
    const char *after = word + length;
    bool is_option = *word == '-' || text_after(word, "Bearer ");
    bool has_value = *after == '=' || text_after(after, "\":") || text_after(after, ": ") ||
                     (is_option && *after == ' ');
    /* LS_COLORS has entries such as *.key=01. */
    if (!has_value || length > MAX_OPTION_LENGTH || *word == '.')
        return false;
    text_copy(name, length + 1, word);
    return is_secret_name(name);
}

bool secrets_guess_from_value(const char *value)
{
    if (strstr(value, "PRIVATE KEY-----"))
        return true;
    while (*value) {
        size_t length = strspn(value, TEXT_NAME_BYTES "-.");
        if (length && (is_token(value, length) || introduces_secret(value, length)))
            return true;
        value += length ? length : 1;
    }
    return false;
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

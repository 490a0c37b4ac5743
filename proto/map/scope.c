/* A scope is kept as text, and parsed again where it is tested: a rank tests each scope only
 * once. */
#include "proto/map/scope.h"

#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/hosts/rank_list.h"
#include "proto/util/text.h"
#include "proto/util/textfile.h"

static const struct scope_key {
    const char *name;
    enum fact fact;
} keys[] = {
    {"rank", FACT_RANK}, {"local-rank", FACT_LOCAL_RANK},
    {"host", FACT_HOST}, {"role", FACT_ROLE},
    {"app", FACT_APP},   {"gpu", FACT_GPUS},
    {"nic", FACT_NIC},
};

enum {
    MAX_ROLE_NAME_LENGTH = 64
};

static size_t role_name_span(const char *text)
{
    return strspn(text, TEXT_NAME_BYTES "-");
}

const char *scope_role_apps(const char *members)
{
    return text_after(members, "app:");
}

int scope_check_role(const char *name, const char *members, struct error *error)
{
    size_t length = role_name_span(name);
    if (!length || name[length] || length > MAX_ROLE_NAME_LENGTH)
        return error_set(error, "role '%.80s': a name has up to 64 letters, digits, _ and -", name);
    const char *apps = scope_role_apps(members);
    if (rank_list_check(apps ? apps : members, error) < 0)
        return error_prefix(error, "role %s: ", name);
    return 0;
}

/* The key that a term starts with, or NULL. */
static const struct scope_key *key_of(const char *term)
{
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *after = text_after(term, keys[i].name);
        if (after && *after == '=')
            return &keys[i];
    }
    return NULL;
}

bool scope_starts_term(const char *text)
{
    return key_of(text);
}

bool scope_has_key(const char *text, const char *key)
{
    for (const char *at = text; (at = strstr(at, key)); at++)
        if (at == text || at[-1] == ' ')
            return true;
    return false;
}

static int refuse_term(const char *term, struct error *error)
{
    char typed[48];
    text_copy(typed, sizeof typed, term);
    *strchrnul(typed, '=') = '\0';
    struct suggestion nearest = {.typed = typed};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        text_suggest(&nearest, keys[i].name);
    text_suggest(&nearest, "all");
    if (strcmp(nearest.word, typed) == 0 && *typed)
        return error_set(error, "a scope is KEY=VALUE, as in rank=0-3, or all by itself");
    return error_set(error, "unknown scope '%s'%s", typed,
                     *nearest.hint
                         ? nearest.hint
                         : "; use rank=, local-rank=, host=, role=, app=, gpu=, nic= or all");
}

static int check_host_list(const char *list, struct error *error)
{
    int64_t count = hosts_count(list, error);
    if (count < 0)
        return -1;
    if (count == 0 || strchr(list, ':'))
        return error_set(error, "it takes a list of hosts such as gpu[01-04]");
    return 0;
}

static int check_role_list(const char *list, struct error *error)
{
    for (;; list++) {
        size_t length = role_name_span(list);
        list += length;
        if (!length || (*list && *list != ','))
            return error_set(error, "it takes the name of a role, or several with commas");
        if (!*list)
            return 0;
    }
}

/* `choices` has a comma and a space after each. */
static int check_choices(const char *list, const char *choices, struct error *error)
{
    for (;; list++) {
        size_t length = strcspn(list, ",");
        const char *choice = choices;
        while (*choice && (strncmp(choice, list, length) != 0 || choice[length] != ','))
            choice = strchr(choice, ' ') + 1;
        if (!*choice)
            return error_set(error, "it takes %sor several with commas", choices);
        list += length;
        if (!*list)
            return 0;
    }
}

static int check_term(const char *term, struct error *error)
{
    if (strcmp(term, "all") == 0)
        return 0;
    const struct scope_key *key = key_of(term);
    if (!key)
        return refuse_term(term, error);
    const char *list = term + strlen(key->name) + 1;
    int result;
    if (key->fact == FACT_HOST)
        result = check_host_list(list, error);
    else if (key->fact == FACT_ROLE)
        result = check_role_list(list, error);
    else if (key->fact == FACT_GPUS)
        result = check_choices(list, "nvidia, amd, intel, ", error);
    else if (key->fact == FACT_NIC)
        result = check_choices(list, "verbs, cxi, tcp, ", error);
    else
        result = rank_list_check(list, error);
    if (result < 0)
        return error_prefix(error, "scope %s=: ", key->name);
    return 0;
}

/* Leaves one space between terms. Blanks beside "=" or "," don't end a term, and are removed. */
static void squeeze_blanks(char *text)
{
    char *out = text;
    for (const char *in = text; *in;) {
        size_t blanks = textfile_blanks(in);
        in += blanks;
        if (!blanks)
            *out++ = *in++;
        else if (out > text && !strchr("=,", out[-1]) && !strchr("=,", *in))
            *out++ = ' ';
    }
    *out = '\0';
}

int scope_normalize(char *text, struct error *error)
{
    squeeze_blanks(text);
    if (!*text)
        return error_set(error, "the scope is empty; write all for every rank");
    if (strpbrk(text, "\r\n"))
        return error_set(error, "a scope is one line, with spaces between its terms");
    for (char *rest = text; rest;) {
        const char *term = strsep(&rest, " ");
        if (check_term(term, error) < 0)
            return -1;
        if (rest)
            rest[-1] = ' '; /* which strsep overwrote */
    }
    return 0;
}

static enum scope_result match_number(const char *list, int32_t number)
{
    if (number == FACT_UNKNOWN)
        return SCOPE_UNDECIDED;
    return rank_list_contains(list, number) ? SCOPE_HOLDS : SCOPE_FAILS;
}

static enum scope_result match_word(char *list, const char *word)
{
    if (!word)
        return SCOPE_UNDECIDED;
    while (list)
        if (strcmp(strsep(&list, ","), word) == 0)
            return SCOPE_HOLDS;
    return SCOPE_FAILS;
}

static enum scope_result match_host(const char *list, const struct facts *facts)
{
    if (!facts->host)
        return SCOPE_UNDECIDED;
    if (hosts_match(list, facts->host))
        return SCOPE_HOLDS;
    if (facts->host_names && hosts_match_any(list, facts->host_names))
        return SCOPE_HOLDS;
    return SCOPE_FAILS;
}

/* How programs reach the rank's adapter, or NULL if it has none. */
static const char *kind_of_nic(const struct hardware_facts *hardware)
{
    const char *device = hardware->values[HARDWARE_HCA];
    if (device)
        return text_after(device, SLINGSHOT_DEVICE_PREFIX) ? "cxi" : "verbs";
    return hardware->values[HARDWARE_NIC] ? "tcp" : NULL;
}

static enum scope_result match_term(enum fact fact, char *list, const struct facts *facts,
                                    const char *role)
{
    switch (fact) {
    case FACT_RANK:
        return match_number(list, facts->rank);
    case FACT_LOCAL_RANK:
        return match_number(list, facts->local_rank);
    case FACT_APP:
        return match_number(list, facts->app);
    case FACT_ROLE:
        return match_word(list, role);
    case FACT_GPUS:
        return match_word(list, facts->hardware.values[HARDWARE_GPU_VENDOR]);
    case FACT_NIC:
        return match_word(list, kind_of_nic(&facts->hardware));
    default:
        return match_host(list, facts);
    }
}

enum scope_result scope_match(char *text, const struct facts *facts, const char *role,
                              enum fact *missing)
{
    enum scope_result whole = SCOPE_HOLDS;
    while (text) {
        char *term = strsep(&text, " ");
        const struct scope_key *key = key_of(term);
        if (!key)
            continue; /* the term is "all" */
        enum scope_result result = match_term(key->fact, term + strlen(key->name) + 1, facts, role);
        if (result == SCOPE_FAILS)
            return result;
        if (result == SCOPE_UNDECIDED) {
            whole = result;
            *missing = key->fact;
        }
    }
    return whole;
}

char *scope_next_list(char **cursor, const char *key)
{
    while (*cursor) {
        char *term = strsep(cursor, " ");
        if (text_after(term, key))
            return term + strlen(key);
    }
    return NULL;
}

/* Compares the nodes' variables. A node has up to three views of them: what the visit really got,
 * and what bash makes of the startup files for a command over ssh and for a login. The last two
 * come from running those files under a DEBUG trap, which also shows the line that changed each
 * variable. A file is named for a real value only if it gave the same value under the trap. */
#include "client/cli/doctor/variable_check.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "client/cli/doctor/timed_command.h"
#include "proto/map/secrets.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

#define CHECK "variables"
/* A relayed line is this mark, the view's number, a kind, a key and a text, with tabs between. The
 * kinds are "value", "origin", "end" for a view that is whole, and "cut" if a trace broke off. */
#define MARK "rankenv-variable\t"
/* Stands for a secret. Not even a hash is sent, since a password can be guessed from one. No real
 * value looks like this once it is escaped. */
#define HIDDEN "\\secret"
#define REMEDY "; if that isn't meant, make the nodes agree, or give %s a rule in your map"

enum {
    MAX_VALUES = 8,   /* of one variable; more than this get one line together */
    MAX_ELEMENTS = 3, /* that are named of those that a list has, or lacks */
    MAX_SHOWN = 100,  /* bytes of a value */
    MAX_TRACE = 64 << 20,
    TRACE_FD = 100, /* above those that startup files pick for themselves */
};

/* Globs, with spaces between them. */
static const char lists[] = "PATH LD_LIBRARY_PATH LD_PRELOAD PYTHONPATH MODULEPATH LOADEDMODULES";
static const char settings[] =
    "NCCL_* RCCL_* TORCH_* PYTORCH_* GLOO_* UCX_* UCC_* FI_* PSM[23]_* HCOLL_* NVSHMEM_* CCL_* "
    "OMPI_MCA_* PRTE_MCA_* PMIX_MCA_* OPAL_PREFIX I_MPI_* MPICH_* MPIR_CVAR_* MV2_* HYDRA_* "
    "HOROVOD_* XLA_* OMP_* KMP_* GOMP_* MKL_* OPENBLAS_* CUDA_* CUDNN_* CUBLAS_* NVIDIA_* ROCM_* "
    "ROCR_* HIP_* HSA_* GPU_DEVICE_ORDINAL ZE_* MASTER_ADDR MASTER_PORT PYTHONHOME PYTHONUSERBASE "
    "PYTHONNOUSERSITE CONDA_PREFIX VIRTUAL_ENV *_proxy *_PROXY";
static const char meant_to_differ[] = "NCCL_HOSTID OMPI_MCA_orte_* OMPI_MCA_ess*";
/* A scheduler sets these to each node's share of the job. */
static const char schedulers_own[] =
    "*_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK CUDA_MPS_*";

/* Whenever bash leaves a line of a sourced file, this writes a record of four fields: the file, the
 * line, its command and all variables. What a function does counts for the line that called it, so
 * "module load" is named and not the inside of module. The trap passes $_ in order to keep it. */
static const char tracer[] =
    "_rankenv_fd=$1 _rankenv_count=0 _rankenv_at=('' '' ''); set --; cd\n"
    "_rankenv_note() {\n"
    "  builtin printf '%s\\0' \"$@\"; builtin declare -px; builtin printf '\\0'\n"
    "} >&\"$_rankenv_fd\"\n"
    "_rankenv_step() {\n"
    "  ((BASH_SUBSHELL == 0)) || return 0\n"
    "  local _i _file= _line=\n"
    "  for ((_i = 1; _i < ${#FUNCNAME[@]}; _i++)); do\n"
    "    [[ ${FUNCNAME[_i]} == source && ${BASH_SOURCE[_i]} == /* &&\n"
    "       ${BASH_SOURCE[_i]} != /dev/* ]] || continue\n"
    "    _file=${BASH_SOURCE[_i]} _line=${BASH_LINENO[_i - 1]}; break\n"
    "  done\n"
    "  [[ $_file:$_line != \"${_rankenv_at[0]}:${_rankenv_at[1]}\" ]] || return 0\n"
    "  ((++_rankenv_count < 5000)) || return 0\n"
    "  _rankenv_note \"${_rankenv_at[@]}\"\n"
    "  _rankenv_at=(\"$_file\" \"$_line\" \"$1\")\n"
    "}\n"
    "set -T; trap '_rankenv_step \"$BASH_COMMAND\" \"$_\"' DEBUG\n";

enum view_kind {
    VIEW_VISIT,
    VIEW_COMMAND,
    VIEW_LOGIN,
    VIEW_COUNT,
};

static const struct {
    const char *phrase; /* starts a finding */
    const char *code;   /* reads the files that bash would */
} view_kinds[] = {
    [VIEW_VISIT] = {"", NULL},
    [VIEW_COMMAND] = {"in a shell as ssh starts it, ",
                      "[[ -r /etc/bash.bashrc ]] && . /etc/bash.bashrc\n"
                      "[[ -r ~/.bashrc ]] && . ~/.bashrc\n"},
    [VIEW_LOGIN] = {"in a login shell, ", "[[ -r /etc/profile ]] && . /etc/profile\n"
                                          "if [[ -r ~/.bash_profile ]]; then . ~/.bash_profile\n"
                                          "elif [[ -r ~/.bash_login ]]; then . ~/.bash_login\n"
                                          "elif [[ -r ~/.profile ]]; then . ~/.profile; fi\n"},
};

struct view {
    struct env *values;  /* raw on a node, and as show_value gives them on the head */
    struct env *origins; /* "FILE:LINE" or "FILE", by name or by element_key */
    bool whole;
};

struct node {
    const char *host;
    struct view views[VIEW_COUNT];
    struct env *reported; /* names, so that a later view doesn't repeat an earlier one */
};

static void create_views(struct view views[VIEW_COUNT])
{
    for (size_t i = 0; i < VIEW_COUNT; i++)
        views[i] = (struct view){check_oom(env_create(NULL)), check_oom(env_create(NULL)), false};
}

static void destroy_views(struct view views[VIEW_COUNT])
{
    for (size_t i = 0; i < VIEW_COUNT; i++) {
        env_destroy(views[i].values);
        env_destroy(views[i].origins);
    }
}

static bool has_word(const struct argv *words, const char *word)
{
    return words->count && text_is_one_of(word, (const char *const *)words->words);
}

/* Adds the parts of `text` that aren't empty, each once. `text` may be NULL. */
static void split(const char *text, const char *separators, struct argv *parts)
{
    char *copy = xstrdup(text ? text : "");
    for (char *rest = copy, *part; (part = strsep(&rest, separators));)
        if (*part && !has_word(parts, part))
            argv_add(parts, part);
    free(copy);
}

static bool matches(const char *name, const char *globs)
{
    char glob[64];
    for (int length; sscanf(globs, "%63s%n", glob, &length) == 1; globs += length)
        if (fnmatch(glob, name, 0) == 0)
            return true;
    return false;
}

static bool matters(const char *name)
{
    return !name[strspn(name, TEXT_NAME_BYTES)] && !matches(name, meant_to_differ) &&
           (matches(name, lists) || matches(name, settings));
}

static void add_escaped(struct buffer *out, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (*at < ' ' || *at > '~' || *at == '\\')
            buffer_format(out, "\\x%02x", *at);
        else
            buffer_add_char(out, (char)*at);
}

/* Returns the value as it may leave the node, for the caller to free. A list loses its repeats, and
 * the job's own folder, which Grid Engine puts into PATH. */
static char *show_value(const struct view *view, const char *name, const char *value)
{
    /* Proxies also take a password without a scheme, and a token without a colon. */
    bool has_login = strchr(value, '@') && (strcasestr(name, "proxy") || strstr(value, "://"));
    if (has_login || secrets_guess(name, value))
        return xstrdup(HIDDEN);
    struct buffer shown = {0};
    struct argv elements = {0};
    if (matches(name, lists))
        split(value, text_equal(name, "LD_PRELOAD") ? ": " : ":", &elements);
    else
        add_escaped(&shown, value);
    for (size_t i = 0; i < elements.count; i++) {
        if (text_equal(name, "PATH") &&
            text_equal(elements.words[i], env_get(view->values, "TMPDIR")))
            continue;
        buffer_add_text(&shown, shown.size ? ":" : "");
        add_escaped(&shown, elements.words[i]);
    }
    argv_release(&elements);
    return check_oom(buffer_take(&shown));
}

static char *element_key(const char *name, const char *element)
{
    return xasprintf("%s:%" PRIx64, name, table_hash(element));
}

/* `value` is NULL to unset, and `origin` is NULL if it isn't known. */
static void note_change(struct view *view, const char *name, const char *value, const char *origin)
{
    if (matches(name, lists)) {
        const char *texts[] = {env_get(view->values, name), value};
        struct argv elements[2] = {0};
        for (size_t i = 0; i < 2; i++) {
            char *shown = show_value(view, name, texts[i] ? texts[i] : "");
            split(shown, ":", &elements[i]);
            free(shown);
        }
        /* An element that goes loses its origin, and one that comes gets this one. */
        for (size_t i = 0; i < 2; i++) {
            for (size_t j = 0; j < elements[i].count; j++) {
                char *key = element_key(name, elements[i].words[j]);
                if (!has_word(&elements[!i], elements[i].words[j]))
                    env_set(view->origins, key, i ? origin : NULL);
                free(key);
            }
        }
        argv_release(&elements[0]);
        argv_release(&elements[1]);
    }
    env_set(view->values, name, value);
    if (matters(name))
        env_set(view->origins, name, origin);
}

/* Sets what sshd and pam_env would, before the shell starts. */
static void seed_view(struct view *view, const struct env *ours)
{
    static const char *const kept[] = {"HOME", "USER",       "LOGNAME",       "SHELL",
                                       "LANG", "SSH_CLIENT", "SSH_CONNECTION"};
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        env_set(view->values, kept[i], env_get(ours, kept[i]));
    env_set(view->values, "PATH", "/usr/local/bin:/usr/bin:/bin");

    struct buffer file = {.cap = MAX_TRACE};
    io_read_file("/etc/environment", &file);
    char *rest = file.data;
    for (size_t number = 1; rest; number++) {
        char *line = strsep(&rest, "\n");
        line += strspn(line, " \t");
        line += text_after(line, "export ") ? strlen("export ") : 0;
        char *value = strsep(&line, "#");
        const char *name = strsep(&value, "=");
        if (!value || !*name || name[strspn(name, TEXT_NAME_BYTES)])
            continue;
        if (*value == '"' || *value == '\'') {
            char *last = value + strlen(value) - 1;
            if (*last == '"' || *last == '\'')
                *last = '\0';
            value += *value != '\0';
        }
        char *origin = xasprintf("/etc/environment:%zu", number);
        note_change(view, name, value, origin);
        free(origin);
    }
    buffer_release(&file);
}

/* Reads "..." or $'...' as declare writes them. Returns what follows. */
static const char *unquote(const char *at, struct buffer *value)
{
    static const char letters[] = "abEfnrtv";
    bool ansi = *at == '$';
    at += ansi;
    if (*at != '"' && *at != '\'')
        return at;
    for (char quote = *at++; *at && *at != quote; at++) {
        char byte = *at;
        if (byte == '\\' && at[1]) {
            byte = *++at;
            if (ansi && strspn(at, "01234567") >= 3) {
                byte = (char)((at[0] - '0') << 6 | (at[1] - '0') << 3 | (at[2] - '0'));
                at += 2;
            } else if (ansi && strchr(letters, byte)) {
                byte = "\a\b\033\f\n\r\t\v"[strchr(letters, byte) - letters];
            }
        }
        buffer_add_char(value, byte);
    }
    return at;
}

/* Returns the variables that declare -px printed. */
static struct env *parse_declarations(const char *at)
{
    struct env *env = check_oom(env_create(NULL));
    char name[256];
    for (int length; sscanf(at, " declare %*s %255[^=\n]%n", name, &length) == 1;) {
        at += length;
        if (*at == '=') {
            struct buffer value = {0};
            at = unquote(at + 1, &value);
            env_set_buffer(env, name, &value);
        }
        at += strcspn(at, "\n");
    }
    return env;
}

/* Bash counts the lines of an eval's text as if they were the file's. So the number is given only
 * if that line holds the start of the command. The caller frees the result. */
static char *locate(const char *file, const char *line, const char *command)
{
    struct buffer text = {.cap = MAX_TRACE};
    struct buffer glob = {0};
    buffer_add_char(&glob, '*');
    /* Bash prints a command with blanks of its own, and with redirections respelt. */
    for (const char *at = command; *at && !strchr("\n<>&|", *at) && glob.size < MAX_SHOWN; at++)
        buffer_format(&glob, *at == ' ' ? "*" : "\\%c", *at);
    buffer_add_char(&glob, '*');
    io_read_file(file, &text);
    char *rest = text.data;
    const char *found = NULL;
    for (int64_t left = text_number(line, INT32_MAX); left > 0; left--)
        if (!(found = strsep(&rest, "\n")))
            break;
    bool holds = found && fnmatch(xbuffer_text(&glob), found, 0) == 0;
    buffer_release(&text);
    buffer_release(&glob);
    return holds ? xasprintf("%s:%s", file, line) : xstrdup(file);
}

static void read_trace(struct view *view, int fd)
{
    struct buffer trace = {.cap = MAX_TRACE};
    if (lseek(fd, 0, SEEK_SET) == 0)
        io_read_all(fd, &trace);
    for (size_t at = 0; !view->whole;) {
        const char *fields[4];
        for (size_t i = 0; i < COUNT_OF(fields) && at <= trace.size; i++) {
            fields[i] = buffer_text(&trace) + at;
            at += strlen(fields[i]) + 1;
        }
        if (at > trace.size)
            break;
        struct env *before = check_oom(env_copy(view->values));
        struct env *after = parse_declarations(fields[3]);
        struct env_variable change;
        char *origin = NULL;
        for (size_t cursor = 0; env_next_change(before, after, &cursor, &change);) {
            if (!origin && *fields[0] == '/' && matters(change.name))
                origin = locate(fields[0], fields[1], fields[2]);
            note_change(view, change.name, change.value, origin);
        }
        view->whole = text_equal(fields[0], "end");
        free(origin);
        env_destroy(before);
        env_destroy(after);
    }
    buffer_release(&trace);
}

/* The trace holds secrets, so it goes to a file in memory. What the shells print is dropped. */
static void trace_startup(struct view views[VIEW_COUNT], const char *bash, int64_t limit_ms)
{
    struct timed_command shells[VIEW_COUNT] = {0};
    int fds[VIEW_COUNT];
    for (size_t i = VIEW_COMMAND; i < VIEW_COUNT; i++) {
        int low = memfd_create("trace", MFD_CLOEXEC);
        fds[i] = fcntl(low, F_DUPFD, TRACE_FD);
        close(low);
        struct argv *argv = &shells[i].argv;
        shells[i].env = views[i].values;
        argv_add(argv, bash);
        argv_add_all(argv,
                     (char *[]){"--norc", "--noprofile", i == VIEW_LOGIN ? "-lc" : "-c", NULL});
        argv_addf(argv, "%s%s_rankenv_note end '' ''", tracer, view_kinds[i].code);
        argv_add(argv, "bash");
        argv_addf(argv, "%d", fds[i]);
    }
    timed_command_run_all(shells + VIEW_COMMAND, VIEW_COUNT - VIEW_COMMAND, limit_ms);
    for (size_t i = VIEW_COMMAND; i < VIEW_COUNT; i++) {
        read_trace(&views[i], fds[i]);
        close(fds[i]);
        timed_command_release(&shells[i]);
    }
}

/* `traced` has the origins, or is NULL. They count only where it agrees with `view`. */
static void print_view(enum view_kind kind, const struct view *view, const struct view *traced)
{
    struct env_variable each;
    for (size_t cursor = 0; env_next(view->values, &cursor, &each);) {
        if (!matters(each.name) || (!traced && matches(each.name, schedulers_own)))
            continue;
        char *shown = show_value(view, each.name, each.value);
        if (*shown || !matches(each.name, lists))
            printf(MARK "%d\tvalue\t%s\t%s\n", kind, each.name, shown);
        free(shown);
    }
    for (size_t cursor = 0; traced && env_next(traced->origins, &cursor, &each);) {
        if (!text_equal(env_get(view->values, each.name), env_get(traced->values, each.name)))
            continue;
        struct buffer origin = {0};
        add_escaped(&origin, each.value);
        printf(MARK "%d\torigin\t%s\t%s\n", kind, each.name, buffer_text(&origin));
        buffer_release(&origin);
    }
    printf(MARK "%d\tend\t\t\n", kind);
}

void variable_check_print(struct doctor *doctor, bool by_ssh, int64_t limit_ms)
{
    struct view views[VIEW_COUNT];
    create_views(views);
    for (size_t i = VIEW_COMMAND; i < VIEW_COUNT; i++)
        seed_view(&views[i], doctor->env);
    const char *shell = env_get(doctor->env, "SHELL");
    if (shell && text_equal(text_basename(shell), "bash")) {
        trace_startup(views, shell, limit_ms);
        if (!views[VIEW_COMMAND].whole || !views[VIEW_LOGIN].whole)
            printf("\n" MARK "%d\tcut\t\t\n", VIEW_LOGIN);
    }
    /* A startup file may have printed something without ending the line. */
    putchar('\n');
    print_view(VIEW_VISIT, &(struct view){.values = doctor->env},
               by_ssh ? &views[VIEW_COMMAND] : NULL);
    for (enum view_kind kind = by_ssh ? VIEW_LOGIN : VIEW_COMMAND; kind < VIEW_COUNT; kind++)
        if (views[kind].whole)
            print_view(kind, &views[kind], &views[kind]);
    destroy_views(views);
}

/* Returns false if a trace broke off. */
static bool parse_views(const char *output, struct view views[VIEW_COUNT])
{
    bool cut = false;
    char *lines = xstrdup(output);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        if (!text_after(line, MARK))
            continue;
        line += strlen(MARK);
        int64_t number = text_number(strsep(&line, "\t"), VIEW_COUNT - 1);
        const char *kind = strsep(&line, "\t");
        const char *key = strsep(&line, "\t");
        if (number < 0 || !line)
            continue;
        if (text_equal(kind, "end"))
            views[number].whole = true;
        else if (text_equal(kind, "cut"))
            cut = true;
        else
            env_set(text_equal(kind, "value") ? views[number].values : views[number].origins, key,
                    line);
    }
    free(lines);
    return !cut;
}

/* One variable in one view, on some nodes. */
struct sample {
    enum view_kind kind;
    const char *name;
    struct node **nodes;
    size_t count;
};

static const char *value_at(const struct sample *sample, size_t index)
{
    return env_get(sample->nodes[index]->views[sample->kind].values, sample->name);
}

static void add_hosts(struct buffer *text, const struct sample *sample)
{
    struct error error;
    struct hosts hosts = {0};
    for (size_t i = 0; i < sample->count; i++)
        check_oom_status(hosts_add(&hosts, sample->nodes[i]->host, 0, &error));
    check_oom_status(hosts_fold(&hosts, text));
    hosts_release(&hosts);
}

/* Adds nothing unless all the sample's nodes have the same origin. */
static void add_origin(struct buffer *text, const struct sample *sample, const char *key)
{
    const char *origin = env_get(sample->nodes[0]->views[sample->kind].origins, key);
    for (size_t i = 1; origin && i < sample->count; i++)
        if (!text_equal(origin, env_get(sample->nodes[i]->views[sample->kind].origins, key)))
            origin = NULL;
    if (origin)
        buffer_format(text, " (%s)", origin);
}

/* A long value is shown from near where it parts from `other`. */
static void add_value(struct buffer *text, const struct sample *sample, const char *other)
{
    const char *value = value_at(sample, 0);
    size_t common = 0;
    while (value && other && value[common] && value[common] == other[common])
        common++;
    size_t skip = common > MAX_SHOWN / 2 ? common - MAX_SHOWN / 4 : 0;
    if (!value || text_equal(value, HIDDEN))
        buffer_add_text(text, value ? "a secret" : "unset");
    else
        buffer_format(text, "'%s%.*s%s'", skip ? "..." : "", MAX_SHOWN, value + skip,
                      strlen(value + skip) > MAX_SHOWN ? "..." : "");
    add_origin(text, sample, sample->name);
}

/* Names the elements of `own`, which is the sample's list, that `other` lacks. Returns how many. */
static size_t add_elements(struct buffer *text, const char *verb, const struct sample *sample,
                           const struct argv *own, const struct argv *other)
{
    size_t count = 0;
    for (size_t i = 0; i < own->count; i++) {
        if (has_word(other, own->words[i]) || ++count > MAX_ELEMENTS)
            continue;
        char *key = element_key(sample->name, own->words[i]);
        buffer_format(text, "%s %s", count == 1 ? verb : ",", own->words[i]);
        add_origin(text, sample, key);
        free(key);
    }
    if (count > MAX_ELEMENTS)
        buffer_format(text, " and %zu more", count - MAX_ELEMENTS);
    return count;
}

static void add_difference(struct buffer *text, const struct sample *odd,
                           const struct sample *usual)
{
    const char *odd_value = value_at(odd, 0);
    const char *usual_value = value_at(usual, 0);
    if (!matches(odd->name, lists) || text_equal(odd_value, HIDDEN) ||
        text_equal(usual_value, HIDDEN)) {
        buffer_add_text(text, " is ");
        add_value(text, odd, usual_value);
        buffer_add_text(text, ", but ");
        add_value(text, usual, odd_value);
        buffer_add_text(text, " on ");
        return;
    }
    struct argv own = {0};
    struct argv other = {0};
    split(odd_value, ":", &own);
    split(usual_value, ":", &other);
    size_t extra = add_elements(text, " has", odd, &own, &other);
    size_t missing = add_elements(text, extra ? " and lacks" : " lacks", usual, &other, &own);
    for (size_t i = 0; !extra && !missing && i < own.count && i < other.count; i++) {
        if (!text_equal(own.words[i], other.words[i])) {
            buffer_format(text, " has %s before %s", own.words[i], other.words[i]);
            break;
        }
    }
    buffer_add_text(text, ", unlike on ");
    argv_release(&own);
    argv_release(&other);
}

/* Whether the values differ only in that each has its own node's name, as a cache folder may. */
static bool follows_host_name(const struct sample *all)
{
    const char *first_host = all->nodes[0]->host;
    for (size_t i = 1; i < all->count; i++) {
        const char *host = all->nodes[i]->host;
        const char *a = value_at(all, 0);
        const char *b = value_at(all, i);
        for (const char *start = a; a && b && *a;) {
            bool starts_word = a == start || !strchr(TEXT_ALPHANUMERIC, a[-1]);
            if (starts_word && text_after(a, first_host) && text_after(b, host)) {
                a += strlen(first_host);
                b += strlen(host);
            } else if (*a++ != *b++) {
                return false;
            }
        }
        if (!text_equal(a, b))
            return false;
    }
    return true;
}

/* Returns how many values there are. The usual one is the most common; in a tie it is no value,
 * since a node that sets something is the likelier suspect, or else the earliest node's. */
static size_t find_usual(const struct sample *all, const char **usual)
{
    struct table by_value = {0};
    size_t *tallies = xcalloc(all->count, sizeof *tallies);
    size_t best = 0;
    for (size_t i = 0; i < all->count; i++) {
        const char *key = value_at(all, i) ? value_at(all, i) : "\n";
        size_t *tally = table_get(&by_value, key);
        if (!tally)
            check_oom_status(table_put(&by_value, key, tally = &tallies[i]));
        ++*tally;
    }
    for (size_t i = 1; i < all->count; i++)
        if (tallies[i] > tallies[best] || (tallies[i] == tallies[best] && !value_at(all, i)))
            best = i;
    *usual = value_at(all, best);
    size_t count = by_value.count;
    table_release(&by_value);
    free(tallies);
    return count;
}

static void compare_variable(const struct sample *all, struct finding_groups *groups)
{
    const char *usual_value;
    size_t values = find_usual(all, &usual_value);
    if (values == 1 || follows_host_name(all))
        return;
    struct sample usual = {all->kind, all->name, xcalloc(all->count, sizeof(struct node *)), 0};
    struct buffer usual_hosts = {0};
    for (size_t i = 0; i < all->count; i++)
        if (text_equal(value_at(all, i), usual_value))
            usual.nodes[usual.count++] = all->nodes[i];
    add_hosts(&usual_hosts, &usual);

    for (size_t i = 0; i < all->count; i++) {
        struct node *node = all->nodes[i];
        struct sample odd = {all->kind, all->name, &node, 1};
        if (text_equal(value_at(all, i), usual_value) || env_get(node->reported, all->name))
            continue;
        env_set(node->reported, all->name, "");
        struct buffer text = {0};
        buffer_format(&text, "%s%s", view_kinds[all->kind].phrase, all->name);
        if (values > MAX_VALUES) {
            /* The last line to change a list need not be the one that made it differ. */
            if (!matches(all->name, lists))
                add_origin(&text, &odd, all->name);
            buffer_format(&text, " has %zu other values than on ", values - 1);
        } else {
            add_difference(&text, &odd, &usual);
        }
        buffer_format(&text, "%s" REMEDY, buffer_text(&usual_hosts), all->name);
        findings_group(groups, node->host,
                       &(struct finding){FINDING_WARNING, CHECK, xbuffer_text(&text)});
        buffer_release(&text);
    }
    buffer_release(&usual_hosts);
    free(usual.nodes);
}

void variable_check_compare(struct doctor *doctor, const char *const *hosts,
                            const char *const *outputs, size_t count)
{
    struct node *nodes = xcalloc(count, sizeof *nodes);
    struct sample all = {.nodes = xcalloc(count, sizeof(struct node *))};
    struct finding_groups groups = {0};
    for (size_t i = 0; i < count; i++) {
        nodes[i] = (struct node){.host = hosts[i], .reported = check_oom(env_create(NULL))};
        create_views(nodes[i].views);
        if (!parse_views(outputs[i], nodes[i].views))
            findings_group(&groups, hosts[i],
                           &(struct finding){FINDING_SKIPPED, CHECK,
                                             "bash's startup files exit, exec or take too long, so "
                                             "what they set may be missed"});
    }
    findings_add_groups(&doctor->findings, &groups);
    size_t answered = 0;
    for (all.kind = VIEW_VISIT; all.kind < VIEW_COUNT; all.kind++) {
        struct env *names = check_oom(env_create(NULL));
        struct env_variable each;
        all.count = 0;
        for (size_t i = 0; i < count; i++) {
            const struct view *view = &nodes[i].views[all.kind];
            if (!view->whole)
                continue;
            all.nodes[all.count++] = &nodes[i];
            for (size_t cursor = 0; env_next(view->values, &cursor, &each);)
                if (!env_get(names, each.name))
                    env_set(names, each.name, "");
        }
        for (size_t cursor = 0; env_next(names, &cursor, &each);) {
            all.name = each.name;
            compare_variable(&all, &groups);
        }
        if (all.kind == VIEW_VISIT)
            answered = all.count;
        env_destroy(names);
    }

    struct finding verdict = {FINDING_OK, CHECK, "those that matter to parallel jobs agree"};
    if (answered < 2)
        verdict = (struct finding){FINDING_SKIPPED, CHECK, "no other node's can be compared"};
    bool differ = groups.first != NULL;
    for (size_t i = 0; i < count; i++) {
        if (!differ && nodes[i].views[VIEW_VISIT].whole)
            findings_group(&groups, hosts[i], &verdict);
        destroy_views(nodes[i].views);
        env_destroy(nodes[i].reported);
    }
    findings_add_groups(&doctor->findings, &groups);
    free(all.nodes);
    free(nodes);
}

/* What the shim does as it is loaded. Loaded by LD_PRELOAD, it removes itself from the environment.
 * Loaded by LD_AUDIT, where it can't intercept calls, it restarts the program with LD_PRELOAD. */
#include "client/launchers/shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define OUR_PREFIX "RANKENV_"

struct shim shim;
static char **own_argv;
static char **own_envp;

/* Only a program with Go's runtime has it. */
extern void _cgo_topofstack(void) __attribute__((weak)); /* NOLINT: its name is Go's */

const char *shim_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t shim_count_words(char *const *words)
{
    size_t count = 0;
    while (words && words[count])
        count++;
    return count;
}

bool shim_sets(const char *entry, const char *name)
{
    return strncmp(entry, name, strlen(name)) == 0 && entry[strlen(name)] == '=';
}

bool shim_is_one_of(const char *word, const char *const *list)
{
    while (*list && strcmp(word, *list) != 0)
        list++;
    return *list != NULL;
}

void *shim_find_next(const char *name, void *caller)
{
    Dl_info place;
    void *real = dlsym(RTLD_NEXT, name);
    if (real)
        return real;
    if (!dladdr(caller, &place) || !place.dli_fname)
        return NULL;
    void *library = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : NULL;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* ASan refuses to start a program if any other library is loaded ahead of it. */
EXPORTED const char *__asan_default_options(void);
EXPORTED const char *__asan_default_options(void) /* NOLINT: its name is ASan's */
{
    return "verify_asan_link_order=0";
}

/* Returns the entry without PRELOAD_HIDDEN if it is a variable of ours, and otherwise NULL. */
static const char *our_variable(const char *entry)
{
    if (starts_with(entry, PRELOAD_HIDDEN))
        entry += strlen(PRELOAD_HIDDEN);
    return starts_with(entry, OUR_PREFIX) && !shim_sets(entry, PRELOAD_MARK) ? entry : NULL;
}

/* They are copied because a program may clear its environment, or write its title over it. The copy
 * is not from malloc, where a leak checker would count it. */
static void copy_our_variables(char *const *envp)
{
    size_t count = 1;
    size_t bytes = 0;
    for (char *const *entry = envp; *entry; entry++) {
        if (!our_variable(*entry))
            continue;
        count++;
        bytes += sizeof PRELOAD_HIDDEN + strlen(*entry);
    }
    char **list = mmap(NULL, count * sizeof *list + bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (list == MAP_FAILED)
        return;
    shim.variables = list;
    for (char *text = (char *)(list + count); *envp; envp++) {
        if (!our_variable(*envp))
            continue;
        *list++ = text;
        text = stpcpy(stpcpy(text, PRELOAD_HIDDEN), our_variable(*envp)) + 1;
    }
}

void shim_start(void)
{
    static bool started;
    Dl_info self;
    if (started)
        return;
    started = true;
    shim_find_libc();
    if (!dladdr(&shim, &self) || !self.dli_fname ||
        !preload_is_shim(self.dli_fname, strlen(self.dli_fname)))
        return;
    snprintf(shim.path, sizeof shim.path, "%s", self.dli_fname);
    snprintf(shim.helper, sizeof shim.helper, "%.*s" SHIM_HELPER,
             (int)(shim_basename(self.dli_fname) - self.dli_fname), self.dli_fname);
    if (shim_is_on(environ))
        copy_our_variables(environ);
}

/* Returns our LD_PRELOAD entry, which stands right after the mark, or NULL. */
static char *find_own_preload(char *const *envp)
{
    for (; *envp && envp[1]; envp++)
        if (shim_sets(*envp, PRELOAD_MARK) && shim_sets(envp[1], "LD_PRELOAD") &&
            preload_is_shim(envp[1], strlen(envp[1])))
            return envp[1];
    return NULL;
}

/* Go makes its system calls itself, so the shim never sees its execs, and must stay in LD_AUDIT
 * for them to inherit, as in a static program. */
static bool must_stay_visible(void)
{
    return _cgo_topofstack != NULL;
}

/* Drops the entry `preload`, or replaces it by `audit` if that isn't NULL. The array is edited in
 * place, because bash has an unsetenv of its own, which isn't ready yet, and main gets the same
 * array. It only shrinks, and is filled with NULLs for programs that look for what follows it. */
static void remove_shim_entries(char **envp, const char *preload, char *audit, bool keep_marks)
{
    char **kept = envp;
    for (char **entry = envp; *entry; entry++) {
        bool is_mark = shim_sets(*entry, PRELOAD_MARK) || starts_with(*entry, PRELOAD_HIDDEN);
        if (*entry == preload) {
            if (audit)
                *kept++ = audit;
            continue;
        }
        if (is_mark && !keep_marks)
            continue;
        if (audit && shim_sets(*entry, "LD_AUDIT"))
            continue;
        *kept++ = *entry;
    }
    while (*kept)
        *kept++ = NULL;
}

static void hide_from_program(char **envp)
{
    static char audit_text[2 * PATH_MAX];
    char *preload = find_own_preload(envp);
    if (!preload)
        return;
    char *audit = preload_get(envp, PRELOAD_VISIBLE);
    const char *user_audit = preload_get(envp, "LD_AUDIT");
    bool keep_marks = !audit && must_stay_visible();
    if (audit) {
        audit -= strlen("LD_AUDIT="); /* PRELOAD_VISIBLE ends with this name */
    } else if (keep_marks) {
        audit = audit_text;
        snprintf(audit, sizeof audit_text, "LD_AUDIT=%s%s%s", shim.path, user_audit ? ":" : "",
                 user_audit ? user_audit : "");
    }
    char *mark = preload_get(envp, PRELOAD_MARK);
    /* An earlier constructor's setenv has made a copy of the array. */
    if (environ && environ != envp)
        remove_shim_entries(environ, preload, audit, keep_marks);
    remove_shim_entries(envp, preload, audit, keep_marks);
    /* /proc/PID/environ shows the strings as the kernel laid them out. Joined to the mark before
     * it, ours is no LD_PRELOAD to whoever reads that. */
    if (!keep_marks && mark + strlen(mark) + 1 == preload)
        preload[-1] = ' ';
}

__attribute__((constructor)) static void shim_on_load(int argc, char **argv)
{
    own_argv = argv;
    own_envp = argv + argc + 1;
    shim_start();
    hide_from_program(own_envp);
}

/* False under an emulator, or when the loader itself was run as the program. Starting the program
 * again would escape from those. */
static bool is_run_by_kernel(const char *path)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return getauxval(AT_BASE) != 0 && strncmp(name, shim_basename(path), sizeof name - 1) == 0;
}

/* The kernel has put a script's interpreter, and perhaps its option, in front. Returns the words
 * from the script on, or NULL. */
static char **without_interpreter(char **argv, const char *path)
{
    for (char **word = argv + 1; *word; word++)
        if (strcmp(*word, path) == 0)
            return word;
    return NULL;
}

/* The loader calls this in a library of LD_AUDIT, before it loads the program's own libraries. The
 * restart is needed even with no map in force: under LD_AUDIT, glibc can't load a library with
 * much static thread-local storage, such as jemalloc. */
EXPORTED unsigned la_version(unsigned version)
{
    struct preload_target target;
    const char *path = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    if (!path || !own_argv[0] || !*shim.path || !preload_is_on(own_envp) || !is_run_by_kernel(path))
        return 1;
    preload_inspect(&target, path, shim.path);
    bool is_ours =
        target.is_elf && target.method != PRELOAD_DIRECT && starts_with(target.name, "rankenv");
    char **argv = target.is_elf || !*target.name ? own_argv : without_interpreter(own_argv, path);
    if (argv && !is_ours)
        shim_call_direct(&(struct shim_call){
            .start = shim_execve, .file = path, .argv = argv, .envp = own_envp, .caller = "sh"});
    return 1;
}

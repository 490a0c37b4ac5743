#include "client/launchers/nesting.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/launchers/launcher.h"
#include "proto/base/exec.h"
#include "proto/base/text.h"

enum {
    MOST_WORDS = 256,
    SCRIPT_BYTES = 64 * 1024,
};

static bool is_word_byte(char byte)
{
    return isalnum((unsigned char)byte) || byte == '_';
}

static bool has_word(const char *text, const char *word)
{
    for (const char *at = text; (at = strstr(at, word)); at++)
        if ((at == text || !is_word_byte(at[-1])) && !is_word_byte(at[strlen(word)]))
            return true;
    return false;
}

static bool names_launcher(const char *text)
{
    for (const struct launcher *const *each = launchers; *each; each++)
        for (const char *const *name = (*each)->mentions ? (*each)->mentions : (*each)->programs;
             name && *name; name++)
            if (has_word(text, *name))
                return true;
    return false;
}

static bool names_any(const char *bytes, size_t size, const char *const *calls)
{
    for (; calls && *calls; calls++)
        if (memmem(bytes, size, *calls, strlen(*calls)))
            return true;
    return false;
}

/* A binary names the functions that it calls near its start. */
static bool file_gives_away(const char *path, const char *const *calls)
{
    static char text[SCRIPT_BYTES + 1];
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    /* An early NUL shows a binary. */
    ssize_t size = pread(fd, text, 64, 0);
    if (size > 0 && (calls || !memchr(text, '\0', (size_t)size)))
        size = pread(fd, text, SCRIPT_BYTES, 0);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    return names_launcher(text) || (size > 0 && names_any(text, (size_t)size, calls));
}

/* Ranks open only what is about to be read anyway: thousands of them may share a file system. */
static bool looks_like_script(char *const *argv, size_t at)
{
    static const char *const endings[] = {".sh", ".bash", ".csh", ".py", ".pl", NULL};
    static const char *const interpreters[] = {"sh",  "bash", "dash", "zsh", "ksh",
                                               "csh", "tcsh", "perl", NULL};
    const char *ending = strrchr(argv[at], '.');
    const char *before = text_basename(argv[at - 1]);
    return (ending && text_is_one_of(ending, endings)) || text_is_one_of(before, interpreters) ||
           text_after(before, "python");
}

bool nesting_or_spawn_likely(char *const *argv, const char *program, const char *const *calls,
                             const struct env *env)
{
    const char *forced = env_get(env, "RANKENV_NESTED");
    if (forced && *forced)
        return strcmp(forced, "0") != 0;
    if (program && file_gives_away(program, calls))
        return true;
    for (size_t i = 0; argv[i] && i < MOST_WORDS; i++) {
        char path[PATH_MAX];
        struct error absent;
        if (names_launcher(argv[i]))
            return true;
        if (*argv[i] == '-' || (program && (i == 0 || !looks_like_script(argv, i))))
            continue;
        if (file_gives_away(argv[i], calls) ||
            (!program && !strchr(argv[i], '/') &&
             exec_find(argv[i], env_get(env, "PATH"), path, &absent) == 0 &&
             file_gives_away(path, calls)))
            return true;
    }
    return false;
}

bool nesting_likely(char *const *argv, const char *program, const struct env *env)
{
    return nesting_or_spawn_likely(argv, program, NULL, env);
}

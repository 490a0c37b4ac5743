/* probe [--linger MS] [--until FILE] [--exit STATUS] FOLDER [WORD...]
 *
 * Writes what this process was started with into a new file in FOLDER: host, working directory,
 * pid, argc, argv and the environment, each ended by a NUL. */
#include <err.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    POLL_MS = 10,
    MAX_WAIT_MS_LENGTH = 120000
};

static void put_all(FILE *file, char **words)
{
    for (; *words; words++)
        fwrite(*words, 1, strlen(*words) + 1, file);
}

static void record(const char *folder, int argc, char **argv)
{
    char host[HOST_NAME_MAX + 1], directory[PATH_MAX], draft[PATH_MAX], final[PATH_MAX + 8];
    if (gethostname(host, sizeof host) < 0 || !getcwd(directory, sizeof directory))
        err(1, "where am I");
    /* Host and pid don't make a name unique: ranks in PID namespaces of their own share a pid. */
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, 0) < 0)
        err(1, "getrandom");
    snprintf(draft, sizeof draft, "%s/%s.%" PRIx64, folder, host, unique);
    snprintf(final, sizeof final, "%s.rank", draft);
    FILE *file = fopen(draft, "w");
    if (!file)
        err(1, "%s", draft);
    fprintf(file, "%s%c%s%c%d%c%d%c", host, 0, directory, 0, getpid(), 0, argc, 0);
    put_all(file, argv);
    put_all(file, environ);
    if (fclose(file) != 0 || rename(draft, final) < 0)
        err(1, "%s", final);
}

int main(int argc, char **argv)
{
    long linger_ms = 0, status = 0;
    const char *until = NULL;
    char **word = argv + 1;
    for (; word[0] && word[1]; word += 2) {
        if (strcmp(*word, "--linger") == 0)
            linger_ms = strtol(word[1], NULL, 10);
        else if (strcmp(*word, "--exit") == 0)
            status = strtol(word[1], NULL, 10);
        else if (strcmp(*word, "--until") == 0)
            until = word[1];
        else
            break;
    }
    if (!*word)
        errx(2, "name a folder");
    record(*word, argc, argv);
    for (int waited = 0; until && access(until, F_OK) < 0; waited += POLL_MS) {
        if (waited > MAX_WAIT_MS_LENGTH)
            errx(1, "%s never appeared", until);
        usleep(POLL_MS * 1000);
    }
    usleep(linger_ms * 1000);
    return (int)status;
}

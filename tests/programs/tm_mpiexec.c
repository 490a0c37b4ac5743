/* Stands in for a Hydra that was built with PBS's TM library. Debian's mpiexec does the work, but
 * only prints each proxy's command, and this gives that to tm_spawn as such a Hydra would: with no
 * environment, and with no NULL after the words. Proxy 0 goes to node 0. */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define HYDRA "/usr/bin/mpiexec.hydra"
#define LAUNCH "HYDRA_LAUNCH: "

enum {
    MAX_WORDS = 256
};

int tm_spawn(int argc, char **argv, char **envp, int where, void *task, void *event);

static int spawn_proxy(char *line, int node)
{
    char *words[MAX_WORDS];
    int count = 0;
    for (char *word = strtok(line, " \n"); word && count < MAX_WORDS - 1;
         word = strtok(NULL, " \n"))
        words[count++] = word;
    words[count] = "not-a-word";
    return tm_spawn(count, words, NULL, node, NULL, NULL);
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > MAX_WORDS - 3)
        return 2;
    if (strcmp(argv[1], "-info") == 0)
        return puts("    Launchers available:     ssh rsh fork slurm ll lsf sge pbs manual") < 0;
    if (strcmp(argv[1], "-launcher") == 0) {
        argv[0] = HYDRA;
        return execv(HYDRA, argv);
    }
    char *manual[MAX_WORDS] = {HYDRA, "-launcher", "manual"};
    memcpy(manual + 3, argv + 1, (size_t)argc * sizeof *argv);
    int ends[2];
    if (pipe(ends) < 0)
        return 2;
    pid_t hydra = fork();
    if (hydra == 0) {
        dup2(ends[1], STDOUT_FILENO);
        return execv(HYDRA, manual);
    }
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    char line[4096];
    int status = 0;
    for (int node = 0; fgets(line, sizeof line, output);)
        if (strncmp(line, LAUNCH, strlen(LAUNCH)) == 0 &&
            spawn_proxy(line + strlen(LAUNCH), node++))
            return 2;
    waitpid(hydra, &status, 0);
    return status != 0;
}

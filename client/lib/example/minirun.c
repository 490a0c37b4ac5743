/* A launcher for one node: minirun MAP_FILE COUNT PROGRAM...
 *
 *     cc minirun.c -o minirun $(pkg-config --cflags --libs rankenv) */
#include <rankenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_RANKS = 1024
};

/* Returns the exit status for a failure of the launcher itself. */
static int report_error(const char *text)
{
    fprintf(stderr, "minirun: %s\n", text);
    return 125;
}

static char *publish_file(const char *file)
{
    struct rankenv_map *map = rankenv_map_new(NULL);
    rankenv_map_rule(map, "file", file);
    fputs(rankenv_map_warnings(map), stderr);
    char *ticket = rankenv_publish(map, NULL, NULL);
    rankenv_map_free(map);
    return ticket;
}

static char **make_rank_env(const char *ticket, long rank, long size)
{
    const struct rankenv_fact facts[] = {
        {"rank", rank},       {"size", size},   {"local_rank", rank},
        {"local_size", size}, {"app", 0},       {"nodes", 1},
        {"app_size", size},   {"node_rank", 0}, {NULL, 0},
    };
    return rankenv_rank_env(ticket, "minirun", "only", facts, NULL);
}

static int start_rank(char **argv, char **envp)
{
    extern char **environ; // NOLINT(readability-redundant-declaration): POSIX has it in no header
    pid_t pid = fork();
    if (pid == 0) {
        environ = envp;
        execvp(argv[0], argv);
        perror(argv[0]);
        _exit(127);
    }
    return pid < 0 ? report_error("can't fork") : 0;
}

/* No rank starts until all have their environment. */
static int run_ranks(const char *ticket, long size, char **argv)
{
    char **envs[MAX_RANKS] = {NULL};
    int result = 0;
    for (long rank = 0; result == 0 && rank < size; rank++) {
        envs[rank] = make_rank_env(ticket, rank, size);
        result = envs[rank] ? 0 : report_error(rankenv_error());
    }
    for (long rank = 0; rank < size; rank++) {
        if (result == 0)
            result = start_rank(argv, envs[rank]);
        free(envs[rank]);
    }
    for (int status; wait(&status) > 0;)
        if (result == 0)
            result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return result;
}

int main(int argc, char **argv)
{
    long size = argc > 3 ? strtol(argv[2], NULL, 10) : 0;
    if (size < 1 || size > MAX_RANKS)
        return report_error("usage: minirun MAP_FILE COUNT PROGRAM...");
    char *ticket = publish_file(argv[1]);
    if (!ticket)
        return report_error(rankenv_error());
    int result = run_ranks(ticket, size, argv + 3);
    free(ticket); /* the map ends with this process */
    return result;
}

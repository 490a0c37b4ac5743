/* A runtime that starts somebody else's launcher: library_runtime MAP_FILE LAUNCHER... */
#include <rankenv.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

int main(int argc, char **argv)
{
    struct rankenv_map *map = rankenv_map_new(NULL);
    rankenv_map_rule(map, "file", argv[1]);
    char *ticket = rankenv_publish(map, NULL, NULL);
    char **env = ticket ? rankenv_launcher_env(ticket, NULL) : NULL;
    pid_t launcher;
    int status = -1;
    if (env && posix_spawnp(&launcher, argv[2], NULL, NULL, argv + 2, env) == 0)
        waitpid(launcher, &status, 0);
    bool failed = !env || (status == 0 && rankenv_check(ticket) < 0);
    if (failed)
        fprintf(stderr, "%s\n", rankenv_error());
    free(env);
    free(ticket);
    rankenv_map_free(map);
    return failed || status != 0;
}

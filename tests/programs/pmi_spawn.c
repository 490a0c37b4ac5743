/* pmi_spawn COMMAND...: as mpi_spawn.c, but in PMI-1 on $PMI_FD, for an MPICH whose network layer
 * can't spawn. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int server;

static void ask(const char *request)
{
    char byte = 0;
    dprintf(server, "%s\n", request);
    while (byte != '\n')
        if (read(server, &byte, 1) != 1)
            errx(1, "no answer to %s", request);
}

static void spawn_two(int argc, char **argv)
{
    char *request;
    size_t size;
    FILE *text = open_memstream(&request, &size);
    if (!text)
        err(1, "no memory");
    fprintf(text, "mcmd=spawn\nnprocs=2\nexecname=%s\ntotspawns=1\nspawnssofar=1\nargcnt=%d\n",
            argv[0], argc - 1);
    for (int i = 1; i < argc; i++)
        fprintf(text, "arg%d=%s\n", i, argv[i]);
    fputs("preput_num=0\ninfo_num=0\nendcmd", text);
    fclose(text);
    ask(request);
    free(request);
}

int main(int argc, char **argv)
{
    const char *fd = getenv("PMI_FD");
    if (!fd || argc < 2)
        errx(2, "run it under Hydra, with a command");
    server = (int)strtol(fd, NULL, 10);
    ask("cmd=init pmi_version=1 pmi_subversion=1");
    for (int i = 0; i < 2 && !getenv("PMI_SPAWNED"); i++)
        spawn_two(argc, argv);
    ask("cmd=finalize");
    execvp(argv[1], argv + 1);
    err(1, "%s", argv[1]);
}

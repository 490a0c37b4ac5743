/* A stand-in for Pyxis, which no package registry has. It does what Pyxis 0.24 was seen to.
 *
 * In task_init, as the user, it runs `enroot start` with the job's environment, less the variables
 * that Pyxis withholds. The task then takes the variables of the container's first process, loses
 * LANG, and joins the container. Unlike Pyxis it starts a container for each task, and an image is
 * the folder of Enroot's that has the file's name. */
#if __has_include(<slurm/spank.h>)
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <slurm/spank.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

SPANK_PLUGIN(pyxis, 1)

enum option {
    IMAGE,
    NAME,
    MOUNTS,
    REMAP_ROOT,
    OPTION_COUNT
};

static char *options[OPTION_COUNT];

static int store_option(int which, const char *argument, int remote)
{
    free(options[which]);
    options[which] = strdup(argument ? argument : "");
    return 0;
}

struct spank_option spank_options[] = {
    {"container-image", "PATH", "the image", 1, IMAGE, store_option},
    {"container-name", "NAME", "a container that exists", 1, NAME, store_option},
    {"container-mounts", "SRC:DST", "one mount", 1, MOUNTS, store_option},
    {"container-remap-root", NULL, "be root inside", 0, REMAP_ROOT, store_option},
    SPANK_OPTIONS_TABLE_END,
};

static _Noreturn void exec_enroot(char **job_env)
{
    static const char *const withheld[] = {
        "PATH=", "LD_LIBRARY_PATH=", "LD_PRELOAD=", "SLURM_PROCID=", "SLURM_LOCALID="};
    char name[NAME_MAX];
    const char *image = options[NAME] ? options[NAME] : strrchr(options[IMAGE], '/') + 1;
    snprintf(name, sizeof name, "pyxis_%.*s", (int)strcspn(image, "."), image);
    clearenv();
    for (char **entry = job_env; *entry; entry++) {
        bool is_passed = true;
        for (size_t i = 0; i < sizeof withheld / sizeof *withheld; i++)
            is_passed &= strncmp(*entry, withheld[i], strlen(withheld[i])) != 0;
        if (is_passed)
            putenv(*entry);
    }
    setenv("PATH", "/usr/bin", 1);
    setenv("PYXIS_VERSION", "0.24.0", 1);
    execlp("enroot", "enroot", "start", "--mount", options[MOUNTS] ? options[MOUNTS] : "/dev:/dev",
           options[REMAP_ROOT] ? "--root" : "--mount=/dev:/dev", name, "sh", "-c",
           "kill -STOP $$ ; exit 0", NULL);
    _exit(1);
}

static int import_variables(spank_t spank, pid_t container)
{
    char path[64];
    char *entry = NULL;
    size_t size = 0;
    snprintf(path, sizeof path, "/proc/%d/environ", container);
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    spank_unsetenv(spank, "LANG");
    while (getdelim(&entry, &size, '\0', file) > 0) {
        char *value = entry;
        const char *name = strsep(&value, "=");
        if (value)
            spank_setenv(spank, name, value, 1);
    }
    free(entry);
    return fclose(file);
}

static int open_namespace(pid_t container, const char *kind)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/ns/%s", container, kind);
    return open(path, O_RDONLY | O_CLOEXEC);
}

int slurm_spank_task_init(spank_t spank, int count, char **arguments)
{
    char **job_env = NULL;
    int status = 0;
    if (!options[IMAGE] && !options[NAME])
        return 0;
    spank_get_item(spank, S_JOB_ENV, &job_env);
    pid_t container = fork();
    if (container == 0)
        exec_enroot(job_env);
    if (container < 0 || waitpid(container, &status, WUNTRACED) < 0 || !WIFSTOPPED(status)) {
        slurm_error("pyxis: container start failed");
        return -1;
    }
    int user = open_namespace(container, "user");
    int mounts = open_namespace(container, "mnt");
    bool joined = import_variables(spank, container) == 0 && setns(user, CLONE_NEWUSER) == 0 &&
                  setns(mounts, CLONE_NEWNS) == 0;
    kill(container, SIGCONT);
    return joined ? 0 : -1;
}
#endif

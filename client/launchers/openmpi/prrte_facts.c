#include "client/launchers/openmpi/prrte_facts.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/launchers/launcher.h"
#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/text.h"

static _Noreturn void become_asker(const char *path, const struct env *env, int out)
{
    /* The quickest store and security, and none of the user's libraries. */
    struct env *plain = env_create((char *[]){"PMIX_MCA_gds=hash", NULL});
    struct env_variable variable;
    for (size_t cursor = 0; plain && env_next(env, &cursor, &variable);)
        if (text_after(variable.name, "PMIX_") && !text_after(variable.name, "PMIX_MCA_") &&
            !strstr(variable.name, "PREFIX"))
            env_set(plain, variable.name, variable.value);
    if (plain && env_get(env, "PMIX_SECURITY_MODE"))
        env_set(plain, "PMIX_MCA_psec", env_get(env, "PMIX_SECURITY_MODE"));
    char **envp = plain ? env_array(plain) : NULL;
    if (envp && dup2(out, STDOUT_FILENO) >= 0)
        execve(path, (char *[]){(char *)path, NULL}, envp);
    _exit(EXIT_OWN_FAILURE);
}

/* A rule that needs what is still missing says so. */
static void ask_pmix(const struct env *env, struct facts *facts)
{
    char path[PATH_MAX];
    int ends[2];
    struct buffer said = {.cap = 256};
    if (install_path(INSTALL_HELPERS "/rankenv-facts", path, &(struct error){0}) < 0 ||
        pipe2(ends, O_CLOEXEC) < 0)
        return;
    pid_t child = fork();
    if (child == 0)
        become_asker(path, env, ends[1]);
    close(ends[1]);
    io_read_all(ends[0], &said);
    close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    char *rest = said.data;
    int32_t *answers[] = {&facts->size, &facts->local_rank, &facts->local_size, &facts->app};
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        *answers[i] = (int32_t)text_number(strsep(&rest, "\n"), FACTS_MAX_RANKS);
    buffer_release(&said);
}

int prrte_identify(const struct env *env, struct injection *injection, struct error *error)
{
    struct facts *facts = &injection->facts;
    bool told = env_get(env, "OMPI_COMM_WORLD_RANK") != NULL;
    bool open_mpi = told && !env_get(env, PRRTE_BORROWED_VARIABLE);
    if (launcher_begin_facts(env, open_mpi ? "openmpi" : "prrte", "PMIX_RANK",
                             told ? "OMPI_COMM_WORLD_SIZE" : NULL, injection, error) < 0)
        return -1;
    const char *namespace = env_get(env, "PMIX_NAMESPACE");
    if (!namespace)
        return error_set(error, "PRRTE gave no PMIX_NAMESPACE");
    text_copy(injection->launch, sizeof injection->launch, namespace);
    if (!told) {
        ask_pmix(env, facts);
        return 0;
    }
    facts->local_rank = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_RANK");
    facts->local_size = launcher_fact(env, "OMPI_COMM_WORLD_LOCAL_SIZE");
    facts->app = launcher_fact(env, "OMPI_NUM_APP_CTX") == 1
                     ? 0
                     : launcher_app_of(env_get(env, "OMPI_APP_CTX_NUM_PROCS"), facts->rank);
    return 0;
}

void prrte_return_variables(struct env *env)
{
    static const char *const borrowed[] = {"OMPI_APP_CTX_NUM_PROCS",
                                           "OMPI_ARGV",
                                           "OMPI_COMMAND",
                                           "OMPI_COMM_WORLD_LOCAL_RANK",
                                           "OMPI_COMM_WORLD_LOCAL_SIZE",
                                           "OMPI_COMM_WORLD_NODE_RANK",
                                           "OMPI_COMM_WORLD_RANK",
                                           "OMPI_COMM_WORLD_SIZE",
                                           "OMPI_FILE_LOCATION",
                                           "OMPI_FIRST_RANKS",
                                           "OMPI_MCA_cpu_type",
                                           "OMPI_MCA_initial_wdir",
                                           "OMPI_MCA_num_procs",
                                           "OMPI_MCA_num_restarts",
                                           "OMPI_NUM_APP_CTX",
                                           "OMPI_UNIVERSE_SIZE",
                                           "OMPI_WORLD_LOCAL_SIZE",
                                           "OMPI_WORLD_SIZE",
                                           PRRTE_BORROWED_VARIABLE};
    if (!env_get(env, PRRTE_BORROWED_VARIABLE))
        return;
    for (size_t i = 0; i < COUNT_OF(borrowed); i++)
        env_unset(env, borrowed[i]);
}

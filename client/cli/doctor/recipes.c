#include "client/cli/doctor/recipes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/timed_command.h"
#include "client/rpc/dvm.h"
#include "proto/util/port.h"
#include "proto/util/text.h"

static void add_words(struct argv *command, const char *const *words)
{
    for (; *words; words++)
        argv_add(command, *words);
}

static void add_count(struct argv *command, const char *option, size_t count)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%zu", count);
    add_words(command, (const char *[]){option, digits, NULL});
}

void recipes_place_step(struct argv *command, const char *nodes, size_t count)
{
    add_words(command, (const char *[]){"--job-name=rankenv", "--overlap", "--whole",
                                        "--ntasks-per-node=1", "--cpu-bind=none", "--mpi=none",
                                        "--chdir=/", "--quiet", "--nodelist", nodes, NULL});
    add_count(command, "--nodes", count);
    add_count(command, "--ntasks", count);
}

/* Outside a job it takes the smallest there is, and only if that needs no queueing. */
static void place_srun(struct trial *trial)
{
    if (trial->hosts.size && env_get(trial->doctor->env, "SLURM_JOB_ID")) {
        recipes_place_step(&trial->command, buffer_text(&trial->hosts), trial->ranks);
        return;
    }
    trial->ranks = 1;
    add_words(&trial->command, (const char *[]){"--job-name=rankenv", "--immediate=5", "--time=1",
                                                "--ntasks=1", "--chdir=/", "--quiet", NULL});
}

static void place_open_mpi(struct trial *trial)
{
    add_words(&trial->command, (const char *[]){"--bind-to", "none", NULL});
    if (trial->hosts.size)
        add_words(&trial->command, (const char *[]){"-H", buffer_text(&trial->hosts), NULL});
    add_count(&trial->command, "-n", trial->ranks);
}

static void place_hydra(struct trial *trial)
{
    if (trial->hosts.size)
        add_words(&trial->command,
                  (const char *[]){"-ppn", "1", "-hosts", buffer_text(&trial->hosts), NULL});
    add_count(&trial->command, "-n", trial->ranks);
}

static void place_anywhere(struct trial *trial)
{
    trial->may_lack_hook = true;
    trial->ranks = 1;
    add_count(&trial->command, "-n", 1);
}

/* The DVM has nodes of its own, which need no open port. */
static void place_in_dvm(struct trial *trial)
{
    trial->ranks = 2;
    add_words(&trial->command, (const char *[]){"--bind-to", "none", "--map-by",
                                                "node:oversubscribe", "-n", "2", NULL});
}

/* Several launchers go by these names. */
static void place_mpi(struct trial *trial)
{
    char *version = task_ask_version(trial->path, trial->doctor->env, trial->doctor->limit_ms);
    if (strstr(version, "HYDRA") || strstr(version, "Intel(R)"))
        place_hydra(trial);
    else if (strstr(version, "Open MPI") || strstr(version, "OpenRTE"))
        place_open_mpi(trial);
    else
        place_anywhere(trial);
    free(version);
}

static void place_flux(struct trial *trial)
{
    trial->ranks = 1;
    add_words(&trial->command, (const char *[]){"run", "-n1", NULL});
}

/* Its usual port may be a running job's, and it never removes its logs. Debian's fails unless told
 * to redirect. */
static void place_torchrun(struct trial *trial)
{
    struct error none;
    int lock;
    int port = port_reserve(&lock, &none);
    trial->ranks = 1;
    if (port > 0) {
        add_count(&trial->command, "--master_port", (size_t)port);
        close(lock);
    }
    text_copy(trial->scratch, sizeof trial->scratch, "/tmp/rankenv-doctor-XXXXXX");
    if (mkdtemp(trial->scratch))
        add_words(&trial->command, (const char *[]){"--log_dir", trial->scratch, NULL});
    else
        *trial->scratch = '\0';
    add_words(&trial->command, (const char *[]){"--nproc_per_node=1", "--monitor_interval=0.1",
                                                "--redirects=1", "--tee=1", "--no_python", NULL});
}

static void place_ssh(struct trial *trial)
{
    const char *comma = strrchr(buffer_text(&trial->hosts), ',');
    trial->ranks = 1;
    add_words(&trial->command,
              (const char *[]){"-x", "-o", "BatchMode=yes",
                               comma ? comma + 1 : buffer_text(&trial->hosts), NULL});
}

static void place_clush(struct trial *trial)
{
    add_words(&trial->command,
              (const char *[]){"--nostdin", "-S", "-w", buffer_text(&trial->hosts), NULL});
}

static void place_pdsh(struct trial *trial)
{
    add_words(&trial->command,
              (const char *[]){"-S", "-R", "ssh", "-w", buffer_text(&trial->hosts), NULL});
}

static const char *lacks_dvm(const struct doctor *doctor)
{
    struct prrte_server server;
    return dvm_find(doctor->env, &server) ? NULL : "a running DVM";
}

/* A system instance would queue the job. */
static const char *lacks_instance(const struct doctor *doctor)
{
    return env_get(doctor->env, "FLUX_URI") ? NULL : "a Flux job to run in";
}

/* Where Slurm starts the ranks, ssh is often barred. */
static const char *lacks_ssh_nodes(const struct doctor *doctor)
{
    bool visited = doctor->sound.count && !node_options_uses_srun(&doctor->node_options) &&
                   !doctor->node_options.ssh;
    return visited ? NULL : "nodes that were reached by ssh";
}

const struct recipe recipes[] = {
    {.name = "srun", .place = place_srun},
    {.name = "mpirun", .place = place_mpi},
    {.name = "mpiexec", .place = place_mpi},
    {.name = "mpirun.openmpi", .place = place_open_mpi},
    {.name = "mpiexec.hydra", .place = place_hydra},
    {.name = "prterun", .place = place_open_mpi},
    {.name = "prun", .place = place_in_dvm, .lacks = lacks_dvm},
    {.name = "flux", .place = place_flux, .lacks = lacks_instance},
    {.name = "jsrun", .place = place_anywhere},
    {.name = "aprun", .place = place_anywhere},
    {.name = "torchrun", .place = place_torchrun},
    {.name = "ssh", .place = place_ssh, .lacks = lacks_ssh_nodes, .takes_shell_code = true},
    {.name = "pdsh", .place = place_pdsh, .lacks = lacks_ssh_nodes, .takes_shell_code = true},
    {.name = "clush", .place = place_clush, .lacks = lacks_ssh_nodes, .takes_shell_code = true},
    {0},
};

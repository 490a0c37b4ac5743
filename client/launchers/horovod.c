/* horovodrun with Gloo. It starts each worker by a shell, here or over ssh, with the worker's place
 * in variables. With MPI it calls mpirun, and mpirun's hook applies the map. */
#include "client/launchers/launcher.h"

extern const struct launcher launcher_horovod;

static int horovod_identify(const struct env *env, struct injection *injection, struct error *error)
{
    static const char *const launch_variables[] = {
        "HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT", "HOROVOD_SIZE", NULL};
    if (!env_get(env, "HOROVOD_HOSTNAME") || !env_get(env, "HOROVOD_GLOO_RENDEZVOUS_PORT"))
        return error_set(error, "there is no HOROVOD_HOSTNAME or no rendezvous; did horovodrun "
                                "start this process?");
    if (launcher_begin_facts(env, "horovod", "HOROVOD_RANK", "HOROVOD_SIZE", injection, error) < 0)
        return -1;
    injection->facts.own_variables = launcher_horovod.own_variables;
    injection->facts.local_rank = launcher_fact(env, "HOROVOD_LOCAL_RANK");
    injection->facts.local_size = launcher_fact(env, "HOROVOD_LOCAL_SIZE");
    launcher_set_single_app(injection);
    /* An elastic job's workers come and go. */
    injection->partial = env_get(env, "HOROVOD_ELASTIC") != NULL;
    launcher_hash_launch_id(env, launch_variables, 0, injection);
    return 0;
}

static enum exec_kind horovod_classify_exec(const struct exec_call *call, const struct env *env,
                                            const struct hook *hook, struct error *error)
{
    return launcher_classify_by_variables(&launcher_horovod, env);
}

const struct launcher launcher_horovod = {
    .name = "horovod",
    .own_variables = (const char *const[]){"HOROVOD_*", NULL},
    .by_variables = true,
    .exec = {.variables = (const char *const[]){"HOROVOD_RANK", "HOROVOD_HOSTNAME",
                                                "HOROVOD_GLOO_RENDEZVOUS_PORT", NULL},
             .classify = horovod_classify_exec},
    .identify = horovod_identify,
};

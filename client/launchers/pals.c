/* HPE Cray's PALS, called as mpiexec or aprun. It has no hook. The shim sees a rank that
 * inherits LD_AUDIT and isn't static; any other must start with rankenv exec. */
#include "client/launchers/launcher.h"
#include "proto/util/text.h"

extern const struct launcher launcher_pals;

static int pals_identify(const struct env *env, struct injection *injection, struct error *error)
{
    struct facts *facts = &injection->facts;
    if (launcher_begin_facts(env, "pals", "PALS_RANKID", NULL, injection, error) < 0)
        return -1;
    facts->local_rank = launcher_fact(env, "PALS_LOCAL_RANKID");
    facts->local_size = launcher_fact(env, "PALS_LOCAL_SIZE");
    /* Only Cray PMI gives the size. PMI_SIZE alone may be left over from Hydra, which never sets
     * PMI_LOCAL_RANK. */
    if (env_get(env, "PMI_LOCAL_RANK") && launcher_fact(env, "PMI_SIZE") > facts->rank)
        facts->size = launcher_fact(env, "PMI_SIZE");
    const char *id = env_get(env, "PALS_APID");
    if (!id)
        return error_set(error, "PALS gave no PALS_APID");
    text_copy(injection->launch, sizeof injection->launch, id);
    return 0;
}

static enum exec_kind pals_classify_exec(const struct exec_call *call, const struct env *env,
                                         const struct hook *hook, struct error *error)
{
    return launcher_classify_by_variables(&launcher_pals, env);
}

const struct launcher launcher_pals = {
    .name = "pals",
    .parents = (const char *const[]){"palsd", NULL},
    .by_variables = true,
    .exec = {.variables = (const char *const[]){"PALS_APID", "PALS_RANKID", NULL},
             .classify = pals_classify_exec},
    .identify = pals_identify,
};

/* rankenv launch: reads the plan, and hands it to the way of launching that it asks for. */
#include "client/backend/plan.h"
#include "client/cli/launch/plan_options.h"
#include "client/cli/launch/via.h"
#include "client/cli/verbs.h"

int verb_launch(char **args)
{
    struct plan plan;
    plan_read(&plan, args);
    int status = via_launch(&plan);
    plan_release(&plan);
    return status;
}

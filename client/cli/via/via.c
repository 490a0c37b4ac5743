#include "client/cli/via/via.h"

#include "client/cli/launch/native.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

int via_launch(const struct plan *plan)
{
    if (!text_is_one_of(plan->via, (const char *[]){"native", "auto", NULL}))
        return complain("--via %s: the only way is native", plan->via);
    return native_launch(plan);
}

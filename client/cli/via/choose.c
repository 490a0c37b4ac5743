#include "client/cli/via/choose.h"

struct choice via_choose(struct surroundings here)
{
    if (here.warm)
        return (struct choice){"native", "rankenv up has left daemons on these hosts"};
    if (here.in_lsf && here.has_jsrun)
        return (struct choice){"jsrun", "this is an LSF job, and jsrun is installed"};
    if (here.in_slurm && here.has_srun)
        return (struct choice){"srun", "this is a Slurm job"};
    if (here.in_slurm)
        return (struct choice){"native", "this is a Slurm job, but srun is not in PATH"};
    if (here.in_lsf)
        return (struct choice){"native", "this is an LSF job, but jsrun is not in PATH"};
    return (struct choice){"native", "this is neither a Slurm job nor an LSF job"};
}

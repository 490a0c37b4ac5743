/* The table has the options of both MPICH's mpiexec and Intel's. */
#include "client/launchers/hydra/syntax.h"

#include <string.h>

const struct command_options hydra_options = {
    .flags = "aps disable-auto-cleanup disable-hostname-propagation disable-x enable-x envall "
             "envnone gdb genvall genvnone hybrid-hosts info l mps nolocal pmi-port prepend-rank "
             "prepend-timestamp print-all-exitcodes print-rank-map profile prot silent-abort "
             "skip-launch-node v verbose",
    .with_one =
        "arch bind-to binding bootstrap bootstrap-exec bootstrap-exec-args configfile cpu-bind "
        "demux envexcl envlist errfile errfile-pattern f g gdb-args genvexcl genvlist gpath "
        "gpus-per-proc grr gtool gtoolfile gumask gwdir host hostfile hostlist hosts hosts-group "
        "iface initial-errhandler launcher launcher-exec localhost machine machinefile machinelist "
        "map-by membind memory-alloc-kinds n nameserver np order-nodes outfile outfile-pattern "
        "path perhost ppn prepend-pattern rankmap rmk s soft topolib tune umask usize wdir",
    .with_two = "env genv",
};

size_t hydra_syntax(char *const *words)
{
    if (command_is_option(*words, hydra_options.with_two) && words[1] && strchr(words[1], '='))
        return 2;
    return command_option_words(words, &hydra_options);
}

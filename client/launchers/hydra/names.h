/* The names that Hydra's launcher shares with its part of the shim. */
#pragma once

#define HYDRA_PROXY "hydra_pmi_proxy"
/* rankenv-exec --proxy TICKET NOTE goes before a proxy, and starts it with the shim. */
#define HYDRA_PROXY_FLAG "--proxy"

/* The launch's id and the size of each app, joined by dashes into one plain word. The wrapper of
 * mpiexec sets it, and only the processes between mpiexec and the ranks' hooks have it. */
#define HYDRA_NOTE_VARIABLE "RANKENV_HYDRA"

enum {
    HYDRA_PREFIX_WORDS = 4
};

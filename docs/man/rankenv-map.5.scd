rankenv-map(5)

# NAME

rankenv-map - the rules that make a rank's environment

# DESCRIPTION

A map is an ordered list of rules. They apply on each rank's node, to the
environment that the rank would have had without rankenv. A later rule wins,
and what no rule names is left alone. Values are bytes. They are verbatim on
the command line, and expand in a map file.

A rule is written *--*_WORD ARGUMENT_ on the command line of *rankenv*(1), and
_WORD ARGUMENT_ in a map file.

# RULES

_NAME_=_VALUE_, *--set* _NAME_=_VALUE_
	Sets it. A name is anything without "=".

*--default* _NAME_=_VALUE_
	Sets it unless the rank has it. An empty value counts as having it.

*--unset* _GLOB_
	Removes it.

*--prepend* _NAME_=_VALUE_, *--append* _NAME_=_VALUE_
	Extends the node's own list. Empty elements are dropped, the node's too.

*--separator* _TEXT_
	Replaces ":" for the lists after it. It may be empty.

*-x*, *--forward* _NAME_|_GLOB_
	Copies the head shell's value, as it is when the map is read. An unset
	_NAME_ is an error. A _GLOB_ leaves out the names under *BUILT-IN LISTS*.
	*-x* _NAME_=_VALUE_ sets.

*--except* _GLOB_
	Leaves these out of forwarded globs. Their values never leave the head.

*--template* _NAME_=_TEXT_
	Sets it to what _TEXT_ expands to in each rank. See *EXPANSION*.

*--templates* original|current
	With original, the templates after it read only the facts and the rank's
	environment as it was before the map, and their own name must be set.

*--fallback* _NAME_=_VALUE_
	What $_NAME_ means in the rules after it, where the rank lacks it. This is
	how a map holds what it reads from the publishing shell.

*--clean*
	Starts from nothing but the names under *BUILT-IN LISTS*. It acts first
	wherever it stands, for the ranks of its scope.

*--keep* _GLOB_
	Spares these from *--clean*.

*--on* _SCOPE_
	Limits the rules after it. See *SCOPES AND ROLES*.

*--role* _NAME_=_RANKS_
	Names ranks: server=0-1, worker=2- or worker=app:1.

*--env* _NAME_
	MXNet's spelling of *--forward*.

*--env-server* _NAME_:_VALUE_, *--env-worker* _NAME_:_VALUE_
	Sets it for the role server, or worker. Only the first colon separates.

*--secret* _GLOB_
	*rankenv explain* always masks these values, and no record has them. See
	*SECRETS*.

*--require* _NAME_, *--require* _NAME_=_GLOB_
	A rank doesn't start unless the variable is set and not empty, or matches
	_GLOB_, which doesn't expand. It is checked after all maps, wherever it
	stands, so a site map can require what the user's must set.

*--same* _GLOB_
	Ends the launch, with one line, if two of its ranks differ in these after
	all maps. Unset differs from empty. A wildcard passes over what launchers
	give each rank, and over GPU lists; a plain name is always compared. No rank
	waits for another, so some may have started. *rankenv exec* refuses it.

*--mkdir* _NAME_
	Makes the folder that the variable names after all maps, with its parents,
	on the rank's node and as its user. A rank that can't write there doesn't
	start. Nothing removes the folder.

*-f*, *--file* _FILE_
	The rules of a map file; "-" is standard input. See *MAP FILES*.

*--source* _FILE_
	Runs a script here, and carries what it changes. See *SCRIPTS*.

*--format* _FORMAT_
	Reads the files after it in another format. See *OTHER FORMATS*.

*--preset* _NAME_
	The rules of a preset. See *PRESETS*.

*--on*, *--separator*, *--templates* and *--format* last to the end of their
command line or file. *--except*, *--keep*, *--secret*, *--same* and *--role*
hold for the whole map.

An option takes one name or glob, and a line in a file takes several, with
spaces between them. Globs take \*, ?, [a-z] and [!a]; a backslash makes the next character plain.
No glob removes RANKENV\_\*.

# EXPANSION

Templates expand, and so do the values in a map file that are outside single
quotes. That happens for each rank, on its node.

*$*_VAR_, *${*_VAR_*}*
	Its value. If it is unset, the rank fails.

*${*_VAR_*:-*_TEXT_*}*
	_TEXT_ where it is unset or empty. _TEXT_ expands too.

*${*_VAR_*:+*_TEXT_*}*
	_TEXT_ unless it is unset or empty.

*${*_VAR_*:?*_TEXT_*}*
	Where it is unset or empty, the rank fails with that message.

*$((*_SUM_*))*
	Arithmetic on 64-bit integers and variables, with + - \* / % and brackets.
	The rank fails on division by zero, on overflow, and on a value that is
	unset, is no number, or has a leading 0.

*${*_VAR_*[*_SUM_*]}*
	That item of a list, from 0. Blanks separate the items, or commas if there
	are no blanks. If it has too few, the rank fails.

Without the colon, an empty value counts as set. A name is looked for in:

. The facts, and what earlier rules have made of it. One that they have
  unset stays so.
. The rank's own environment, also under *--clean*. That has what an outer
  rankenv did.
. The publishing shell, as it was when the map was read, but for the names that
  a forwarded glob leaves out.

So $PWD is the rank's own folder, which under ssh is the home folder.

A variable's own name may be unset. Then, or if it is empty, one ":", ";" or ","
beside it goes too, so PATH=/x:$PATH leaves no empty element.

A name that the head lacks may still be set on the nodes. So it is an error on
the head only after an *unset*, or for a command that is no launcher. *publish*
and sbatch warn of it, unless it is written as ${_VAR_:?}.

In a template, $$ is a dollar sign and $} a brace; any other $ is an error.

# SCOPES AND ROLES

*rank=*0-3,8,12-
	These ranks.

*local-rank=*0
	These ranks of each node.

*host=*gpu[01-04]
	Ranks on these hosts. A node goes by its hostname, its IPv4 addresses, their
	names in its _/etc/hosts_, its NodeName in Slurm, and the ssh aliases of
	these. Case is ignored, and so is a domain that only one side has. Aliases
	come from Host lines without wildcards in the node's _~/.ssh/config_ and
	_/etc/ssh/ssh_config_, and in what they include. DNS is not asked, since a
	slow answer would change a rank's environment. Any other name matches only
	in a native launch that has it in *-H*. *explain* knows only *--host*.

*role=*server,worker
	Ranks with one of these roles.

*app=*1
	The second program of the launch.

*gpu=*nvidia,amd,intel
	Ranks whose GPUs are of that vendor. A rank with no GPU fails.

*nic=*verbs,cxi,tcp
	Ranks whose adapter is InfiniBand or its kin, Slingshot, or neither.

*all*
	Every rank.

Where several are joined by spaces, all must hold. A scope that matches no rank
draws a warning, unless it has *gpu=* or *nic=*.

A rank has one role at most. The later rule wins where two roles claim a rank,
or one name is defined twice. A map with no roles keeps those of an outer map.

# FACTS

Facts are variables that every rank can read, whatever its launcher. No rule
can change one. A fact that the launcher can't give is unset, and a scope or
rule that needs it fails the rank.

*RANKENV_RANK*, *RANKENV_SIZE*
	The rank, from 0, and the number of ranks.

*RANKENV_LOCAL_RANK*, *RANKENV_LOCAL_SIZE*
	The same on its node.

*RANKENV_HOST*
	Its node's name.

*RANKENV_APP*
	Its program's number in the launch, from 0.

*RANKENV_ROLE*
	Its role, if it has one.

*RANKENV_LAUNCHER*
	What started it: srun, openmpi, prrte, hydra, intel, ssh, pdsh, clush,
	qrsh, torchrun, horovod, worker, flux, jsrun, pals, native or none.

The ranks must agree on the following, so each is set only when a rule
reads it.

*RANKENV_ROOT_HOST*
	The name of the node where rank 0 really runs. Others may not resolve it.

*RANKENV_ROOT_ADDR*
	An IP address of that node, to which all other nodes have connected. If
	there is none, no rank starts. Of several, one that the hostname stands for
	wins, or else the first, IPv4 before IPv6.

*RANKENV_PORT*
	A port that is free there, one for each launch.

*RANKENV_ROOT_ENDPOINT*
	That address and port, as 10.0.0.1:29500 or [fd00::1]:29500.

*RANKENV_INTERFACE*
	The network interface from which its node reaches that address. It is empty
	if the node would send from any but the interface's first address.

*RANKENV_NODE_RANK*, *RANKENV_NODES*
	Its node's number, in the order of each node's lowest rank, and the number
	of nodes.

*RANKENV_CROSS_RANK*, *RANKENV_CROSS_SIZE*
	The same, counting only the nodes that have a rank with its local rank.

*RANKENV_ROLE_RANK*
	Its place among the ranks of its role.

*RANKENV_SIZE_worker*
	The number of ranks with the role worker, and likewise for each role.

So are these, which are worked out on the rank's node.

*RANKENV_JOB*
	The job's id under Flux, Slurm, PBS, LSF, Cobalt or Grid Engine.

*RANKENV_GPUS*
	Its share of the job's GPUs on its node, with commas, spelled as in the list
	that it inherits.

*RANKENV_VISIBLE_GPUS*
	The same, unless the ranks of its node have different values of LOCAL_RANK.
	Then it lists the node's GPUs, with the rank's own at that position.

*RANKENV_GPU_VENDOR*
	nvidia, amd or intel.

*RANKENV_NIC*, *RANKENV_HCA*
	The fast network interface, and the RDMA device, nearest to its first GPU or
	else to its CPUs.

*RANKENV_CPUS*
	How many cores are its own; at least 1. Ranks that may run on the same cores
	divide them.

*RANKENV_NUMA*
	Its NUMA domains, with commas. Of several, only those near its GPUs.

Under torchrun, the root host and port are its own MASTER_ADDR and MASTER_PORT,
so its store may be using that port. The root address is that host's, or, if the
name leads nowhere or to loopback, the one to which torchrun is connected.
RANKENV_LOCAL_RANK is the true one even with --virtual-local-rank.

The workers of other frameworks take their rank from RANK (under Lightning, from
NODE_RANK and LOCAL_RANK), and their other facts from WORLD_SIZE, LOCAL_RANK,
and LOCAL_SIZE or LOCAL_WORLD_SIZE. The node rank and count come from CROSS_RANK
or NODE_RANK and CROSS_SIZE, and the root host and port from MASTER_ADDR and
MASTER_PORT. Where those are unset, the enclosing rank's facts are used.

# SECRETS

*rankenv explain* masks what *--secret* names, and the values of rules that
read it. Unless it is given *--show-secrets*, it does the same for what looks
like a secret:

- A name with a word such as TOKEN, KEY, SECRET, PASSWORD, AUTH or CREDENTIALS,
  in capitals or not: HF_TOKEN, PGPASSWORD, apiKey. Look-alikes such as
  TOKENIZERS_PARALLELISM, MAX_TOKENS, EOS_TOKEN and HF_TOKEN_PATH are shown.
- A value that holds a URL with a password, a private key, a well-known form of
  token such as hf\_... or ghp\_..., or an option such as --api-key X.
- A value that holds the value of another secret.

A record has only a digest of either kind. Errors show no values at all. *rankenv edit* and *explain --save* write them all.

# MAP FILES

An ordinary .env file is a map file. Any rule can also be a line, and a section
is a scope.

```
NCCL_DEBUG=WARN
forward WANDB_* HF_TOKEN
role server=0-1

[role=server]
OMP_NUM_THREADS=1
```

A = two words  # comment
	Unquoted: up to the line's end, or a # after a space. Backslashes are plain
	but for \\$. Quotes are plain too, unless the value is one word of a shell
	and has a $ in it.

A=~/data:~bob/data
	At the start or after a colon, ~ is $HOME and ~bob that user's home.

A='$5 \\n'
	Single quotes are verbatim, and may span lines. 'it\\'s' has a quote in it.

A="$B\\n"
	Double quotes expand, may span lines, and take \\n, \\t, \\r, \\", \\\\,
	\\$, \\` and \\xHH. Other backslashes stay.

export A=1 B=2; declare -x C=$'a\\n'
	Words as a shell reads them, with ; or && between commands and \\ to
	continue a line. Double quotes still take the escapes above, as in
	a .env file. "set -a" and a bare "export A" are passed over. One export
	can't read a name that it has set itself.

PATH+=:/x
	The same as PATH=$PATH:/x.

template A='$B'
	The quotes come off, and then it is a template.

role=main, forward = 1
	One word before "=" is always a variable.

"odd name"=1
	Names can be quoted.

file common.env, --source env.sh
	Another file, or a script, found beside this one. The name expands in the
	publishing shell.

\[all]
	Ends a section.

Shell code is refused by line: $(...), backticks, other forms of ${...}, and
commands such as source, module and if. $1, $$ and their like are refused after
*export*, and are text elsewhere. Only a *--source* line runs anything.

A file from *export -p*, *env* or *env -0* is known by variables such as PWD,
SHLVL and SLURM_JOB_ID. The names that a forwarded glob leaves out are left out
of it, with one line to say so. The lines of *env* are verbatim.

A file that rankenv writes starts with "# rankenv-map 2". Those of version 1 had
no heading, and give the values that they always did. Among them, templates
read the original environment in a Sisyphus job's file and in a draft that
*edit* has kept.

Lines may end with LF, CRLF or CR. The text may have a BOM, or be UTF-16 with
one. Errors begin with the file and line, as "train.env:7:".

A file starts with the scope and separator that were in force where it was
named, and its sections narrow that scope.

# SCRIPTS

*--source* _FILE_ sources the script once, on the head, in a bash that reads no
rc file. It has the shell's environment, and those earlier rules and rules in
force that are the same for all ranks. Its input is empty, and its output goes to standard error.

- A variable or function that it exports becomes a *set*, even if the shell had
  that value already. One that it unsets becomes an *unset*.
- A search path that has only grown becomes a *prepend* or an *append*. One
  that has lost or moved an element is set as a whole.
- If it calls module or conda, the modules and the conda environment that were
  active already are carried too.

What a script skips because the shell has done it already is not carried.

Nothing starts if the script ends with a status other than 0, if a command of
its own or of a file beside it fails outside a condition, or if such a command
reads what differs between ranks: $SLURM_PROCID and its like, a fact, or a
variable that an earlier rule sets for each rank.

As a line, it works only in a file that belongs to you or root, is not writable
by all, and is named by such files alone. Site maps, *sbatch --rankenv* and the
C library's text in memory can't have it.

# OTHER FORMATS

*map*
	Map files: the default.

*docker*
	Docker's --env-file: all after "=" is the value, quotes too. A bare name is
	forwarded if it is set.

*json*
	One object. Numbers, true and false keep their spelling; null unsets.

*env0*
	What *env -0* prints.

Nothing expands in the last three.

# PRESETS

*--preset* _NAME_ reads the first _NAME_.env in _~/.config/rankenv/presets/_ (or
under $XDG_CONFIG_HOME), _/etc/rankenv/presets/_, and _share/rankenv/presets/_ of
the installation. Rules after it override it.

*gpu*
	CUDA_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES or ZE_AFFINITY_MASK, by vendor.
	Unless the rank has them, CUDA_DEVICE_ORDER and ZE_ENABLE_PCI_ID_DEVICE_ORDER
	choose the order of PCI addresses. For AMD it removes the other lists.

*threads*
	OMP_NUM_THREADS, which MKL_NUM_THREADS, OPENBLAS_NUM_THREADS,
	NUMEXPR_NUM_THREADS, JULIA_NUM_THREADS and RAYON_NUM_THREADS repeat. Each is
	a default.

*nic*
	UCX_NET_DEVICES, NCCL_IB_HCA or NCCL_SOCKET_IFNAME, and FI_VERBS_DEVICE_NAME,
	FI_CXI_DEVICE_NAME or FI_TCP_IFACE. Each is a default.

*torch*
	RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, NODE_RANK, GROUP_RANK,
	MASTER_ADDR and MASTER_PORT, and GLOO_SOCKET_IFNAME unless the rank has it.
	Accelerate and Lightning read these too.

*torchrun*
	For ranks that are each a torchrun: PET_NNODES, PET_NODE_RANK and
	PET_RDZV_ENDPOINT, and GLOO_SOCKET_IFNAME unless the rank has it.

*jax*
	JAX_COORDINATOR_ADDRESS, JAX_NUM_PROCESSES and JAX_PROCESS_ID. JAX reads
	only the first. It detects the others under Slurm and Open MPI 4; elsewhere,
	pass them to jax.distributed.initialize.

*horovod*
	HOROVOD_HOSTNAME, HOROVOD_RANK, HOROVOD_SIZE, HOROVOD_LOCAL_RANK,
	HOROVOD_LOCAL_SIZE, HOROVOD_CROSS_RANK and HOROVOD_CROSS_SIZE. Gloo mode
	also needs Horovod's own rendezvous server.

*dmlc*
	DMLC_ROLE, DMLC_NUM_SERVER, DMLC_NUM_WORKER, DMLC_PS_ROOT_URI and
	DMLC_PS_ROOT_PORT. Name the roles scheduler, server and worker, with the
	scheduler as rank 0.

*dmlc* follows the source of ps-lite, and has not met that program. The other
frameworks' presets are tested with a real collective on two nodes.

# BUILT-IN LISTS

Devices and launchers. A forwarded glob leaves these out, and *--clean* keeps
them:

```
*_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK
RANKENV_* SLURM_* SLURMD_* PMI_* PMIX_* OMPI_* ORTE_* PRTE_* HYDRA_*
HYDI_* MPI_LOCAL* FLUX_* JSM_* PALS_* ALPS_* SLINGSHOT_* PBS_* LSB_*
LSF_* CSM_* SGE_* PE_HOSTFILE COBALT_* TORCHELASTIC_*
```

A forwarded glob also leaves out what belongs to one launch, node or shell.
Name one exactly to forward it anyway.

```
SRUN_* SBATCH_* SALLOC_* I_MPI_HYDRA_* I_MPI_INFO_* I_MPI_GTOOL
MPIR_CVAR_CH3_INTERFACE_HOSTNAME
HOSTNAME HOST TMPDIR DISPLAY XAUTHORITY KRB5CCNAME SSH_*
XDG_RUNTIME_DIR XDG_SESSION_* DBUS_SESSION_BUS_ADDRESS NOTIFY_SOCKET
TMUX TMUX_PANE STY PWD OLDPWD SHLVL _
```

*--clean* also keeps what any program needs, and what MPI and its network do.
Add *--unset* to lose one too.

```
HOME USER LOGNAME SHELL PATH PWD TMPDIR TERM TZ LANG LC_*
LD_LIBRARY_PATH OPAL_* MPICH_* MPIR_CVAR_* I_MPI_* MV2_* FI_* UCX_*
PSM2_* PSM3_* PAMI_* HFI_NO_BACKTRACE IPATH_NO_BACKTRACE
```

Only under torchrun, it keeps:

```
RANK LOCAL_RANK GROUP_RANK ROLE_RANK ROLE_NAME WORLD_SIZE
LOCAL_WORLD_SIZE GROUP_WORLD_SIZE ROLE_WORLD_SIZE MASTER_ADDR
MASTER_PORT
```

In the workers of other frameworks, it keeps:

```
RANK LOCAL_RANK NODE_RANK CROSS_RANK WORLD_SIZE LOCAL_WORLD_SIZE
LOCAL_SIZE CROSS_SIZE MASTER_ADDR MASTER_PORT PL_*
```

Under horovodrun, it keeps:

```
HOROVOD_*
```

# LIMITS

- One variable, with its name: 128 KiB, which is Linux's own limit.
- A rank's environment and arguments: *getconf ARG_MAX*, usually 2 MiB.
- A map, its files together, and what its rules expand to: 16 MiB each.
- 100,000 rules. Each forwarded variable is one.
- 4,096 files in one map, nested 16 deep.
- 16 maps inside one another.
- A glob: 1,024 bytes. A separator, or a role's name: 64 bytes.

# SEE ALSO

*rankenv*(1)

rankenv(1)

# NAME

rankenv - give every rank of a parallel job the environment that you name

# SYNOPSIS

*rankenv* [*run*] _RULES_ [*--*] _COMMAND_...++
*rankenv* _VERB_ ...++
*rankenv* *--help* | *--version*

# DESCRIPTION

rankenv is *env*(1) for parallel jobs. _RULES_ make a _map_, which is published
to a daemon. The launcher runs with its command line unchanged, and a hook
applies the map to each rank before its first instruction. A rank that can't
get its whole map doesn't start.

```
rankenv MASTER_PORT=1234 GPUS=0,1 srun -N2 ./app
rankenv --preset torch mpirun -n 8 python train.py
```

The simplest rule is _NAME_=_VALUE_; *rankenv-map*(5) has them all. _RULES_ and
options may be mixed. They end at *--*, or at the first word that is no option
and has no "=". Only the first word can be a verb, and options are never
abbreviated. Every verb takes *-h* and *--help*, or follows *rankenv help*.

_MAP_ is the name, id or ticket of a published map; by default
$RANKENV_TICKET. A ticket is one word that says where a map is, and holds no
secret. _TIME_ is written as 90s, 15m, 2h, 7d or 1h30m. _HOSTS_ is a list such
as n1:2,gpu[01-16]:8, with slots after the colons; see *HOST LISTS*.

A map that is published where another is in force applies after that one, and a
file that both have read counts only in the later. All ranks of one launch get
one version of a map. A job that sbatch submits keeps the version of that
moment.

# COMMANDS

## run [OPTIONS] RULES [--] COMMAND...

Publishes the map, runs _COMMAND_ with the hooks on, and withdraws the map.

A launcher is not touched by the rules, here or further down; its ranks are. Any
other _COMMAND_ gets the rules that are the same for all ranks, also those of a
map in force, and is looked for in their PATH first. That leaves out *--clean*,
rules in a scope, and those that read a fact or need a launcher's variable. If the
map has such rules, some rank must take it.

*--transport* auto|tcp|pmix
	How the map travels between nodes: between rankenv's own daemons, or
	through the launcher's PMIx server. auto takes PMIx under a running PRRTE
	DVM, and TCP elsewhere.

*--allow-missing*
	If _COMMAND_ succeeds but ranks went without the map, only warns.

*--record* _FILE_
	Keeps each rank's environment there, for *diff* and *explain --from*. It
	replaces an old record, but no other file. See _records.md_ in the manual.

## launch [OPTIONS] RULES [--] PROGRAM... [: [OPTIONS] RULES PROGRAM...]...

Starts the ranks too. Rules, hosts, binding and output files before the first
program cover every program; later ones cover their own. Hosts come from the
options, else from the allocation, else it is this machine. It also takes the
options of *up*, and mpirun's common flags. See *NATIVE LAUNCH*, and _launch.md_
in the manual. Options of the whole job, such as *--time*, are refused after a
":". Programs that share hosts each need *-n*.

*-n*, *--ranks* _N_
	The ranks of this program; by default one for each slot.

*--ranks-per-host* _N_
	In place of each host's slots.

*--oversubscribe*
	Allows more ranks than slots, CPUs to bind to, or GPUs.

*--placement* block|cyclic
	Fills each host in turn, which is the default, or deals ranks out one by
	one.

*-c*, *--cpus-per-rank* _N_
	Binds each rank to _N_ CPUs of its own.

*--bind* _UNIT_[:_N_]
	Binds each rank to _N_ of thread, core, numa or socket. The default is none.
	With gpu, it gets _N_ cores near its share of the GPUs, or else an even part
	of those cores.

*--spread* numa|socket
	Puts a host's ranks on each of these in turn.

*-C*, *--chdir* _FOLDER_
	The ranks' working directory.

*-l*, *--label*
	Starts each line of output with its rank.

*-o*, *--output* _FILE_
	Writes output there, on the rank's node, and makes missing folders. %r is
	the rank, and %h its host. Without %r, all ranks share one file.

*--error* _FILE_
	The same for errors, which otherwise join *--output*.

*--unbuffered*
	Gives ranks a terminal as their output, so that each line is written at
	once also to a file or a pipe. Otherwise a crash may lose the lines in a
	rank's own buffer.

*--pty*
	Gives rank 0 this terminal, with Ctrl-C, for a shell or a debugger on
	another node. A single rank at a terminal has this anyway, unless *-H* names
	another host.

*--no-stdin*
	Leaves standard input unread, for use in a "while read" loop.

*-t*, *--time* _TIME_
	Ends the job after this long.

*--grace* _TIME_
	From asking ranks to end until killing them; 3s by default.

*--keep-going*
	Lets the other ranks run on when one fails, and turns on Open MPI 5's ULFM.
	The exit status is the first failure's.

*--wait-for-debugger*
	Stops each rank before its first instruction, until a debugger attaches to
	one of them, or a PMIx tool releases them. *rankenv status* lists their pids.

*--via* native|srun|openmpi|hydra|jsrun|auto
	Who starts the ranks: rankenv under its own PMIx server, or that launcher.
	The default is auto, which is native but for jsrun in an LSF job. A
	launcher's other names, as for *exec --launcher*, mean the same.

*--launcher-arg* _WORD_
	Passes one more word to that launcher.

*--record* _FILE_
	As for *run*.

*--dry-run*
	Shows what would run, with a table of each rank's host, CPUs, NUMA domains,
	GPUs and network adapter, and starts no rank.

*-v*, *--verbose*
	Says how the ranks are started, and where.

## exec [OPTIONS] [RULES] [--] PROGRAM...

Applies a published map, then _RULES_, to this one process, and runs _PROGRAM_.
It is for a serial job, or for the place behind a launcher that has no hook.

*--ticket* _MAP_
	The published map.

*--launcher* _NAME_
	Whose rank this process is: any value of *RANKENV_LAUNCHER*, orte, or none.
	By default that is found from its parents.

## publish [OPTIONS] RULES

Publishes a map, and prints shell code after which every launcher in that shell
carries it:

```
eval "$(rankenv publish -f train.env)"
```

If this shell has published the same files before, their map is replaced. Maps
of this shell that have ended are dropped.

*--name* _NAME_
	What to call it in other commands.

*--ttl* _TIME_
	Ends it after this long. Otherwise it lives until it is withdrawn, its
	batch job ends, or it has gone unused for seven days.

*--transport* auto|tcp|pmix
	As for *run*.

*--record* _FILE_
	As for *run*, until the map ends.

*--shell* sh|csh|fish
	Whose syntax to print. sh, the default, suits bash, ksh and zsh.

## update [MAP] [OPTIONS] RULES

Makes a new version, with _RULES_ after the map's own. A file that the map has
read before replaces its old rules where they stand, so later rules still
build on them or win. Launches that have begun keep theirs.

*--replace*
	Drops the map's own rules first.

## edit [MAP]

Opens the map in $VISUAL or $EDITOR, and makes what is saved its next version.
If that is refused, the text is kept, and the message says where.

## withdraw [OPTIONS] [MAP]

Ends the map on every node. If it is the one in $RANKENV_TICKET, prints the
shell code that turns the hooks off, or goes back to the map before it. It
warns of a launch in which some ranks went without the map.

```
eval "$(rankenv withdraw)"
```

*--shell* sh|csh|fish
	As for *publish*.

## explain [MAP | RULES] [OPTIONS]

Shows what a rank would get, and which rule decides each variable. _RULES_
apply after the map in force. This shell's environment stands in for the
node's, and facts that you don't give are assumed. Both are marked so.

*--from* _FILE_
	Shows instead all that a rank of this record really had. *--rank* and
	*--host* choose the rank; by default it is the lowest. *--save* then writes
	a map that reproduces its variables, but for the launcher's own.

*--launch* _N_
	With *--from*, the record's launch number _N_. By default it is the latest that
	has such a rank.

*--rank* _R_, *--size* _N_
	The rank, 0 by default, and the number of ranks.

*--local-rank* _R_, *--local-size* _N_, *--host* _NAME_
	The same on its node, and that node.

*--node-rank* _R_, *--nodes* _N_
	Its node's number, and the number of nodes.

*--cross-rank* _R_, *--cross-size* _N_
	The same among the nodes that have its local rank.

*--root-host* _NAME_, *--root-addr* _ADDRESS_, *--port* _PORT_
	Where rank 0 runs, that node's address, and the launch's free port.

*--interface* _NAME_
	The interface from which its node reaches that address.

*--app* _A_, *--app-sizes* _N_,_N_...
	Its program's number, and the ranks of each program.

*--launcher* _NAME_
	What starts it.

*--all*
	Also shows what is inherited, and what *--clean* removes.

*--show-secrets*
	Shows the values that are masked because they look like secrets; see
	*SECRETS* in *rankenv-map*(5). Those that *--secret* names stay masked.

*--save* _FILE_
	Also writes _RULES_, or else _MAP_, as a map file that needs no other file
	and runs no script. It holds secrets too, so only you can read it. Only a
	file that rankenv wrote is overwritten.

*--json*
	See *JSON*.

## diff [OPTIONS] FILE | OLD NEW

Shows what differs between the ranks of a record, the odd ones first, or what
has changed between two runs. It leaves out what is meant to differ, such as
rank numbers, job ids and what per-rank rules set. The exit status is 0 if
nothing differs, 1 if something does or ranks are missing, and 2 for trouble,
which includes a record that is cut off.

*--all*
	Leaves nothing out, and shortens no value.

*--launch* _N_
	Only launch number _N_, from 1.

*--json*
	See *JSON*.

## list [OPTIONS]

Lists the maps that you have published on this node. For root, it lists all
that the site daemon holds.

*--names*
	Prints only each map's name, or its id if it has none.

*--json*
	See *JSON*.

## status [OPTIONS] [MAP]

Shows a map's launches, and which ranks on which hosts took which version. For a
native launch that runs from this node, it also lists each rank's pid and state.
With no map at all, it lists those of all your native launches on this node.

*--daemon*
	Shows the health and the counters of this node's daemon instead.

*--prometheus*
	The same, in Prometheus's text format.

*--json*
	See *JSON*.

## up [OPTIONS]

Keeps a private daemon running on each host, so that *launch* takes
milliseconds. Under Slurm, Flux and Grid Engine they run in the job, and end
with it.

*-H*, *--hosts* _HOSTS_
	The hosts; by default the allocation's, or this machine.

*--hostfile* _FILE_
	A host on each line, as "n1 slots=4" or "n1:4".

*--start* ssh|srun|flux|qrsh
	How daemons are started. The default is srun in a Slurm job, flux exec in a
	Flux allocation, qrsh in a parallel job of Grid Engine, and ssh elsewhere.

*--ssh* _COMMAND_
	In place of "ssh -x -T -o BatchMode=yes -o ServerAliveInterval=0". It is
	split at spaces.

*--fanout* _N_
	How many nodes each node talks to; 32 by default.

*--node-timeout* _TIME_
	Fails within this time if a node is silent. By default a node has 15s
	before the ranks start (longer under srun, which waits for prologs), and 2m
	after that. A node counts as lost after three fifths of _TIME_.

## down

Ends the daemons that *up* started, and any launch that runs on them. In a Slurm
job it also ends those that linger after a launch, once they are idle. It is no
error if none are up.

## hosts [OPTIONS] [HOSTS]...

Prints the hosts, one on each line and in order. With none, prints those of the
current Slurm, Flux, PBS, LSF, Grid Engine or Cobalt allocation. See
*HOST LISTS*.

*-f*, *--hostfile* _FILE_
	Reads a host file; "-" is standard input.

*--slots*
	Gives each host once, with its slots. A mention without a count is one slot.

*--fold*
	Compresses the list, as n[1-4]. Nothing is sorted, so expanding it gives the
	same list again.

*--json*
	See *JSON*.

## doctor [OPTIONS]

Tries the daemons, MUNGE and the key file, each node of the job, and each
launcher in PATH, and says how to fix what fails. It also warns of variables
that differ between the nodes. See *CHECKS*.

*-H*, *--hosts* _HOSTS_, *--hostfile* _FILE_
	Tries these nodes in place of the job's.

*--start* _HOW_, *--ssh* _COMMAND_
	As for *up*.

*--no-launchers*
	Starts no ranks.

*--timeout* _TIME_
	How long one node or launcher may take; 30s by default.

*--json*
	See *JSON*.

# HOST LISTS

*-H*, *rankenv hosts* and the scope host= read the same expressions. Order and
repeats are kept.

```
n[1-3,7]         n1 n2 n3 n7
n[08-10]         n08 n09 n10, as wide as the first number
r[1-2]n[1-2]-ib  r1n1-ib r1n2-ib r2n1-ib r2n2-ib
n3,n1 n1         n3 n1 n1
n[1-2]:4         n1 n2, with four slots each
```

Unlike in "scontrol show hostnames", text may follow the last bracket, the
rightmost bracket always varies fastest, and a malformed list is refused. A name
has up to 255 letters, digits and "-.\_", and doesn't start with "-". An IPv6
address needs a name. A list has at most 1,048,576 hosts.

A host file can mix the following lines. A host that repeats gets the sum of its
slots. Comments are written with #, // or /\* \*/, and line ends and encodings
are those of map files.

```
c1 slots=4               Open MPI, Horovod; slots=0 gives no host
c1 slots=1 max_slots=4   up to 4 ranks without --oversubscribe
c1 max_slots=4           4 slots
c1 port=2222             the port for ssh
alice@c1, c1 user=alice  your own account
c1:4, c1:4:eth0          Hydra
c1                       PBS, LSF: once for each slot
c1 4 all.q@c1 UNDEFINED  Grid Engine
c[1-8] slots=4           an expression
```

The interface and the settings binding and ifhn are ignored. *--via* openmpi,
hydra and jsrun refuse a port. *launch*, *up* and *doctor* refuse another user's
account, because a map serves only its owner.

The allocation is the first of these that is set. Those of PBS, LSF and Cobalt
have not been tested in real jobs.

Slurm
	SLURM_JOB_NODELIST, with all components of a heterogeneous job, even inside
	a step. The slots are SLURM_TASKS_PER_NODE if that covers those hosts, or
	else SLURM_JOB_CPUS_PER_NODE.

Flux
	The job in FLUX_JOB_ID, or else the instance in FLUX_URI if it is your own.
	The flux command must be in PATH. Each core is a slot.

PBS
	PBS_NODEFILE.

LSF
	LSB_MCPU_HOSTS or LSB_DJOB_HOSTFILE. Where CSM_ALLOCATION_ID is set, a first
	host with one slot is the launch node and is left out.

Grid Engine
	PE_HOSTFILE, with slots summed over queues.

Cobalt
	COBALT_NODEFILE.

# NATIVE LAUNCH

## Other launchers' flags

*launch* takes the flags on the left, and refuses others. *-f* reads a map, not
hosts as under Hydra.

```
-np, --ntasks                       -n
--host, -hosts, --nodelist          -H
-hostfile, -machinefile             --hostfile
-ppn, -npernode, --ntasks-per-node  --ranks-per-host
--map-by ppr:N:node                 --ranks-per-host
--map-by node                       --placement cyclic
--map-by socket, --map-by numa      --spread
:PE=N, :OVERSUBSCRIBE               --bind core:N, --oversubscribe
--bind-to, --cpus-per-task          --bind, -c
-gwdir, -wdir                       --chdir, for all programs or one
--tag-output                        --label
-genv NAME VALUE                    NAME=VALUE for all programs
-env NAME VALUE                     NAME=VALUE for one program
--mca NAME VALUE                    OMPI_MCA_NAME=VALUE
```

## A rank's environment

It starts as the environment of *rankenv launch*, without rankenv's hooks and
ticket, and without what another launcher left there (PMIX_MCA\_\* stays):

```
PMI_* PMIX_* HYDI_* I_MPI_PMI I_MPI_PMI_LIBRARY MPI_LOCAL*
OMPI_COMM_WORLD_* OMPI_UNIVERSE_SIZE OMPI_APP_CTX_* OMPI_NUM_APP_CTX
OMPI_PARENT_PORT
OMPI_FIRST_RANKS OMPI_MCA_ess* OMPI_MCA_orte_* OMPI_MCA_pmix
SLURM_PROCID SLURM_LOCALID SLURM_GTIDS SLURM_TASK_PID SLURM_CPU_BIND*
```

These have each node's own value, or none. On the node where the launch runs,
a login's variables count as that node's. A HOSTNAME that would be dropped is set
to the node's name.

```
HOSTNAME HOST SLURMD_* SLURM_NODEID SLURM_STEP* SLURM_TOPOLOGY_*
SLURM_*_ON_NODE SSH_* DISPLAY XDG_RUNTIME_DIR XDG_SESSION_*
DBUS_SESSION_BUS_ADDRESS KRB5CCNAME
```

So do \*\_VISIBLE_DEVICES, GPU_DEVICE_ORDINAL and ZE_AFFINITY_MASK in an
allocation, unless it is a Slurm job with no GPUs. Under srun, KRB5CCNAME keeps
the head's value unless a plugin sets it, since Slurm's plugins may need it.

In a Slurm job, the variables that srun would set come next. Then come PWD and
what MPI needs:

```
PMIX_* PMI_FD PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS
MPIR_CVAR_PMI_VERSION=1 OMPI_MCA_schizo=ompi OMPI_COMM_WORLD_RANK
OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK
OMPI_COMM_WORLD_LOCAL_SIZE OMPI_COMM_WORLD_NODE_RANK
OMPI_UNIVERSE_SIZE
PMI_SPAWNED=1, in a spawned rank
OMPI_MCA_mpi_oversubscribe=1, with more ranks than CPUs
```

A spawn's changes to variables come next. The maps in force then apply,
outermost first, and last the launch's own rules.
Those rules are published while it runs, and ranks get RANKENV_TICKET, so a
launcher that a rank starts carries them too.

Ranks also get the caller's umask and its soft limits on stack, core files, open
files, address space, data, file size and CPU time, as far as their node's hard
limits allow.

## Keys for PMIx_Get

Of the job
	PMIX_JOBID, PMIX_JOB_SIZE, PMIX_UNIV_SIZE, PMIX_MAX_PROCS,
	PMIX_JOB_NUM_APPS, PMIX_NUM_NODES, PMIX_NODE_LIST, PMIX_LOCAL_SIZE,
	PMIX_LOCAL_PEERS, PMIX_LOCALLDR, PMIX_TMPDIR and PMIX_NSDIR. Of a spawned
	job, also PMIX_SPAWNED and PMIX_PARENT_ID.

Of the job's map, with PMIX_RANK_WILDCARD
	rankenv.map.id (a string) and rankenv.map.version (uint32_t). They describe
	the launch's own rules, at version 1, or else the innermost map in force.

Of an app
	PMIX_APP_SIZE, PMIX_APPLDR, PMIX_APP_ARGV and PMIX_WDIR.

Of any rank
	PMIX_HOSTNAME. Also PMIX_APPNUM, PMIX_LOCAL_RANK and PMIX_NODE_RANK, but
	above 512 ranks only for those on the same node.

Of a rank on the same node
	PMIX_NODEID, PMIX_GLOBAL_RANK and PMIX_APP_RANK. If it is bound, also
	PMIX_CPUSET and PMIX_LOCALITY_STRING.

Another job's ranks all count as being on other nodes. Those that are on this
one have its name with "-again" as their PMIX_HOSTNAME.

## Keys for PMIx_Query_info

PMIX_QUERY_NAMESPACES, PMIX_QUERY_NAMESPACE_INFO, PMIX_QUERY_PROC_TABLE,
PMIX_QUERY_LOCAL_PROC_TABLE, PMIX_JOB_SIZE, PMIX_QUERY_NUM_PSETS,
PMIX_QUERY_PSET_NAMES, PMIX_QUERY_PSET_MEMBERSHIP and PMIX_QUERY_SPAWN_SUPPORT.
They are about the asker's job, or the one that PMIX_NSPACE names among those of
its launch.

# CHECKS

A check of *doctor* passes under these conditions.

*settings*
	RANKENV_DAEMON, RANKENV_AUTH and RANKENV_PORTS are valid. It is shown only
	if it fails.

*install*
	The node has every program and helper, at the head's path and version.

*daemon*
	Your private daemon starts and answers.

*site*
	The site daemon is healthy, and other nodes get a map from it. It is tried
	where _/run/rankenv_ exists.

*munge*, *key*
	Other nodes get a map with MUNGE, or with _~/.rankenv.key_. Each is skipped
	if RANKENV_AUTH names the other, and *munge* where MUNGE isn't installed. A
	missing key is only a warning if MUNGE works.

*transport*
	Always passes, and says how maps travel. It comes last, and says pmix only if
	a launcher's trial map has reached a node that way.

*shell*
	The map in $RANKENV_TICKET, if any, still exists.

*node*
	srun or ssh starts a shell on the node in time. It is shown only if it
	fails. Nodes are tried 64 at a time, and after 64 have hung the rest are
	given up.

*network*
	The node can connect to one of the head's addresses.

*variables*
	The nodes agree on the variables that matter to parallel jobs, such as
	NCCL\_\*, UCX\_\*, OMP\_\*, PATH, loaded modules and proxies. A difference is
	a warning, which names the odd nodes and, where it is known, the startup
	file and line. To learn that, *doctor* runs bash's startup and login files
	on each node, for at most a quarter of *--timeout*. A value that looks like
	a secret stays on its node, and is compared only as set or unset.

*launcher*
	Ranks on up to two nodes print a value from a map, and their receipts
	arrive. It is only a warning if the launcher also fails without rankenv, or
	works only with *rankenv exec*.

The launchers are srun, mpirun, mpiexec, mpirun.openmpi, mpiexec.hydra, prterun,
jsrun, aprun and torchrun; prun if a DVM runs; flux inside a Flux job; and ssh,
pdsh and clush if the nodes were reached by ssh. Outside a job, srun has five
seconds to get a job of one task. If *doctor* has to make a key file, it removes
it again.

# JSON

Times are seconds since the epoch. Lists of ranks are folded, as "0-3,8". What
doesn't apply is null.

*list*
	An array of maps. Each has *id*, *name*, *ticket*, *version*, *owner* (a
	uid), *host*, *daemon* (site or private), *bytes*, *launch_count*,
	*published_at*, *ends* (run, ttl, job or unused), *expires_at*, and *outer*
	(the ticket of the map that applies before it).

*status*
	One such map, with its latest *launches*. Each has *id*, *launcher*,
	*version*, *started_at*, *size*, the counts *took* and *failed*, *complete*,
	the ranks that are *missing*, and *receipts*. A receipt has *host*, *ranks*,
	*outcome* (took or failed), *reason*, and *transport* (local, tcp or pmix).
	A native launch that runs from this node also has *processes*, each with
	*rank*, *host*, *pid*, *program*, *state* (starting, held, running or ended)
	and *status*. With no map at all, the object has only *launches*, and each
	of those only *id* and *processes*.

*status --daemon*
	*version*, *host*, *mode* (private or site), *pid*, *healthy*, an array of
	*problems*, and an object of *metrics*.

*explain*
	*rank*, *variables*, *other_scopes* (those that don't hold for this rank),
	and *cleaned* (how many variables *--clean* removes). A variable has *name*,
	*value*, *secret*, *rule*, *scope*, *map*, *file*, *line* and *assumes*
	(the variable of this shell on which it depends). Its *value* is null if it
	is removed, or masked as a *secret*. Text that is not UTF-8 is null too, and
	stands in *name_hex* or *value_hex*.

*explain --from*
	*rank*, *host*, *launch*, *launcher*, *variables* as above, an object of
	*limits*, and where they are known *folder*, *program* and *cpus*.

*diff*
	*differences*, *missing* (each with a *launch* and its *ranks*), and
	*cut_off*. A difference has *name*, *variable* (false for a folder, program
	or limit), *launches* and *values*. Each of those has *value*, *secret*,
	*digest*, *rule*, *scope*, *file*, *line*, *hosts*, *ranks*, their *count*,
	and between two runs *record* (old or new). *template* is true if the value
	is a per-rank rule's text, and *and_others* if it stands for all values past
	the first 4,096.

*hosts*
	*folded*, and *hosts*, each with *name* and *slots*.

*doctor*
	*healthy*, and *checks*, each with *check*, *status* (ok, skipped, warning
	or failed), *hosts*, *detail* and *remedy*.

# ENVIRONMENT

*RANKENV_TICKET*
	The map in force. *run* and *publish* set it.

*RANKENV_DAEMON*=auto|private|site
	Where maps are published. auto takes the site daemon if one answers.

*RANKENV_AUTH*=auto|munge|key
	How private daemons prove themselves to each other. auto takes MUNGE where
	it works, and otherwise the key file.

*RANKENV_PORTS*=_FIRST_[-_LAST_]
	The TCP ports that a private daemon may listen on; by default any.

*RANKENV_LINGER*=_SECONDS_
	How long the daemons that *launch* starts in a Slurm job stay for the next
	launch; by default 20. With 0, each launch is a job step of its own.

*RANKENV_LOG*=_FILE_
	Private daemons that start afterwards log there. Give an absolute path.

*RANKENV_NESTED*=0
	Keeps rankenv's library out of the ranks. Workers and launchers that they
	start then inherit the rank's values, except for srun and Open MPI under a
	hook.

*RANKENV_TOPOLOGY*=_FILE_
	An hwloc XML file of up to 16 MiB, which every node reads in place of its own
	hardware.

*RANKENV_SRUN_HOOK*=auto|prolog
	With prolog, srun's tasks always take the map in a task prolog.

*RANKENV_VIA*, *RANKENV_START*, *RANKENV_SSH*, *RANKENV_FANOUT*, *RANKENV_NODE_TIMEOUT*
	Defaults for *--via*, *--start*, *--ssh*, *--fanout* and *--node-timeout*.
	RANKENV_FANOUT also shapes the tree by which a map reaches srun's nodes.

*NO_COLOR*
	No colour, even on a terminal.

Ranks get the facts of *rankenv-map*(5), such as RANKENV_RANK. All other
variables with RANKENV in their names are the hooks' own: leave them as they
are.

# EXIT STATUS

*run*, *exec* and *launch* exit with the command's own status, or with 128 plus
the signal that ended it. For *launch* the first rank that fails decides, and
MPI_Abort or PMIx_Abort gives its code.
Otherwise:

*0*
	Success.

*1*
	*doctor* or *status --daemon* found a problem; a warning is none. *diff*
	found a difference. For *launch*, a rank left without MPI_Finalize, or without the MPI_Init that
	others wait for.

*2*
	*diff* had trouble.

*124*
	*launch --time* ran out.

*125*
	rankenv failed: also where a rank couldn't take the map, or went without it,
	where ranks differ against *--same*, and where *launch* lost a node.

*126*
	The command can't be executed.

*127*
	The command wasn't found.

*141*
	The reader of the output of *launch* has gone.

# FILES

_~/.rankenv.key_
	The key of your private daemons where there is no MUNGE. It is made when it
	is first needed, and every node must see the same one.

_~/.local/state/rankenv/queued/_
	The maps of jobs that sbatch has queued; under $XDG_STATE_HOME if that is
	set. The jobs' nodes must see it.

_~/.local/state/rankenv/record.key_
	The key of the digests that stand for secrets in your records.

_~/.config/rankenv/presets/_
	Your own presets.

_share/doc/rankenv/docs/_
	The manual, in the installation.

# SEE ALSO

*rankenv-map*(5), *rankenvd*(8), *env*(1), *srun*(1), *mpirun*(1)

"""Spawns, sessions, connections, events, failures and PMI-2 under a native launch."""

import json
import signal

import pytest

from support.launch import LAUNCH, await_sleepers, lines, sleepers
from support.process import wait_for

# These builds of MPICH can spawn and connect only over libfabric. Open MPI 5 sleeps for a second
# if it tries libfabric.
SPAWNING = {"openmpi4": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"},
            "openmpi5": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"},
            "hydra5": {"MPIR_CVAR_CH4_NETMOD": "ofi"},
            "intel": {"I_MPI_SPAWN": "on"}}
FACTS = ("--template", "A=$RANKENV_RANK/$RANKENV_SIZE")


@pytest.fixture
def mpi(get_launcher):
    """Gives the test program for an MPI, and the environment that it needs."""
    def get(name):
        library = get_launcher(name)
        return f"dynamic-{library.mpi}", {**library.env, **SPAWNING[name]}
    return get


@pytest.fixture(params=["system", "openmpi5", "pmix6"])
def libpmix(request, lab):
    """The environment in which a plain client loads one version of the library."""
    if request.param == "system":
        return {}
    folder = lab.build.mpi_root / request.param / "lib"
    if not (folder / "libpmix.so.2").exists():
        pytest.skip(f"{folder} has no libpmix; run scripts/install-deps test")
    return {"LD_LIBRARY_PATH": str(folder)}


def client(libpmix, *args):
    return ("env", *(f"{name}={value}" for name, value in libpmix.items()), "pmix_dynamic", *args)


def spawn(*args):
    return ("pmix_dynamic", "spawn", *args)


@pytest.mark.parametrize("name", SPAWNING)
@pytest.mark.every_case_sanitized
def test_children_take_the_free_slots_and_get_the_map_with_their_own_facts(lab, mpi, name):
    program, env = mpi(name)
    result = lab.run(*LAUNCH, "-H", "n1:3,n2:1,n3:4", "-n", 2, *FACTS, program, "spawn", 2,
                     "wdir=/tmp", env=env)
    assert lines(result) == [
        *(f"child {rank} of 4 app {rank // 2} on {host} in /tmp, two words, all 6 A={rank}/4"
          for rank, host in enumerate(["n1", "n2", "n3", "n3"])),
        *(f"parent {rank} of 2 in 8, all 6 A={rank}/2" for rank in range(2))]
    assert result.messages() == []
    lab.assert_nothing_left()


@pytest.mark.parametrize("name", ["openmpi4", "hydra5"])
def test_the_info_keys_choose_the_host_and_set_variables(lab, mpi, name):
    program, env = mpi(name)
    result = lab.run(*LAUNCH, "-H", "n1:3,n2:2,n3:2", "-n", 1, "--template", "A=${A:-none}+map",
                     program, "spawn", 1, "host=n3", "env=A=info", env=env)
    assert [line.split(" on ")[1] for line in lines(result)[:2]] == \
        [f"n3 in {lab.run('pwd').stdout.strip()}, two words, all 3 A=info+map"] * 2


@pytest.mark.parametrize("name", ["openmpi5", "intel"])
def test_children_spawn_in_their_turn_inside_slurm(lab, mpi, name):
    program, env = mpi(name)
    result = lab.run("salloc", "-Q", "-N3", *LAUNCH, "-n", 1, "--clean", "--keep", "*MPI*",
                     "--keep", "FI_*", "--template", "A=$RANKENV_HOST", program, "nest", 2, env=env)
    assert lines(result) == ["depth 0 all 2 A=n3", "depth 1 all 2 A=n2", "depth 2 all 0 A=n1"]


def test_a_pool_of_mpi4py_fills_the_universe(lab):
    lab.write("pool.py", """
import os
from mpi4py.futures import MPIPoolExecutor
def look(number):
    return os.environ["A"].split("/")[1], number * number
if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        print(list(pool.map(look, range(3))))
""")
    result = lab.run(*LAUNCH, "-H", "n1:2,n2:2", "-n", 1, *FACTS, "/usr/bin/python3", "pool.py",
                     env=SPAWNING["openmpi4"])
    assert lines(result) == ["[('3', 0), ('3', 1), ('3', 4)]"]


def test_a_childs_failure_ends_the_launch_with_its_status(lab, mpi):
    program, env = mpi("openmpi4")
    result = lab.run(*LAUNCH, "-H", "n1,n2", "-n", 1, program, "fail", env=env)
    assert result.status == 9, result
    assert result.messages() == [f"rankenv: spawn 1, {program}: rank 0 on n2 exited with status 9"]
    lab.assert_nothing_left()


def test_directives_apply_before_the_map(lab, libpmix):
    directives = ("set=S=new", "add=KEPT=no", "add=ADDED=yes", "unset=GONE", "prepend=P=first",
                  "append=Q=last", "append=EMPTY=only", "set=PMIX_RANK=7")
    show = "echo $S $KEPT $ADDED ${GONE-unset} $P $Q $EMPTY $PMIX_RANK"
    result = lab.run(*LAUNCH, "-H", "n1,n2", "-n", 1, "--template", "P=map:$P",
                     *client(libpmix, "spawn", 1, *directives, "--", "sh", "-c", show),
                     env=dict.fromkeys(["S", "KEPT", "GONE", "P", "Q"], "old"))
    assert lines(result) == ["new old yes unset map:first:old old:last only 0", "spawned"]


def test_a_copy_of_the_parents_environment_brings_none_of_its_facts(lab):
    result = lab.run(*LAUNCH, "-H", "n1,n2:2", "-n", 1, "--template", "P=map:$P", "--on",
                     "host=n1", "ONLY=n1", "env", "OWN=yes", *spawn(2, "copy", "--"), "sh", "-c",
                     "echo $RANKENV_RANK $P ${ONLY-unset} $OWN", env={"P": "old"})
    assert lines(result) == ["0 map:old unset yes", "1 map:old unset yes", "spawned"]


@pytest.mark.parametrize("args, said", [
    ((3, "--", "true"), "can't spawn true: it needs 3 slots, and has 2 free"),
    ((1, "--", "./missing"), "can't spawn missing: rank 0 on n2: can't run ./missing"),
    ((1, "wdir=/missing", "--", "true"), "can't enter /missing"),
    ((1, "host=n2;id", "--", "true"), "can't spawn true: "),
    ((1, "required=pmix.odd", "--", "true"), "a spawn with pmix.odd, which rankenv doesn't serve")])
def test_a_spawn_that_cant_start_is_an_error_to_its_rank_and_one_line(lab, args, said):
    result = lab.run(*LAUNCH, "-H", "n1:1,n2:2", "-n", 1, "A=1", *spawn(*args))
    assert lines(result) == ["not spawned"]
    assert len(result.messages()) == 1 and said in result.messages()[0]
    lab.assert_nothing_left()


def test_childrens_output_has_labels_and_files_of_its_own(lab):
    launch = (*LAUNCH, "-H", "n1,n2:2", "-n", 1)
    result = lab.run(*launch, "--label", *spawn(2, "--", "seq", 300000))
    found = result.ok().stdout.splitlines()
    for label in ("1.0: ", "1.1: "):
        assert [line for line in found if line.startswith(label)] == \
            [f"{label}{number}" for number in range(1, 300001)]
    lab.run(*launch, "-o", "out.%r", *spawn(1, "--", "echo", "child")).ok()
    assert lab.sh("cat out.0 out.1.0").ok().stdout == "spawned\nchild\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_children_outlive_their_parent_but_not_the_launch(lab, number):
    launch = lab.start(*LAUNCH, "-H", "n1,n2:2", "-n", 1, "A=1", *spawn(2, "--", "sleep", 1000))
    await_sleepers(lab, 2)

    def jobs():
        return json.loads(lab.run("rankenv", "status", "--json").ok().stdout)["launches"]
    wait_for(lambda: jobs()[0]["processes"][0]["state"] == "ended", "the parent's end")
    first, spawned = jobs()
    assert spawned["id"] == first["id"] + "@1"
    assert {rank["pid"] for rank in spawned["processes"]} == {p.pid for p in sleepers(lab)}
    launch.signal(number)
    assert launch.wait().status in (128 + number, -number)
    await_sleepers(lab, 0)
    lab.assert_nothing_left()


def test_children_are_a_launch_with_receipts_of_their_own(lab):
    result = lab.sh('eval "$(rankenv publish A=1)"; rankenv launch -H n1,n2:2 -n 1 pmix_dynamic '
                    "spawn 2 -- true >/dev/null; rankenv status --json")
    launches = json.loads(result.ok().stdout)["launches"]
    assert sorted((launch["took"], launch["complete"], launch["receipts"][0]["host"])
                  for launch in launches) == [(1, True, "n1"), (2, True, "n2")]


@pytest.mark.parametrize("name", SPAWNING)
def test_two_launches_meet_by_a_published_name(lab, mpi, name):
    program, env = mpi(name)
    server = lab.start(*LAUNCH, "-H", "n1,n2", "A=s", program, "server", env=env)
    wait_for(lambda: "published" in server.stdout, "the name", 60)
    stranger = lab.run(*LAUNCH, "-n", 1, program, "client", env=env, user="bob")
    assert lines(stranger) == ["client 0 finds no server A="]
    result = lab.run(*LAUNCH, "-H", "n2,n3", "A=c", program, "client", env=env)
    assert lines(result) == ["client 0 all 4 A=c", "client 1 all 4 A=c"]
    assert lines(server.wait()) == ["published A=s", "server 0 all 4 A=s", "server 1 all 4 A=s"]


def test_launches_from_two_nodes_meet_on_the_daemons_that_are_up(lab, mpi):
    program, env = mpi("openmpi4")
    lab.run("rankenv", "up", "-H", "n1,n2,n3").ok()
    server = lab.start(*LAUNCH, "-H", "n3", program, "server", env=env, node="n2")
    wait_for(lambda: "published" in server.stdout, "the name", 60)
    assert lines(lab.run(*LAUNCH, "-H", "n1", program, "client", env=env)) == ["client 0 all 2 A="]
    server.wait().ok()
    lab.run("rankenv", "down").ok()


@pytest.mark.parametrize("name", ["openmpi5", "hydra5"])
def test_some_ranks_make_a_communicator_in_a_session_without_the_rest(lab, mpi, name):
    program, env = mpi(name)
    result = lab.run(*LAUNCH, "-H", "n1:2,n2:2,n3:1", "--role", "io=0", program, "session", env=env)
    assert lines(result) == sorted([*(f"even {rank} sum 6 A=" for rank in range(3)),
                                    *(f"world {rank} sum 15 A=" for rank in range(5))])
    assert result.messages() == []


def test_groups_and_sets_under_each_version_of_the_library(lab, libpmix):
    launch = (*LAUNCH, "-H", "n1:1,n2:3,n3:1")
    groups = lines(lab.run(*launch, *client(libpmix, "group")))
    assert groups == [groups[0]] * 3 + [groups[3]] * 2
    assert groups[0].split()[1] != groups[3].split()[1]
    roles = ("--role", "a=0-3", "--role", "b=1,3", "--role", "none=9")
    assert lines(lab.run(*launch, *roles, *client(libpmix, "sets"))) == ["a: 0 2", "b: 1 3"]


@pytest.mark.parametrize("reach, hearers", [("job", [1, 2, 3]), ("session", [1, 2, 3]),
                                            ("last", [3])])
def test_an_event_reaches_every_node_once(lab, libpmix, reach, hearers):
    result = lab.run(*LAUNCH, "-H", "n2:2,n1:1,n3:1", *client(libpmix, "event", reach))
    assert lines(result) == [f"{rank} heard hello from 0" for rank in hearers]


def test_what_isnt_served_is_an_error_and_one_line_for_each_kind(lab, libpmix):
    result = lab.run(*LAUNCH, "-H", "n1:2,n2:2", *client(libpmix, "unserved"))
    assert lines(result) == ["allocate 0 query 0"] * 4
    assert sorted(result.messages()) == [
        f"rankenv: a rank asked PMIx for {what}, which rankenv doesn't serve; it got an error"
        for what in ("a change to its allocation", "the query pmix.qry.qlst")]


@pytest.mark.parametrize("hosts, how", [("n1:1,n2:2,n3:1", []), ("n1:2,n2:2", []),
                                        ("n1:2,n2:2", ["fork"])])
def test_survivors_hear_of_a_death_and_fence_without_it(lab, libpmix, hosts, how):
    result = lab.run(*LAUNCH, "--keep-going", "-H", hosts, *client(libpmix, "death", *how))
    assert result.status == 5, result
    assert sorted(result.stdout.splitlines()) == [f"{rank} heard of 3 with 5" for rank in range(3)]
    assert len(result.messages()) == 1 and "rank 3 on n" in result.messages()[0]


@pytest.mark.parametrize("victim", [0, 3])
def test_a_ulfm_program_shrinks_and_finishes(lab, mpi, victim):
    program, env = mpi("openmpi5")
    result = lab.run(*LAUNCH, "--keep-going", "-H", "n1:2,n2:1,n3:1", program, "shrink", victim,
                     env=env)
    assert result.status == 128 + signal.SIGKILL, result
    assert sorted(result.stdout.splitlines()) == \
        [f"survivor {rank} sum {6 - victim} A=" for rank in range(4) if rank != victim]
    assert len(result.messages()) == 1


def test_a_program_of_slurms_pmi2_library(lab):
    result = lab.run(*LAUNCH, "-H", "n1:2,n2:1", "-n", 1, "pmi2_client", ":", "-n", 2,
                     "pmi2_client")
    assert lines(result) == [
        f"{rank}/3 app {min(rank, 1)} next a;b={(rank + 1) % 3} port (vector,(0,1,2),(1,1,1)) "
        f"first {rank // 2 * 2} ring {(rank + 2) % 3} {(rank + 1) % 3}" for rank in range(3)]
    aborted = lab.run(*LAUNCH, "-H", "n1,n2", "pmi2_client", "abort")
    assert aborted.status == 1
    assert aborted.messages() == ["rankenv: rank 1 on n2 aborted the job with code 1: on purpose"]


def test_a_spawn_over_pmi2(lab):
    result = lab.run(*LAUNCH, "-H", "n1:1,n2:2", "-n", 1, *FACTS, "pmi2_client", "spawn")
    assert lines(result) == ["spawned 0/2 with a;b", "spawned 1/2 with a;b"]


def test_rules_for_one_program_cover_what_it_spawns_and_no_more(lab, mpi):
    program, env = mpi("hydra5")
    result = lab.run(*LAUNCH, "-H", "n1:2,n2:4", "--template", "A=app$RANKENV_APP",
                     "-n", 1, program, "spawn", 2, ":", "-n", 1, "A=own", program, "spawn", 2,
                     env=env)
    assert [line.split()[-1] for line in lines(result)] == ["A=app0"] * 5 + ["A=own"]


@pytest.mark.parametrize("name", ["openmpi4", "openmpi5"])
def test_a_variable_that_is_asked_for_arrives_though_open_mpi_copies_it_too(lab, mpi, name):
    program, env = mpi(name)
    result = lab.run(*LAUNCH, "-H", "n1,n2:2", "-n", 1, "--on", "host=n1", "OMPI_MCA_a=1",
                     "--on", "all", "--template", "A=${OMPI_MCA_a:-unset}",
                     program, "spawn", 1, "env=OMPI_MCA_a=1", env=env)
    assert [line.split()[-1] for line in lines(result)] == ["A=1"] * 3


def test_a_copied_environment_has_the_parents_edits_and_the_map_only_once(lab):
    result = lab.run(*LAUNCH, "-H", "n1,n2", "-n", 1, "--prepend", "P=/all", "--on", "host=n1",
                     "--prepend", "Q=/n1", "sh", "-c", 'P=$P:/p Q=$Q:/q; unset R; exec "$@"', "-",
                     *spawn(1, "copy", "--", "sh", "-c", 'echo "got $P $Q ${R-unset}"'),
                     env={"P": "old", "Q": "old", "R": "r"})
    assert "got /all:old:/p old:/q unset" in lines(result)


def test_the_maps_default_comes_before_that_of_keep_going(lab):
    result = lab.run(*LAUNCH, "--keep-going", "-H", "n1,n2", "--label", "--on", "rank=0",
                     "--default", "OMPI_MCA_pml=ucx", "printenv", "OMPI_MCA_pml")
    assert lines(result) == ["0: ucx", "1: ob1"]


def test_keep_going_lets_plain_ranks_finish_and_gives_the_first_failures_status(lab):
    result = lab.run(*LAUNCH, "--keep-going", "-H", "n1,n2", "sh", "-c",
                     '[ $PMI_RANK = 0 ] && exit 7; sleep 0.5; echo done')
    assert (result.status, result.stdout) == (7, "done\n")


@pytest.mark.parametrize("change", ["update", "withdraw"])
def test_children_get_the_version_that_their_launch_began_with(lab, change):
    rank = f'rankenv {change} "$0" {"V=2" * (change == "update")} >&2 && exec "$@"'
    result = lab.run("sh", "-c", 'eval "$(rankenv publish V=1)"; rank=$1; shift; '
                     'rankenv launch -H n1,n2 -n 1 sh -c "$rank" "$RANKENV_TICKET" "$@"',
                     "-", rank, *spawn(1, "--", "sh", "-c", "echo got $V"))
    assert "got 1" in lines(result)


@pytest.mark.parametrize("name", ["openmpi4", "hydra5"])
@pytest.mark.parametrize("child", ["true", "false"])
def test_children_that_never_call_mpi_init_end_the_job(lab, mpi, name, child):
    program, env = mpi(name)
    result = lab.run(*LAUNCH, "--keep-going", "-H", "n1,n2:2", "-n", 1,
                     program, "other", child, env=env)
    assert result.status == 1
    assert result.messages()[-1].startswith(f"rankenv: spawn 1, {child}: rank 0 on n2 ")


def test_a_scope_that_only_children_are_in_gets_no_warning(lab):
    result = lab.run(*LAUNCH, "-H", "n1,n2", "-n", 1, "--on", "host=n2", "W=1", "--on", "host=n3",
                     "X=1", *spawn(1, "--", "printenv", "W"))
    assert "1" in lines(result)
    assert result.messages() == \
        ["rankenv: warning: --on host=n3 matched no rank, so its rules did nothing"]


def test_a_relative_folder_starts_from_where_the_parent_is_now(lab):
    result = lab.run(*LAUNCH, "-H", "n1,n2", "-n", 1, "sh", "-c", 'cd /usr; exec "$@"', "-",
                     *spawn(1, "wdir=share", "--", "pwd"))
    assert "/usr/share" in lines(result)


def test_a_spawns_own_counts_hold_where_the_launch_gave_none(lab):
    child = ("sh", "-c", "echo at $PMI_RANK $(hostname)")
    result = lab.run(*LAUNCH, "-H", "n2", "-n", 1, *spawn(4, "host=n1,n2:2,n3", "--", *child))
    assert [line for line in lines(result) if line.startswith("at ")] == \
        ["at 0 n1", "at 1 n2", "at 2 n2", "at 3 n3"]

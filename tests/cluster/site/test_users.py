"""The site service keeps its users apart: their maps, their names and their share of it."""

import json
import random
import socket

from support.process import wait_for
from support.site import CONFIG, STATE


def test_a_map_goes_only_to_its_owner(site):
    lab = site.lab
    site.start(["n1", "n2"])
    ticket = site.publish("--name", "hers", "A=hush")
    for node in lab.nodes:
        assert site.value_of(ticket, node=node).ok().stdout == "hush\n"
        for verb in (["exec", "--ticket", ticket, "printenv", "A"], ["explain", ticket],
                     ["update", ticket, "A=2"], ["status", ticket], ["withdraw", ticket]):
            result = lab.run("rankenv", *verb, node=node, user="bob")
            assert result.status == 125 and "no map" in result.stderr, result
            assert "hush" not in result.stdout + result.stderr
    assert lab.run("rankenv", "list", user="bob").ok().stdout == ""
    assert lab.run("rankenv", "status", "hers", user="bob").status == 125
    assert lab.run("ls", STATE, user="bob").status != 0
    status = json.loads(lab.run("rankenv", "status", "--json", "hers").ok().stdout)
    assert (status["version"], status["launch_count"]) == (1, 3)


def test_no_user_can_speak_for_another_or_start_a_process(site):
    site.start(["n1", "n2"])
    ticket = site.publish("A=hush")
    code = """
ticket, alice = sys.argv[1], int(sys.argv[2])
launch = {1: "forged", 2: "srun", 3: 1}
for request in ({REPORT: {1: ticket, 2: launch, 4: {2: "n9", 3: 0}}},
                {VOUCH: {1: alice}, PULL: {1: ticket, 2: launch}}, {LAUNCH: {}}):
    print(refusal(ask(connect(), request)))
"""
    for node in ("n1", "n2"):
        job = site.python(code, ticket, str(site.lab.uids["alice"]), node=node, user="bob")
        receipt, vouch, launch = job.wait().ok().stdout.splitlines()
        assert "no map" in receipt
        assert vouch == "only a site daemon may speak for a user"
        assert launch == "a site daemon starts no processes"
    assert "no launch" in site.lab.run("rankenv", "status", ticket).ok().stdout


def test_a_private_daemon_cannot_pass_for_the_site_daemon(site):
    site.start(["n2"])
    private = site.publish("A=forged", user="bob", env={"RANKENV_PORTS": "7417"})
    forged = private.replace("+pt+", "+st+")
    assert forged != private
    for node in ("n2", "n3"):
        result = site.value_of(forged, node=node)
        assert result.status == 125 and "another user" in result.stderr, result


def test_only_the_configured_peers_are_dialled(site):
    site.start(["n1"])
    site.lab.write(CONFIG, f"peers = n[2-3]\nstate_dir = {STATE}\n")
    site.start(["n2"])
    result = site.value_of(site.publish("A=1"), node="n2")
    assert result.status == 125 and "n1 is not among the peers" in result.stderr
    assert site.metric("links_accepted") == 0


def test_root_lists_and_withdraws_any_map_but_reads_none(site):
    site.start(["n1"])
    ticket = site.publish("A=hush")
    site.publish("A=2", user="bob")
    listing = site.lab.run("rankenv", "list", user="root").ok().stdout
    assert "alice" in listing and "bob" in listing
    assert site.value_of(ticket, user="root").status == 125
    site.lab.run("rankenv", "withdraw", ticket.split("+")[1], user="root").ok()
    assert site.value_of(ticket).status == 125
    assert site.metric("maps") == 1


def test_quotas_hold_one_user_and_spare_the_others(site):
    lab = site.lab
    site.configure("max_maps_per_user = 2\nmax_bytes_per_user = 150K\n"
                   "max_connections_per_user = 4\n")
    site.start(["n1"])
    big = "A=" + "x" * 100_000
    site.publish(big)
    assert "max_bytes_per_user = 153600" in lab.run("rankenv", "publish", big).stderr
    site.publish("A=1")
    assert "max_maps_per_user = 2" in lab.run("rankenv", "publish", "A=1").stderr

    hog = site.python("held = [connect() for _ in range(5)]\nprint(refusal(receive(held[4])))\n"
                      "print([each.recv(1) for each in held[:4]])")
    wait_for(lambda: "max_connections_per_user = 4" in hog.stdout, "the fifth to be refused")
    assert site.value_of(site.publish(big, user="bob"), user="bob").ok().stdout == big[2:] + "\n"
    assert hog.wait().ok().stdout.endswith("[b'', b'', b'', b'']\n"), "silent ones are dropped"
    assert len(json.loads(lab.run("rankenv", "list", "--json").ok().stdout)) == 2


def test_answers_that_nobody_reads_count_against_the_quota(site):
    site.configure("max_bytes_per_user = 4M\n")
    site.start(["n1", "n2"])
    site.lab.write("big.env", "".join(f"V{n}={'x' * 100_000}\n" for n in range(10)))
    ticket = site.publish("-f", "big.env")
    hog = site.python("""
import select
held = [connect() for _ in range(40)]
for each in held:
    each.sendall(frame({FETCH: {1: sys.argv[1]}}))
for each in held:
    select.select([each], [], [])
print(sum("max_bytes_per_user" in refusal(receive(each)) for each in held))
""", ticket, node="n2")
    assert 30 <= int(hog.wait().ok().stdout) < 40
    assert len(site.value_of(ticket, "V9", node="n2").ok().stdout) == 100_001


def test_garbage_costs_only_its_own_connection(site):
    site.start(["n1", "n2"])
    ticket = site.publish("A=1")
    chance = random.Random(1)
    for start in (b"", b"RK\0\1", b"RK\0\1\0\0\0\x20", b"RK\0\2"):
        for family, address in ((socket.AF_UNIX, str(site.lab.path("/run/rankenv/rankenvd.sock"))),
                                (socket.AF_INET, ("127.0.0.1", 7417))):
            with site.lab.socket(family) as connection:
                connection.connect(address)
                connection.sendall(start + b"\xff" + chance.randbytes(40))
                assert connection.recv(2) == b"RK"
    assert site.value_of(ticket, node="n2").ok().stdout == "1\n"

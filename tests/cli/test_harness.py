"""The `local` fixture keeps tests apart."""

import socket


def test_a_test_has_a_network_of_its_own(local):
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('\\0harness')"
    with local.socket() as listener, socket.socket(socket.AF_UNIX) as outside:
        listener.bind("\0harness")
        listener.listen()
        local.run("/usr/bin/python3", "-c", connect).ok()
        assert outside.connect_ex("\0harness") != 0


def test_what_a_test_leaves_running_is_ended(local):
    local.sh("setsid sleep 600 >/dev/null 2>&1 &").ok()
    assert len(local.processes()) > 1
    local.end_users_processes()
    assert [process.name for process in local.processes()] == ["cat"]


def test_the_key_file_is_the_tests_own(local):
    local.run("rankenv", "publish", "A=1", env={"RANKENV_AUTH": "key"}).ok()
    assert local.path("home/.rankenv.key").exists()

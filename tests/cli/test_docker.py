"""Docker and Podman are told the map's variables by name. No engine runs here, so a probe takes the
client's place."""

import pytest

RULES = ["A=secret", "--template", "OUT=out.$RANKENV_RANK", "--unset", "GONE", "--default", "D=1",
         "--on", "rank=1", "OTHER=1"]


def run_client(local, name, *words, rules=RULES):
    probe = local.probe()
    client = local.script(f"bin/{name}", f'exec {" ".join(probe.command)} "$@"')
    result = local.run("rankenv", *rules, "rankenv", "exec", client, *words,
                       env={"GONE": "host", "OTHER": "host"})
    return result, probe


@pytest.mark.parametrize("before, after", [
    ("run", "image"), ("run -it --rm -e A=flag -v /a:/b --gpus all", "image app -e X"),
    ("-H unix:///x container create -dp 80:80 --name=n", "-- image"), ("exec -u 0 -i", "box app")])
@pytest.mark.parametrize("name", ["docker", "podman"])
def test_names_go_after_the_users_options_and_values_stay_out_of_argv(local, name, before, after):
    result, probe = run_client(local, name, *before.split(), *after.split())
    result.ok()
    client, = probe.ranks(1)
    words = client.argv[2:]
    added = words[len(before.split()):-len(after.split())]
    assert [word for word in words if word not in added] == f"{before} {after}".split()
    unset = "--unsetenv" if name == "podman" and "exec" not in before else "--env"
    assert {word for word in added if "RANKENV_" not in word} == {
        "--env=A", "--env=OUT", "--env=D", f"{unset}=GONE"}
    assert "--env=RANKENV_RANK" in added and "--env=RANKENV_TICKET" not in added
    assert [client.env.get(each) for each in ("A", "OUT", "D", "GONE", "LD_AUDIT")] == [
        "secret", "out.0", "1", None, None]


def test_a_list_of_the_images_is_not_replaced_in_silence(local):
    result, probe = run_client(local, "docker", "run", "image", rules=["--prepend", "PATH=/x"])
    assert result.status == 125
    assert "can't build on the image's value of PATH" in result.messages()[0]
    probe.ranks(0)


def test_other_verbs_are_left_alone(local):
    result, probe = run_client(local, "docker", "pull", "run", rules=["--prepend", "PATH=/x"])
    result.ok()
    assert probe.ranks(1)[0].argv[2:] == ["pull", "run"]

"""What `allocator import` makes of files, seen through `--print`."""

from pathlib import Path

import pytest

from tests.cli.terminal import decoded, invoke

CLEAN = "name,host,cpu,memory,state\nweb,ash,0.5,64GB,off\n"
YAML = "instances:\n  - {name: web, host: ash, cpu: 0.5, memory: 64 GiB, state: off}\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *flags, name="f.csv"):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return invoke("import", "--print", name, *flags)

    return run


def test_an_instance_that_is_off_is_adopted_unpinned_and_kept_off(run):
    adopt, stop = decoded(run(CLEAN).stdout)
    assert adopt["instances"] == [{"id": "web", "resources": {"cpu": "0.5", "memory": str(64 * 2**30)}}]
    assert [adopt[name] for name in ("host", "state", "move", "migrate")] == ["ash", "stopped", "on_failure", "live"]
    assert (stop["instances"], stop["stay_stopped"]) == (["web"], True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.csv", "\ufeffSTATE;RAM;vCPUs;Host;VM\r\n\r\nPowered Off;64 GiB;0,5;ash;web\r\n;;;;\r\n"),
        ("f.csv", "sep=\t\nOur VMs\nName\tNode\tCores\tMemory (MB)\tStatus\n web \tash\t500m\t65536\tshutoff"),
        ("f.csv", "name,host,cpu,memory,state,Guest OS\nweb,ash,0.5,64g,off,Debian\n"),
        ("f.yaml", YAML),
        ("f.yml", "x: &x {cpu: 0.5, memory: 64Gi}\nvms:\n  web: {<<: *x, host: ash, state: off}\n"),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(name, text, run):
    assert run(text, name=name).stdout == run(CLEAN).stdout != ""


def test_a_column_can_be_given_a_meaning(run):
    assert run(CLEAN.replace("memory", "Speicher"), "--column", "Speicher=memory").stdout == run(CLEAN).stdout


@pytest.mark.parametrize("device", ["1", "1.0"])
def test_a_gpu_is_booked_on_the_device_that_is_named(device, run):
    (adopt,) = decoded(run(f"vm,host,gpu ids\nweb,ash,{device}\n").stdout)
    assert adopt["instances"][0]["gpus"] == [{"id": "1"}]


@pytest.mark.parametrize("column", ["owner", "service"])
@pytest.mark.parametrize("other", ["CAF\xc9 a", "cafe\u0301 a", "caf\xe9\xa0a"])
def test_names_that_only_look_alike_are_pointed_out_once(column, other, run):
    result = run(f"vm,host,{column}\na,ash,caf\xe9 a\nb,ash,caf\xe9 a\nc,ash,{other}\nd,ash,{other}\n")
    (warning,) = result.stderr.splitlines()
    assert result.exit_code == 0
    assert "row 4: " in warning
    assert "is not the same as 'caf\\xe9 a', at f.csv, row 2" in warning


def test_what_is_left_out_is_said(run):
    result = run("name,host,cpu,memory,Guest OS\nweb,ash,,1GB,Debian\n")
    assert result.exit_code == 0
    assert "row 1, column Guest OS: left out" in result.stderr
    assert "row 2, column cpu: it is empty" in result.stderr


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        (CLEAN + "db,ash,1,64,on\n", "row 3, column memory", "has no unit"),
        (CLEAN + 'db,ash,"1,024",1GB,on\n', "row 3, column cpu", "may be 1024"),
        (CLEAN + "db,ash,1,1GB,paused\n", "row 3, column state", "none of running, stopped"),
        (CLEAN + "db,,1,1GB,on\n", "row 3, column host", "has no host"),
        (CLEAN + "web,ash,1,1GB,on\n", "row 3, column name", "listed already, at f.csv, row 2"),
        (CLEAN + "d\x1b[0mb,ash,1,1GB,on\n", "row 3, column name", "control character"),
        ("name,host,owner\nweb,ash,acme\0\n", "row 2, column owner", "control character"),
        ("name,cpu,memory\nash,8,64GB\nExported on Monday\n", "row 3", "if it is a note"),
        (CLEAN + "db,ash,1,5,1GB,on\n", "row 3, column 6", "needs quotes"),
        (CLEAN + 'db,"ash,1,1GB,on\n', "row 3", "quote left open"),
        (CLEAN.replace("memory", "Memroy"), "row 1, column Memroy", "did you mean memory?"),
        (CLEAN.replace("memory", "Speicher"), "row 1, column Speicher", "--column"),
        (CLEAN.replace("state", "Power status"), "row 1, column Power status", "'Power status=state'"),
        ("name,host,gpus\nweb,ash,1\n", "row 2, column gpus", "a count or a device"),
        (CLEAN.replace("web", "wéb").encode("latin-1"), "line 2", "CSV UTF-8"),
    ],
)
def test_a_fault_is_named_by_row_and_column_and_nothing_is_sent(text, place, cause, run):
    result = run(text)
    ((fault,),) = [line["faults"] for line in decoded(result.stdout)]
    assert (result.exit_code, fault["place"]) == (2, f"f.csv, {place}")
    assert cause in fault["message"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (YAML.replace("64 GiB", "lots"), "line 2, memory: 'lots' is not a size"),
        ("hosts:\n\t- ash\n", "line 2, column 1: this is not YAML"),
        ("hosts: " + "[" * 500 + "]" * 500, "over the limit"),
        ("hosts: &a [*a]", "holds itself"),
        ("", "lists no host"),
    ],
)
def test_a_fault_in_yaml_is_named(text, cause, run):
    result = run(text, name="f.yaml")
    assert result.exit_code == 2
    assert cause in result.stderr


def test_the_examples_in_the_docs_are_granted(run):
    page = (Path(__file__).parents[2] / "docs/guides/importing.md").read_text(encoding="utf-8")
    blocks = {kind: [each.split("```")[0] for each in page.split(f"```{kind}\n")[1:]] for kind in ("csv", "yaml")}
    Path("vms.csv").write_text(blocks["csv"][1])
    for result in (run(blocks["csv"][0], "vms.csv"), run(blocks["yaml"][0], name="f.yaml")):
        Path("events").write_text(result.stdout)
        assert {reply["type"] for reply in decoded(invoke("run", "events").stdout)} == {"Applied", "Reserved"}

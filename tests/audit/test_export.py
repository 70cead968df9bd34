from tests.audit.journals import DAY, lines_of, refusal, report, screen
from tests.cli.terminal import invoke

LINES = lines_of([event | {"pool": pool} for event in DAY for pool in ("east", "west")])


def test_it_takes_one_pool_out_of_several_byte_for_byte(save, tmp_path):
    out = tmp_path / "west.jsonl"
    assert report("export", save(LINES), "--pool", "west", "--output", out) == {"output": str(out), "entries": 10}
    assert out.read_bytes().splitlines() == LINES[1::2]
    assert invoke("export", save(LINES)).stdout_bytes.splitlines() == LINES
    assert report("status", out)["pool"] == "west"


def test_a_copy_that_fails_leaves_the_old_one(save, tmp_path):
    damaged, out = save([*LINES[:9], b"{"]), save([b"old"])
    assert "line 10" in refusal("export", damaged, "--pool", "west", "--output", out)
    assert out.read_bytes() == b"old\n"
    assert sorted(tmp_path.iterdir()) == [damaged, out]


def test_it_will_not_write_over_its_source_or_into_nowhere(save, tmp_path):
    path = save(LINES)
    assert "the journal being read" in refusal("export", path, "--pool", "west", "--output", path)
    assert "the journal being read" in refusal("status", path, "--pool", "west", "--html", path)
    assert "there is no folder" in refusal("export", path, "--output", tmp_path / "absent" / "out")
    assert path.read_bytes().splitlines() == LINES


def test_a_terminal_gets_a_list(save):
    listed = screen("export", save(LINES), "--pool", "east").splitlines()
    assert listed[3].split() == ["4", "2030-03-04T09:00:00Z", "reserved", "east/e4:", "db", "on", "ash"]

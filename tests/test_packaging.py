"""The wheel is whole, and works away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from allocator import __version__
from tests.services.workers import environment

ROOT = Path(__file__).parents[1]
DEMO = ROOT / "examples" / "demo.jsonl"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that both are tested."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The `allocator` command of a new environment, which borrows our dependencies but not our editable install."""
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel], check=True)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "allocator"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def output(*command, env=os.environ):
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout


def test_the_wheel_holds_every_file_of_the_package_and_no_other(wheel):
    files = (path for path in (ROOT / "allocator").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {path.relative_to(ROOT).as_posix() for path in files}
    assert any(name.endswith(".lua") for name in packed)


def test_a_git_url_gives_the_same_files(wheel, tmp_path):
    shutil.copytree(ROOT / "allocator", "allocator")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, name)
    env = {"PATH": os.environ["PATH"]}  # none of the developer's own git settings
    for step in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "All"]):
        output("git", *step, env=env)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    output(sys.executable, "-m", "pip", "wheel", *offline, f"git+{tmp_path.as_uri()}")
    with zipfile.ZipFile(wheel) as built, zipfile.ZipFile(wheel.name) as from_git:
        assert from_git.namelist() == built.namelist()


def test_the_demo_shows_a_placement_a_relaxed_rule_and_a_failure(installed):
    source = output(installed.with_name("python"), "-c", "import allocator; print(allocator.__file__)")
    assert Path(source).is_relative_to(installed.parents[1])
    assert __version__ in output(installed, "--version")

    replies = {reply["request"]: reply for reply in map(json.loads, output(installed, "run", DEMO).splitlines())}
    placed = {request: (reply["host"], reply["relaxed"]) for request, reply in replies.items() if "host" in reply}
    assert placed == {
        "db-needs-ssd": ("ash", []),
        "cache-prefers-ssd": ("birch", ["constraints.0"]),
        "search-again": ("ash", []),
    }
    assert replies["search-needs-ssd"]["reason"] == "no_host"


def test_an_installed_worker_answers_the_demo_as_run_does(installed, workers, settings):
    workers.add(command=[installed])
    assert output(installed, "send", DEMO, env=environment(settings)) == output(installed, "run", DEMO)

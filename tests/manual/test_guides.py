"""The guides do what they show, through Kafka and through a server."""

import re

import pytest
from aiokafka.partitioner import murmur2

import allocator.client
from allocator.services.topics import home
from tests.client.conftest import service
from tests.manual.following import follow
from tests.manual.pages import ROOT, page
from tests.remote.conftest import through
from tests.services.process import free_port
from tests.services.servers import Servers
from tests.services.workers import environment, run_allocator

__all__ = ["service"]


def on_a_server_of_its_own(text, folder):
    address = f"127.0.0.1:{free_port()}"
    env = environment(through(None), ALLOCATOR_LISTEN=address)
    follow(text.replace("127.0.0.1:8700", address), env, folder)


def test_the_readme(tmp_path):
    text = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Run your own")[2]
    on_a_server_of_its_own(re.sub(r"(?m)^pip install .*\n", "", text), tmp_path)


def test_the_first_minute(tmp_path):
    on_a_server_of_its_own(page("first-minute"), tmp_path)


def test_sharing_a_gpu_cluster(tmp_path):
    on_a_server_of_its_own(page("gpu-cluster"), tmp_path)


@pytest.mark.parametrize(
    "name", ["producers", "agents", "topics", "planning", "auditors", "console", "devices", "usage"]
)
def test_a_guide_through_kafka(name, service, tmp_path):
    if name == "auditors":  # it exports a live pool, and must not depend on another guide having made one
        run_allocator(service, "send", str(ROOT / "examples" / "demo.jsonl"))
    follow(page(name), environment(service), tmp_path)


@pytest.mark.parametrize("name", ["agents", "maintenance"])
def test_a_guide_through_a_server(name, tmp_path):
    with Servers() as servers:
        follow(page(name), environment(through(servers.embedded().url)), tmp_path)


def test_the_api_reference_runs_and_names_every_route(tmp_path):
    with Servers() as servers:
        follow(text := page("api"), environment(through((server := servers.embedded()).url)), tmp_path)
        paths = server.http.get("/openapi.json").json()["paths"]
    routes = [path.replace("/v1/pools/{pool}", "").replace("{id}", "ID") for path in paths]
    assert [route for route in routes if route and f"{route}`" not in text] == []


def test_the_reference_names_the_clients_whole_surface():
    methods = [name for name in dir(allocator.client.Client) if not name.startswith("_")]
    text = page("client")
    assert [name for name in [*allocator.client.__all__, *methods] if not re.search(rf"`{name}\b", text)] == []


def test_the_hashes_for_other_languages_are_right():
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| (\d) \|$", page("topics"), re.M)
    assert len(rows) == 3
    for pool, number, partition in rows:
        assert (murmur2(pool.encode()) & 0x7FFFFFFF, home(pool, 6)) == (int(number), int(partition))

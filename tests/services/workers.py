"""`allocator` commands as child processes, with given settings."""

import http.client
import os
import subprocess
import sys

from pydantic import SecretStr

from tests.services.process import Process, Sandbox, free_port

ALLOCATOR = [sys.executable, "-m", "allocator"]


def environment(settings, **more):
    """This process's environment, with exactly these settings as its ALLOCATOR_* variables."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ALLOCATOR_")}
    for name, value in settings.model_dump(exclude_none=True).items():
        env[f"ALLOCATOR_{name.upper()}"] = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
    return env | {name: str(value) for name, value in more.items()}


def run_allocator(settings, *arguments, input="", timeout=180, **env):
    """Run a command to its end, and return the CompletedProcess, with its output as text."""
    command = [*ALLOCATOR, *map(str, arguments)]
    return subprocess.run(
        command, input=input, env=environment(settings, **env), capture_output=True, text=True, timeout=timeout
    )


class Worker(Process):
    """`.kill()`, `.pause()`, `.resume()`, `.stop()`, `.start()` again, `.log`, and `.get(path)` for its health."""

    def __init__(self, name, command, log_file, env):
        self.port = free_port()
        super().__init__(name, command, log_file, env | {"ALLOCATOR_HTTP": f"127.0.0.1:{self.port}"})

    def get(self, path):
        """The status and text of one of its pages. The status is None if it does not answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException):
            return None, ""
        finally:
            connection.close()

    def wait_ready(self):
        self.wait_for(lambda: self.get("/readyz")[0] == 200, "it was ready")
        return self


class Workers(Sandbox):
    """`with Workers(settings) as workers:`, then `workers.add()`. Index it or loop over it to get each Worker."""

    def __init__(self, settings):
        super().__init__("workers")
        self.settings = settings

    def add(self, *arguments, settings=None, command=ALLOCATOR, ready=True, **env):
        """Start one worker, with more arguments and environment variables if given, and wait until it is ready."""
        name = f"worker-{len(self.processes)}"
        env = environment(settings or self.settings, **env)
        worker = Worker(name, [*command, "worker", *arguments], self.folder / f"{name}.log", env)
        self.processes.append(worker.start())
        return worker.wait_ready() if ready else worker

    def add_many(self, count, **options):
        """Start several at once, and wait until all are ready."""
        starting = [self.add(ready=False, **options) for _ in range(count)]
        return [worker.wait_ready() for worker in starting]

    def __getitem__(self, index):
        return self.processes[index]

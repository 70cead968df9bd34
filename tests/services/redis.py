"""redis-server as a local process."""

import shutil

from redis import Redis

from tests.services.process import Process, Sandbox, free_port, program


class LocalRedis(Sandbox):
    """`with LocalRedis() as redis:` gives `redis.url`. `options` are more arguments for redis-server.

    With `appendonly`, a restart keeps the data. Without, it comes back as of the last dump.
    """

    def __init__(self, *options, appendonly=True):
        super().__init__("redis")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._options = ["--appendonly", "yes" if appendonly else "no", *options]

    @property
    def process(self):
        return self.processes[0]

    def start(self):
        self.processes.append(Process("Redis", self._command(), self.folder / "redis.log"))
        self.restart()
        return self

    def client(self, **options):
        """A blocking client, for looking and for tampering."""
        return Redis.from_url(self.url, **options)

    def kill(self):
        self.process.kill()

    def restart(self):
        """Start it again from its files, after SIGKILL if it is still running."""
        self.kill()
        self.process.start().wait_for_log("Ready to accept connections")

    def dump(self):
        """A backup of everything, as bytes for `restore`."""
        with self.client() as client:
            client.save()
        return (self.folder / "dump.rdb").read_bytes()

    def restore(self, dump):
        """Kill it, and bring it back with only what a backup held."""
        self.kill()
        (self.folder / "dump.rdb").write_bytes(dump)
        # An append-only Redis ignores dump.rdb, but takes a dump as the base of its log.
        log = self.folder / "appendonlydir"
        shutil.rmtree(log, ignore_errors=True)
        log.mkdir()
        (log / "appendonly.aof.1.base.rdb").write_bytes(dump)
        (log / "appendonly.aof.manifest").write_text("file appendonly.aof.1.base.rdb seq 1 type b\n")
        self.restart()

    def _command(self):
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.folder]
        return [program("redis-server", "redis-server"), *place, "--save", "", *self._options]

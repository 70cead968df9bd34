"""Servers that ask for TLS and passwords, and Redis as a Sentinel group and as a cluster."""

import subprocess

from redis import Redis

from tests.services.kafka import LocalKafka
from tests.services.process import Process, Sandbox, free_port, program, wait_until
from tests.services.redis import LocalRedis

USERS = ("worker", "producer", "agent", "auditor")


def password(user):
    """Each starts with the same word, for tests that look for leaks."""
    return f"hush-{user}-81c4"


class Certificates:
    """An authority, its certificates for the servers and for the user `worker`, and an unrelated authority."""

    def __init__(self, folder):
        self._folder = folder
        self.ca, ca_key = self._make("ca")
        self.other_ca, _ = self._make("other-ca")
        signed = ["-CA", self.ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
        self.server, self.server_key = self._make("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
        self.client, self.client_key = self._make("worker", *signed)

    def _make(self, name, *options):
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        usage = f"keyUsage=critical,{'digitalSignature' if options else 'keyCertSign'}"
        new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-addext", usage]
        files = ["-subj", f"/CN={name}", "-out", certificate, "-keyout", key]
        subprocess.run([program("openssl", "openssl"), *new, *files, *options], check=True, capture_output=True)
        return certificate, key


class SecuredKafka(LocalKafka):
    """One broker with an authorizer. `address` is an administrator's; `listeners` has one for each way to log in."""

    def __init__(self, certificates):
        scram = [f"SCRAM-SHA-{bits}=[name={user},password={password(user)}]" for bits in (256, 512) for user in USERS]
        super().__init__(format_options=[part for user in scram for part in ("--add-scram", user)])
        self.listeners = {name: f"127.0.0.1:{free_port()}" for name in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
        keystore = self.folder / "keystore.pem"
        keystore.write_text(certificates.server_key.read_text() + certificates.server.read_text())
        plain_users = " ".join(f'user_{user}="{password(user)}"' for user in USERS)
        plain = f"org.apache.kafka.common.security.plain.PlainLoginModule required {plain_users};"
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        self.config |= {
            "listeners": ",".join(f"{name}://{address}" for name, address in self.listeners.items()),
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ("PLAINTEXT", *self.listeners))]
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "listener.name.ssl.ssl.client.auth": "required",
            "listener.name.sasl_ssl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": scram,
        }


class SecuredRedis(LocalRedis):
    """`url` and `client()` are an administrator's; `tls_url` wants a client certificate."""

    def __init__(self, certificates):
        port = free_port()
        files = ["--tls-cert-file", certificates.server, "--tls-key-file", certificates.server_key]
        super().__init__(
            "--tls-port", port, *files, "--tls-ca-cert-file", certificates.ca, "--requirepass", password("admin")
        )
        self.tls_url = f"rediss://127.0.0.1:{port}"

    def client(self):
        return super().client(password=password("admin"))


class _RedisGroup(Sandbox):
    """Servers that all want the administrator's password, and that speak only TLS if given certificates."""

    def __init__(self, name, certificates):
        super().__init__(name)
        self.certificates = certificates
        self.ports = []
        self._scheme = "rediss" if certificates else "redis"

    def client(self, node):
        tls = {"ssl": True, "ssl_ca_certs": str(self.certificates.ca)} if self.certificates else {}
        return Redis("127.0.0.1", self.ports[node], password=password("admin"), **tls)

    def _add_server(self, *config):
        login = [f"requirepass {password('admin')}", f"masterauth {password('admin')}"]
        self.ports.append(self._add([*login, "repl-diskless-sync-delay 0", *config]))

    def _add(self, config, *options, ready="Ready to accept connections"):
        port = free_port()
        file = self.folder / str(port) / "redis.conf"
        file.parent.mkdir()
        file.write_text("\n".join(["bind 127.0.0.1", *self._listening(port), f"dir {file.parent}", *config, ""]))
        server = Process(f"Redis {port}", [program("redis-server", "redis-server"), file, *options], f"{file}.log")
        self.processes.append(server.start())
        server.wait_for_log(ready)
        return port

    def _listening(self, port):
        if not self.certificates:
            return [f"port {port}"]
        return [
            "port 0",
            f"tls-port {port}",
            f"tls-cert-file {self.certificates.server}",
            f"tls-key-file {self.certificates.server_key}",
            f"tls-ca-cert-file {self.certificates.ca}",
            "tls-auth-clients no",
            "tls-replication yes",
            "tls-cluster yes",
        ]


class RedisSentinel(_RedisGroup):
    """A master (node 0), its replica and a sentinel. The sentinel has a password of its own."""

    def __init__(self, certificates=None):
        super().__init__("sentinel", certificates)

    def start(self):
        self._add_server()
        self._add_server(f"replicaof 127.0.0.1 {self.ports[0]}")
        self.processes[1].wait_for_log("Finished with success")
        watching = [
            f"requirepass {password('sentinel')}",
            f"sentinel monitor main 127.0.0.1 {self.ports[0]} 1",
            f"sentinel auth-pass main {password('admin')}",
            "sentinel down-after-milliseconds main 1500",
            "sentinel failover-timeout main 3000",
        ]
        port = self._add(watching, "--sentinel", ready="+slave slave")
        self.url = f"{self._scheme}+sentinel://127.0.0.1:{port}/main"
        return self


class RedisCluster(_RedisGroup):
    """Three masters, each with a third of the slots, and a replica of the first (node 0)."""

    def __init__(self, certificates=None):
        super().__init__("cluster", certificates)

    def start(self):
        buses = [free_port() for _ in range(4)]
        for bus in buses:
            self._add_server("cluster-enabled yes", f"cluster-port {bus}", "cluster-node-timeout 1500")
        *masters, replica = nodes = [self.client(n) for n in range(4)]
        for n, master in enumerate(masters):
            master.execute_command("CLUSTER", "ADDSLOTSRANGE", 16384 * n // 3, 16384 * (n + 1) // 3 - 1)
        for n, node in enumerate(nodes):
            for port, bus in zip(self.ports[:n], buses, strict=False):
                node.execute_command("CLUSTER", "MEET", "127.0.0.1", port, bus)
        wait_until(lambda: all(node.cluster("INFO")["cluster_state"] == "ok" for node in nodes), "the cluster")
        replica.execute_command("CLUSTER", "REPLICATE", masters[0].execute_command("CLUSTER", "MYID"))
        self.processes[3].wait_for_log("Finished with success")
        self.url = f"{self._scheme}+cluster://" + ",".join(f"127.0.0.1:{port}" for port in self.ports[:3])
        return self

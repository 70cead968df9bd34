import traceback

import pytest

from allocator.services.errors import ServiceError
from allocator.services.kafka import client_options
from allocator.services.redis_url import parse_redis_url
from allocator.services.settings import Settings, secret


def test_arguments_win_over_the_environment_and_empty_variables_are_unset(monkeypatch):
    monkeypatch.setenv("ALLOCATOR_KAFKA", "a:1, [::1]:2,b")
    monkeypatch.setenv("ALLOCATOR_PREFIX", "from-environment")
    monkeypatch.setenv("ALLOCATOR_PARTITIONS", "")
    settings = Settings.load(kafka=None, prefix="from-flag")
    assert (settings.kafka, settings.prefix, settings.partitions) == ("a:1,[::1]:2,b", "from-flag", None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"kafka": "kafka://user:hush@a:1"}, "ALLOCATOR_KAFKA: give host:port"),
        ({"kafka": "a:99999"}, "ALLOCATOR_KAFKA: give host:port"),
        ({"kafka": "a..b:1"}, "ALLOCATOR_KAFKA: give host:port"),
        ({"prefix": "a{b}"}, "ALLOCATOR_PREFIX: use 1 to 128"),
        ({"partitions": 0}, "ALLOCATOR_PARTITIONS: "),
        ({"redis": "a:6379"}, "ALLOCATOR_REDIS: give redis://"),
        ({"redis": "redis://:hush/hush@a"}, "percent-encode the password"),
        ({"redis": "redis://:hush#hush@a"}, "percent-encode the password"),
        ({"redis": "redis://:hush?hush@a"}, "percent-encode the password"),
        ({"redis": "redis://user:hush"}, "ALLOCATOR_REDIS: give redis://"),
        ({"redis": "redis://a,b"}, "ALLOCATOR_REDIS: give redis://"),
        ({"redis": "redis+sentinel://a,b"}, "/MASTER"),
        ({"redis": "redis+cluster://a/1"}, "only database 0"),
        ({"redis": "redis://:hush@a?decode_responses=yes"}, "the query string may set only"),
        ({"redis": "redis://a?ssl_ca_certs=ca.pem"}, "TLS is off"),
        ({"kafka_password": "hush"}, "a Kafka login needs all of"),
        ({"redis_password": "hush", "redis_password_file": __file__}, "not both"),
        ({"redis_password_file": "missing"}, "ALLOCATOR_REDIS_PASSWORD_FILE: "),
        ({"kafka_ca_file": __file__}, "set ALLOCATOR_KAFKA_TLS=true"),
        ({"redis_ca_file": __file__}, "start ALLOCATOR_REDIS with rediss"),
        ({"kafka_key_file": __file__}, "needs ALLOCATOR_KAFKA_CERT_FILE"),
    ],
)
def test_a_bad_setting_is_named_and_never_quoted(given, message):
    with pytest.raises(ServiceError, match=message) as refusal:
        Settings.load(**given)
    assert "hush" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("url", "address", "nodes", "options"),
    [
        ("redis://a", "redis://a", [("a", 6379)], {"db": 0}),
        ("redis://u:p%2F@[::1]:1/2", "redis://[::1]:1/2", [("::1", 1)], {"username": "u", "password": "p/", "db": 2}),
        ("rediss://a:1?password=p", "rediss://a:1", [("a", 1)], {"password": "p", "db": 0}),
        ("redis+sentinel://@a,b:1/m/3", "redis+sentinel://a,b:1/m/3", [("a", 26379), ("b", 1)], {"db": 3}),
        ("rediss+cluster://a:1,[::1]:2", "rediss+cluster://a:1,[::1]:2", [("a", 1), ("::1", 2)], {}),
        ("unix://:p@/r.sock?db=1", "unix:///r.sock", [], {"password": "p", "db": 1, "unix_socket_path": "/r.sock"}),
    ],
)
def test_redis_urls(url, address, nodes, options):
    parsed = parse_redis_url(url)
    assert (parsed.address, parsed.nodes, parsed.options) == (address, nodes, options)
    assert parsed.tls == url.startswith("rediss")


def test_settings_print_no_secret():
    settings = Settings(redis="redis://:hush@a", redis_password="hush", sentinel_password="hush")
    assert "hush" not in f"{settings} {settings!r} {parse_redis_url(settings.redis)}"


@pytest.mark.parametrize("saved", [b"p w\xc3\xa9", b"p w\xc3\xa9\n", b"\xef\xbb\xbfp w\xc3\xa9\r\n\r\n"])
def test_a_password_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "password").write_bytes(saved)
    assert secret(None, tmp_path / "password") == "p wé"


def test_a_file_that_is_no_certificate_is_named():
    with pytest.raises(ServiceError, match=f"cannot load PEM certificates from {__file__}"):
        client_options(Settings(kafka_tls=True, kafka_ca_file=__file__))
    with pytest.raises(ServiceError, match=f"cannot load the PEM certificate {__file__}"):
        client_options(Settings(kafka_tls=True, kafka_cert_file=__file__))

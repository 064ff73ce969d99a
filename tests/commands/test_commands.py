"""`init`, `token`, `check` and a start that is refused, as a user runs them."""

import os
import socket
import stat
import subprocess
import tomllib
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.support.processes import PATIENCE, RedisServer, eventually, free_port, is_listening
from tests.support.relay import RELAY, SECRET, SERVICE_KEY, Relay


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **env):
        return subprocess.run(
            [*RELAY, *arguments],
            cwd=tmp_path,
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


@pytest.fixture
def serve(tmp_path, cleanup, connect):
    def serve(**env):
        port = free_port()
        env = os.environ | {"RELAY_SERVER__LISTEN": f"127.0.0.1:{port}", **env}
        process = subprocess.Popen(
            [*RELAY, "serve"], cwd=tmp_path, env=env, stdout=subprocess.DEVNULL
        )
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        eventually(lambda: is_listening(port), "the relay")
        return connect(SimpleNamespace(port=port))

    return serve


def test_from_init_to_a_relayed_request(run, serve, tmp_path, upstream):
    assert run("init", "--dev").returncode == 0
    for name in ("relay.key", "relay.toml"):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600
    assert "\nheartbeat = 15" in (tmp_path / "relay.toml").read_text()
    token = run("token", "--user", "zoe", "--tenant", "globex").stdout.strip()
    serve(RELAY_ROUTES__AGENT__UPSTREAM=upstream.url).ask(
        login={"Authorization": f"Bearer {token}"}
    )
    served = upstream.request()
    assert (served.header("X-User-Id"), served.header("X-Tenant-Id")) == ("zoe", "globex")


def test_init_overwrites_nothing_and_hands_out_no_login_unasked(run, tmp_path):
    (tmp_path / "relay.key").write_bytes(SERVICE_KEY)
    assert run("init").returncode == 0
    settings = (tmp_path / "relay.toml").read_text()
    again = run("init", "--dev")
    assert (again.returncode, "relay.toml exists" in again.stderr) == (2, True)
    assert (tmp_path / "relay.toml").read_text() == settings
    assert (tmp_path / "relay.key").read_bytes() == SERVICE_KEY
    refused = run("token", "--user", "a", "--tenant", "b")
    assert (refused.returncode, refused.stdout, "secret" in refused.stderr) == (2, "", True)


def test_the_environment_alone_is_enough(serve, tmp_path, upstream):
    (tmp_path / "key.pem").write_bytes(SERVICE_KEY)
    serve(
        RELAY_AUTH__JWT__ISSUER="https://idp.test",
        RELAY_AUTH__JWT__AUDIENCE="relay",
        RELAY_AUTH__JWT__SECRET=SECRET,
        RELAY_SERVICE_TOKEN__KEY_FILE="key.pem",
        RELAY_ROUTES__AGENT__PREFIX="/bff/",
        RELAY_ROUTES__AGENT__UPSTREAM=upstream.url,
        RELAY_PORT="tcp://10.0.0.1:8080",  # as Kubernetes sets for a Service named relay
        RELAY_SERVICE_HOST="10.0.0.1",
    ).ask()
    assert upstream.request().header("X-User-Id") == "ann"


def test_check_prints_the_effective_settings_without_secrets(run, tmp_path):
    (folder := tmp_path / "etc").mkdir()
    Relay(folder, "http://agent/", store={"url": "redis://:hunter2@redis"})
    result = run("check", "--config", "etc/relay.toml", RELAY_ROUTES__AGENT__MAX_BODY="1MiB")
    route = tomllib.loads(result.stdout)["routes"]["agent"]
    assert (route["max_body"], route["idle_timeout"], route["audience"]) == (2**20, 600, "agent")
    assert not any(secret in result.stdout for secret in (SECRET, "hunter2", "PRIVATE"))


@pytest.mark.parametrize("setting", ["listen", "admin_listen"])
def test_a_port_in_use(run, tmp_path, setting):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        Relay(tmp_path, "http://agent/", server={setting: address})
        result = run("serve")
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"relay: server.{setting}: {address} is in use")


def test_a_service_token_to_call_the_agent_directly(run, tmp_path):
    Relay(tmp_path, "http://agent/", {"audience": "orders"})
    token = run("token", "--route", "agent", "--user", "zoe", "--tenant", "globex").stdout.strip()
    key = load_pem_private_key(SERVICE_KEY, None).public_key()
    assert jwt.decode(token, key, ["ES256"], audience="orders")["tenant_id"] == "globex"


def test_a_wrong_redis_password_stops_the_start(run, tmp_path, cleanup):
    redis = RedisServer(tmp_path, "--requirepass", "right")
    cleanup.callback(redis.stop)
    Relay(tmp_path, "http://agent/", store={"url": redis.url.replace("//", "//:hunter2@")})
    result = run("serve")
    assert (result.returncode, "store.url: Redis refuses" in result.stderr) == (2, True)
    assert "hunter2" not in result.stdout + result.stderr


def test_no_settings_at_all(run):
    result = run("serve")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "relay init" in result.stderr

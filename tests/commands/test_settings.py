"""Settings that are wrong name themselves and the fix; files as people save them work."""

import pytest

from relay.config.load import load_settings
from relay.errors import SetupError
from tests.support.relay import SECRET, SERVICE_KEY

LOGIN = f'[auth.jwt]\nissuer = "i"\naudience = "relay"\nsecret = "{SECRET}"\n'
KEY = '[service_token]\nkey_file = "relay.key"\n'
ROUTE = '[routes.agent]\nprefix = "/bff/"\nupstream = "http://agent/api/"\n'
GOOD = LOGIN + KEY + ROUTE


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "relay.key").write_bytes(SERVICE_KEY)

    def load(text, **env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "relay.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(tmp_path / "relay.toml")

    return load


OIDC = '[auth.oidc]\nissuer = "https://i"\nclient_id = "c"\nclient_secret = "hunter2"\n'
WRONG_FILES = [
    (GOOD + OIDC, "server.public_url: auth.oidc needs it"),
    (GOOD + OIDC + '[server]\npublic_url = "http://app.test"', "use https, or localhost"),
    (GOOD + OIDC + '[server]\npublic_url = "https://a"\nworkers = 2', "auth.oidc; set store.url"),
    (KEY + ROUTE, "auth: no login method"),
    (LOGIN + ROUTE, "service_token: key_file is required"),
    (GOOD + "heartbet = 1", "routes.agent.heartbet: not a setting; did you mean heartbeat?"),
    (GOOD + "[sever]", "sever: not a setting; did you mean server?"),
    (GOOD.replace("secret", "secert"), "auth.jwt.secert: not a setting; did you mean secret?"),
    (GOOD.replace(SECRET, "hunter2"), "auth.jwt.secret: "),
    (GOOD.replace('"relay.key"', '"gone.key"'), "service_token.key_file: cannot read"),
    (GOOD.replace('"relay.key"', '"relay.toml"'), "service_token.key_file: "),
    (GOOD.replace('"relay.key"', '"-----BEGIN hunter2"'), "a file's name, not its content"),
    (GOOD.replace('"i"', "i"), "not valid TOML: Invalid value (at line 2"),
    (GOOD.encode("utf-16"), "save it as UTF-8"),
    (GOOD.replace("http://agent", "agent:80"), "routes.agent.upstream: must be a URL"),
    (GOOD.replace("//agent", "//a..b"), "routes.agent.upstream: must be a URL"),
    (GOOD.replace("//agent", "//me:hunter2@agent"), "must not hold a user name or password"),
    (GOOD.replace('"/bff/"', '"bff"'), "routes.agent.prefix: must be a plain path"),
    (GOOD.replace("/bff/", "/_relay/x/"), "is the relay's own"),
    (GOOD + ROUTE.replace("agent]", "twin]"), "routes.twin.prefix: routes.agent has it too"),
    (GOOD + 'idle_timeout = "10s"', "idle_timeout: must be a number of seconds"),
    (GOOD + "heartbeat = true", "heartbeat: must be a number"),
    (GOOD + "heartbeat = 0", "heartbeat: must be greater than 0"),
    (GOOD + 'max_body = "big"', 'max_body: must be a number of bytes, or a size such as "10MiB"'),
    (GOOD + 'chat_paths = ["/bff/chat"]', "chat_paths needs resume = true"),
    (GOOD + "public = true\nresume = true", "need a login"),
    (GOOD + 'ca_file = "relay.key"', "ca_file: "),
    (GOOD + "[server]\nlisten = 8080", 'server.listen: must be "HOST:PORT"'),
    (GOOD + '[server]\nallowed_origins = ["*"]', "server.allowed_origins: takes no wildcard"),
    (GOOD + "resume = true\n[server]\nworkers = 2", "routes.agent.resume; set store.url"),
    (GOOD + "[server]\nworkers = 2\n[limits]\nstreams_per_user = 1", "for limits; set store.url"),
    (GOOD + '[store]\nurl = "http://:hunter2@redis"', "store.url: must start with redis://"),
]


@pytest.mark.parametrize(("text", "advice"), WRONG_FILES, ids=[each[1] for each in WRONG_FILES])
def test_a_wrong_file(load, text, advice):
    with pytest.raises(SetupError) as refusal:
        load(text)
    assert advice in str(refusal.value)
    assert not any(secret in str(refusal.value) for secret in (SECRET, "hunter2"))


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("RELAY_SEVER__LISTEN", "x", "did you mean server?"),
        ("RELAY_SERVER__LISTN", "x", "did you mean listen?"),
        ("RELAY_SERVER_LISTEN", "x", "did you mean RELAY_SERVER__LISTEN?"),
        ("RELAY_LISTEN", "x", "did you mean RELAY_SERVER__LISTEN?"),
        ("RELAY_AUTH__JWT_SECRET", "hunter2", "did you mean RELAY_AUTH__JWT__SECRET?"),
        ("RELAY_ROUTES_AGENT_UPSTREAM", "x", "RELAY_ROUTES__NAME__KEY"),
        ("RELAY_ROUTES__AGENT__UPSTRAEM", "x", "did you mean upstream?"),
        ("RELAY_ROUTES__AGNET__UPSTREAM", "http://a/", "routes.agnet.prefix: is required"),
        ("RELAY_SERVER__WORKERS", "many", "server.workers: must be a valid integer"),
        ("RELAY_SERVER__WORKERS__COUNT", "1", "server.workers"),
        ("RELAY_SERVER__TRUSTED_PROXIES", "10.0.0.1", 'JSON, such as ["a", "b"]'),
    ],
)
def test_a_wrong_variable(load, name, value, advice):
    with pytest.raises(SetupError) as refusal:
        load(GOOD, **{name: value})
    assert advice in str(refusal.value)
    assert name in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(SetupError, match=r"gone\.toml: No such file.*relay init"):
        load_settings(tmp_path / "gone.toml")


def test_variables_override_the_file(load):
    route = load(
        GOOD.replace("agent]", "my-Agent]"),
        RELAY_ROUTES__MY_AGENT__UPSTREAM='["http://a/", "http://b/"]',
        RELAY_ROUTES__MY_AGENT__HEARTBEAT="0.5",
    ).routes["my-Agent"]
    assert (route.prefix, route.upstream, route.heartbeat) == (
        "/bff/",
        ["http://a/", "http://b/"],
        0.5,
    )


def test_files_as_windows_saves_them(load, tmp_path):
    clean = load(GOOD)
    (tmp_path / "relay.key").write_bytes(b"\xef\xbb\xbf" + SERVICE_KEY.replace(b"\n", b"\r\n"))
    assert load("\ufeff" + GOOD.replace("\n", "\r\n")) == clean

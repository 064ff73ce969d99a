"""The command as users run it."""

import asyncio
import json
import socket
import sys

import pytest
import trustme
from aiohttp import web

from relay.tools.doctor.command import main
from tests.support import hops

SECRET = "s3cret-t0ken"
LOGIN = ("-H", f"Authorization: Bearer {SECRET}")


@pytest.fixture
def doctor(capsys):
    async def run(*argv):
        code = await asyncio.to_thread(main, [str(argument) for argument in argv])
        printed = "".join(capsys.readouterr())
        assert SECRET not in printed
        assert "\x1b" not in printed
        return code, printed

    return run


async def test_frames_are_drawn_while_the_stream_is_open(lockstep_upstream):
    lockstep_upstream.frames = lockstep_upstream.frames[:3]
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "relay", "doctor", lockstep_upstream.url),
        stdout=asyncio.subprocess.PIPE,
    )
    await process.stdout.readuntil(b"0.0 s  ")
    for _ in lockstep_upstream.frames:
        await process.stdout.readuntil(b"|")
        await asyncio.sleep(0.25)
        lockstep_upstream.advance()
    rest = (await process.stdout.read()).decode()
    assert await process.wait() == 0, rest
    assert "first frame" in rest
    assert "3 frames, gaps" in rest
    assert rest.endswith("Verdict: streams.\n")


async def test_curls_options_and_a_header_for_one_hop(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "unusable://proxy")  # and not needed, on loopback
    seen = []

    async def note(request):
        seen.append((request.method, request.raw_path, request.headers, await request.read()))
        return web.Response(headers=hops.SSE)

    (tmp_path / "headers").write_bytes(b"\xef\xbb\xbfCookie: a=1\r\nCookie: b=2\r\n")
    async with hops.serving(note) as url:
        await doctor(
            *("-sN", f"{url}/a%2Fb?q=%2B", *LOGIN, "-d", '{"q":"流"}', url),
            *(
                "-H",
                f"@{tmp_path}/headers",
                "-b",
                "c=3",
                "--hop-header",
                2,
                "authorization: Bearer other",
            ),
        )
        await doctor("-X", "PUT", "-d", "a=1", "--data-raw", "@b", "-H", "Accept-Encoding:", url)
    first, second, third = seen
    assert (first[0], first[1], first[3].decode()) == ("POST", "/a%2Fb?q=%2B", '{"q":"流"}')
    assert first[2]["Content-Type"] == "application/json"
    assert first[2]["Cookie"] == "a=1; b=2; c=3"
    assert first[2]["Accept-Encoding"].startswith("gzip, deflate, br")
    assert first[2]["Authorization"] == f"Bearer {SECRET}"
    assert second[2].getall("Authorization") == ["Bearer other"]
    assert (third[0], third[3]) == ("PUT", b"a=1&@b")
    assert "Accept-Encoding" not in third[2]


async def test_what_is_not_a_stream_is_explained_without_secrets(doctor):
    paths = []

    async def answer(request):
        paths.append(request.path)
        echo = {"Via": f"1.1 {SECRET}", "Set-Cookie": f"sid={SECRET}"}
        problem = json.dumps({"detail": f"bad \x1b[2J token {SECRET}"})
        return {
            "/login": web.Response(
                status=401, text=problem, content_type="application/problem+json"
            ),
            "/page": web.Response(text=SECRET, content_type="text/html", headers=echo),
            "/moved": web.Response(status=307, headers={"Location": f"/elsewhere?code={SECRET}"}),
            "/app": web.Response(status=302, headers={"Location": f"myapp:in?code={SECRET}"}),
        }[request.path]

    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        async with hops.serving(answer) as url:
            explanations = {
                f"{url}/login": "401 Unauthorized. Send the login",
                f"{url}/page?key={SECRET}": "text/html; charset=utf-8, which is not a stream",
                f"{url}/moved": "to /elsewhere. Redirects are not followed",
                f"{url}/app": "to myapp:in. Redirects are not followed",
                f"http://me:{SECRET}@127.0.0.1:{unheard.getsockname()[1]}": "nothing is listening",
            }
            for target, explanation in explanations.items():
                code, printed = await doctor(*LOGIN, target)
                assert (code, explanation in printed) == (2, True), printed
                code, printed = await doctor(*LOGIN, target, "--json")
                assert (code, json.loads(printed)["verdict"]) == (2, "could not tell")
    assert "/elsewhere" not in paths


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-H", "Authorization:", "Bearer", SECRET], "URL 2: a URL must look like"),
        (["-H", f"Bearer {SECRET}"], "'Name: value'"),
        (["-H", f"A: {SECRET}\r\nB: 1"], "one quoted line"),
        ([f"--user={SECRET}"], "unknown option --user;"),
        (["http://127.0.0.1:99999"], "URL 2"),
        (["-d", "@/no/such/file"], "No such file"),
        (["--cacert", __file__], "PEM"),
        (["--hop-header", "2", "A: b"], "1 to 1"),
        (["--check-cut"], "need --probe"),
        (["--probe", "--check-silence", "901"], "at most 900"),
        ([f"-sume:{SECRET}"], "see --help"),
        ([f'--json={{"key": "{SECRET}"}}'], "argument --json"),
        (["-X", "HEAD"], "no body"),
        (["-m", "nan"], "--max-time"),
        (["-X", "GET /"], "-X takes a method"),
    ],
)
async def test_bad_arguments(doctor, arguments, message):
    async with hops.serving(hops.source([])) as url:
        code, printed = await doctor(url, *arguments)
    assert (code, message in printed) == (2, True), printed


async def test_http2_over_tls_and_a_cut_through_it(doctor, start_nginx, tmp_path):
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    config = hops.nginx_row("1.1", "off", "off").replace(
        "listen 80;", f"listen 443 ssl http2; ssl_certificate {pem}; ssl_certificate_key {pem};"
    )
    async with hops.serving(hops.source(hops.paced(3, 0.05), cut=True)) as agent:
        url = start_nginx(config, agent).url
        code, printed = await doctor(url)
        assert (code, "certificate verify failed" in printed) == (2, True)
        code, printed = await doctor(url, "-k")
        assert (code, "nginx: raise `proxy_read_timeout`" in printed) == (1, True)
        code, printed = await doctor(url, "--cacert", ca, "--json")
    report = json.loads(printed)
    assert (code, report["verdict"], report["faulty_hop"]) == (1, "cut", 1)
    check = report["hops"][0]["checks"][0]
    assert (check["http_version"], len(check["frame_times"]), len(check["gaps"])) == (
        "HTTP/2",
        3,
        2,
    )
    assert check["time_to_headers"] <= check["time_to_first_frame"]

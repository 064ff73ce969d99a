"""That the benchmark tells the truth. No speed is asserted here."""

import sys
from contextlib import closing
from xml.etree import ElementTree

import pytest

from bench import chart, report
from bench.processes import Failed
from bench.results import UNITS, Result, judge
from bench.rows import ROWS
from bench.traffic import Reader, Traffic, start_request
from tests.support.relay import user_token

ROW = {row.name: row for row in ROWS}
needs_epoll = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark is for Linux")


def rounds(*values, **more):
    return Result([dict.fromkeys(UNITS, value) | more for value in values])


@pytest.mark.parametrize(
    ("name", "relay", "baseline", "word"),
    [
        ("frames-200", rounds(9, 10, 99), rounds(10), "met"),
        ("frames-200", rounds(1, 11, 11), rounds(10), "missed"),
        ("frames-200", rounds(9), rounds(10, load_sent=0.8), "unsure"),
        ("frames-200", Result([{"cpu_us": 9}], ["a request got 502"]), rounds(10), "failed"),
        ("frames-200", rounds(9), Result(missing_program="nginx"), "skipped"),
        ("starts-known", rounds(20), rounds(10), "met"),
        ("starts-known", rounds(19), rounds(10), "missed"),
        ("memory", rounds(18), Result(), "missed"),
    ],
)
def test_verdicts(name, relay, baseline, word):
    row = ROW[name]
    results = dict.fromkeys(row.trials, baseline) | {row.subject: relay}
    assert f"| {word} " in report.as_text({}, [judge(row, results)], results)


def test_the_chart_has_bars_in_proportion_for_the_proxies_that_ran():
    row = ROW["frames-200"]
    results = dict.fromkeys(row.trials, Result(missing_program="a peer"))
    results |= {row.subject: rounds(20), row.baseline: rounds(10)}
    bars = ElementTree.fromstring(chart.draw([row], results)).findall("{*}g/{*}rect")
    assert [int(bar.get("width")) for bar in bars] == [chart.LONGEST_BAR / 2, chart.LONGEST_BAR]


@needs_epoll
def test_the_generator_counts_each_frame_once_and_notices_a_refusal(start_relay, cleanup):
    traffic = cleanup.enter_context(closing(Traffic(5000)))
    relay = start_relay(
        routes={"a": {"prefix": "/", "upstream": f"http://127.0.0.1:{traffic.port}/"}}
    )

    def open_stream(stream, token=None):
        request = start_request(f"Authorization: Bearer {token or user_token()}", stream)
        Reader(traffic, relay.port, request, stream)

    traffic.open_streams(5, open_stream)
    sent = traffic.pace(500, 0.1)
    traffic.lengthen(3)
    assert len(traffic.delays) == 5 + sent + 15

    open_stream(0, "forged")
    with pytest.raises(Failed, match="401"):
        traffic.run_until(lambda: False)

from pathlib import Path

CONFIG = Path(__file__).parent / "site.conf"  # the file that you deploy


def test_nginx_passes_each_frame_on(start_nginx, lockstep_upstream):
    nginx = start_nginx(CONFIG, upstream=lockstep_upstream.url)
    url = f"{nginx.url}/api/chat/stream"
    lockstep_upstream.assert_streams(url, json={"question": "Where is my refund?"})
    lockstep_upstream.assert_shows_cut(url)

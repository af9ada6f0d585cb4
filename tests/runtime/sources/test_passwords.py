from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fruitjet.core.errors import SourceError
from fruitjet.core.passwords import escape_credentials, hide_passwords
from fruitjet.runtime.sources import open_source

# Nothing here connects: opening a network camera only reads its address.
PASSWORDS = st.lists(st.sampled_from([*"@:/?#&=\"'\\ +!%[é1", "SECRET"]), min_size=1, max_size=8).map("".join)


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("rtsp://127.0.0.1:554/live", "rtsp://127.0.0.1:554/live"),
        ("RTSP://admin:SECRET@127.0.0.1/live", "rtsp://***@127.0.0.1/live"),
        ("rtsp://admin:12/SECRET@[::1]:554/live", "rtsp://***@[::1]:554/live"),
        ("http://127.0.0.1/video.cgi?user=admin&p=SECRET", "http://127.0.0.1/video.cgi?***"),
        ("rtsp://127.0.0.1/user=admin_password=SECRET_channel=1", "rtsp://127.0.0.1/user=***"),
        ("http://127.0.0.1/video?pwd=SECRET@SECRET", "http://***"),
    ],
)
def test_a_name_keeps_the_host_and_path(address, name):
    assert open_source(address).name == name


@settings(derandomize=True, deadline=None, max_examples=150)
@given(PASSWORDS, st.sampled_from(["rtsp://a:{}@127.0.0.1/x", "http://127.0.0.1/x?p={}", "rtps://a:{}@h", "a:{}@h/x"]))
def test_no_part_of_a_password_is_in_a_name_or_an_error(password, form):
    try:
        shown = open_source(form.format(password)).name
    except SourceError as error:
        shown = str(error)
    assert "SECRET" not in shown


@settings(derandomize=True, deadline=None)
@given(PASSWORDS)
def test_a_password_reaches_the_camera_whether_typed_or_percent_encoded(password):
    is_ambiguous = "%1" in password or {"?", "="} <= set(password)
    for typed in [quote(password, safe="")] + ([] if is_ambiguous else [password]):
        parts = urlsplit(escape_credentials(f"rtsp://admin:{typed}@127.0.0.1:554/live?user=a@b"))
        assert (unquote(parts.password), parts.hostname, parts.query) == (password, "127.0.0.1", "user=a@b")


@settings(derandomize=True, deadline=None, max_examples=150)
@given(PASSWORDS, st.sampled_from([str, repr, lambda address: Path("/etc", address)]))
def test_no_message_shows_a_password(password, spell):
    addresses = [f"rtsp://admin:{password}@camera/x", f"mqtt://cart:{password}@10.0.0.2:1883"]
    if " " not in password:
        addresses += [f"admin:{password}@camera/x", f"http://camera/x?p={password}", f"rtspsrc user-pw={password}"]
    for address in addresses:
        shown = hide_passwords(f"Cannot use {spell(address)}: it is no number.")
        assert "SECRET" not in shown
        assert shown.endswith(" it is no number.")


@pytest.mark.parametrize(
    "message",
    [
        "Give mqtt://USER:PASSWORD@HOST/PREFIX, or mqtts:// for TLS, not 'rtsp://***@camera/live'.",
        "http://127.0.0.1:8000/ready failed on user@nano1: run ssh user@nano1",
        "row 10:30 of photos/a=b@2x.jpg",
    ],
)
def test_a_message_with_no_password_is_left_alone(message):
    assert hide_passwords(message) == message


@pytest.mark.usefixtures("gstreamer")
@pytest.mark.parametrize(
    "text",
    [
        "gst:rtspsrc user-pw=my SECRET latency=0 ! decodebin",
        "gst:rtspsrc user-pw=my! SECRET ! decodebin",
        'gst:rtspsrc user-pw="a \\" SECRET" nosuch=1',
        "gst:rtspsrc latency=rtsp://admin:SECRET@127.0.0.1/x",
        "gst:rtspsrc location=rtsp://admin:my SECRET@127.0.0.1/x",
        "gst:nosuch://admin:SECRET@127.0.0.1/x?p=SECRET",
        "rtspsrc user-pw=SECRET ! decodebin",
    ],
)
def test_a_broken_pipeline_does_not_quote_its_password(text, capfd):
    with pytest.raises(SourceError) as caught:
        open_source(text)
    assert "SECRET" not in str(caught.value) + "".join(capfd.readouterr())

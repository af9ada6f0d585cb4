import re
import signal
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from fruitjet.core.errors import FruitjetError
from fruitjet.runtime.fieldlog.field_log import FieldLog
from fruitjet.runtime.outputs import mqtt
from fruitjet.runtime.outputs.broker import Broker
from fruitjet.runtime.outputs.group import open_outputs
from fruitjet.runtime.outputs.options import OutputOptions
from fruitjet.runtime.sources import open_source
from tests.support.brokers import Mosquitto, subscribed, values
from tests.support.cameras import wait_for
from tests.support.media import noise, result_for
from tests.support.service import Served

SCENE = noise(0)
BOXES = [[x, y, x + 20, y + 20] for x in range(10, 300, 30) for y in range(10, 200, 30)]
PASSWORD = "s3cret @/#"


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(mqtt, "_RETRY_S", 0.05)


@pytest.fixture
def broker(program, tmp_path):
    with Mosquitto(program("mosquitto"), tmp_path) as running:
        yield running


@contextmanager
def publishing(state, address, **options):
    sources = [open_source("rtsp://127.0.0.1/never-opened", name="left/#1")]
    with FieldLog(state, "cart", sources) as log:
        outputs = open_outputs(OutputOptions(mqtt=address, **options), sources, "cart", log, is_service=False)
        with outputs:
            yield outputs, log


def count_a_row(log):
    """Counts all of BOXES, and starts the next row."""
    started = time.monotonic()
    for number in range(15):
        log.sources[0].counting.track(result_for(SCENE, BOXES, number=number, captured=started + number / 10))
    log.next_row(log.sources, None)


def test_results_events_and_status_have_their_topics(broker, tmp_path):
    with subscribed(broker) as received:
        with publishing(tmp_path, broker.address + "/farm/north") as (outputs, log):
            outputs.add(0, result_for(SCENE, [[1, 2, 30, 40]], number=7))
            count_a_row(log)
        wait_for(lambda: len(values(received, "status")) == 2)
    topics = {f"farm/north/cart/left__1/{kind}" for kind in ("detections", "fruit", "rows")}
    assert {topic for topic, _, _ in received} == {"farm/north/cart/status", *topics}
    assert [each["status"] for each in values(received, "status")] == ["online", "offline"]
    (result,) = values(received, "detections")
    assert (result["frame"], result["detections"][0]["box"]) == (7, [1, 2, 30, 40])
    assert sorted(each["box"] for each in values(received, "fruit")) == BOXES
    rows = [(each["row_id"], each["total"], bool(each["ended"])) for each in values(received, "rows")]
    assert rows == [(1, 0, False), (1, len(BOXES), True), (2, 0, False)]
    ids = [value["id"] for _, value, _ in received if "id" in value]
    assert ids == sorted(set(ids))


def test_no_fruit_is_lost_while_the_broker_is_away_even_across_a_restart(broker, tmp_path):
    with subscribed(broker) as received:
        broker.stop()
        with publishing(tmp_path, broker.address) as (outputs, log):
            wait_for(lambda: "refused" in str(outputs.problems()["mqtt"]))
            count_a_row(log)
        with publishing(tmp_path, broker.address) as (outputs, log):
            for rows in (2, 3):
                wait_for(lambda: outputs.problems()["mqtt"])
                count_a_row(log)
                broker.start()
                wait_for(lambda n=rows: len({each["id"] for each in values(received, "fruit")}) == n * len(BOXES))
                assert outputs.problems() == {"mqtt": None}
                broker.stop()
    assert len({each["track_id"] for each in values(received, "fruit")}) == 3 * len(BOXES)


def test_a_broker_that_hangs_gets_the_newest_result_and_holds_nothing_up(broker, tmp_path):
    with subscribed(broker) as received, publishing(tmp_path, broker.address) as (outputs, _):
        wait_for(lambda: values(received, "status"))
        broker.process.send_signal(signal.SIGSTOP)
        for number in range(500):
            outputs.add(0, result_for(SCENE, BOXES, number=number))
            time.sleep(0.0005)
        broker.process.send_signal(signal.SIGCONT)
        wait_for(lambda: [each["frame"] for each in values(received, "detections")][-1:] == [499])
    assert len(values(received, "detections")) < 100  # those that the sockets had room for


def test_a_killed_service_s_will_says_that_it_is_offline(broker, blob_model):
    with subscribed(broker) as received:
        with Served(blob_model, "simulated", "--name", "cart", "--mqtt", broker.address) as service:
            wait_for(lambda: values(received, "fruitjet/cart/0/detections"))
            assert service.json("/api/stats")["outputs"] == {"mqtt": None}
            service.process.kill()
        wait_for(lambda: len(values(received, "status")) == 2)
    with subscribed(broker, "latecomer") as retained:
        assert wait_for(lambda: values(retained, "")) == [{"status": "offline", "board": "cart", "sources": ["0"]}]


def test_tls_and_passwords(program, tmp_path, caplog):
    certificate, key, passwords = (tmp_path / name for name in ("certificate.pem", "key.pem", "passwords"))
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=broker -addext"
    names = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.check_call([program("openssl"), *request.split(), *map(str, names)], stderr=subprocess.DEVNULL)
    subprocess.check_call([program("mosquitto_passwd"), "-b", "-c", str(passwords), "cart", PASSWORD])

    def log_in(client):
        client.tls_set(str(certificate))
        client.username_pw_set("cart", PASSWORD)

    settings = (f"certfile {certificate}", f"keyfile {key}", f"password_file {passwords}")
    with Mosquitto(program("mosquitto"), tmp_path, *settings) as broker, subscribed(broker, prepare=log_in) as received:
        for password, authority, cause in [("s3cret", certificate, "(?i)not authori"), (PASSWORD, None, "VERIFY")]:
            with publishing(None, f"mqtts://cart:{password}@127.0.0.1:{broker.port}", mqtt_ca=authority) as (
                outputs,
                _,
            ):
                assert re.search(cause, wait_for(lambda: outputs.problems()["mqtt"]))
        assert not received
        for number, typed in enumerate((PASSWORD, quote(PASSWORD, safe="")), 1):
            with publishing(None, f"mqtts://cart:{typed}@127.0.0.1:{broker.port}", mqtt_ca=certificate) as (outputs, _):
                outputs.add(0, result_for(SCENE, BOXES * 9))
            wait_for(lambda count=number: len(values(received, "detections")) == count)
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(
    "address", ["broker", "cart:s3cret@broker", "http://cart:s3cret@broker", "mqtt://", "mqtt://b..c", "mqtt://b/a/#"]
)
def test_an_address_that_cannot_work_is_refused_without_its_password(address):
    with pytest.raises(FruitjetError, match="not a broker's address") as caught:
        Broker.parse(address, None)
    assert "s3cret" not in str(caught.value)


def test_a_certificate_that_would_not_be_used_is_refused(tmp_path):
    (tmp_path / "ca.pem").write_text("not a certificate")
    for scheme, message in [("mqtt", "not encrypted"), ("mqtts", "no certificate")]:
        with pytest.raises(FruitjetError, match=message):
            Broker.parse(f"{scheme}://127.0.0.1", tmp_path / "ca.pem")

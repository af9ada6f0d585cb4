"""The life of a Nano, from a workstation over real ssh. TensorRT, PyCUDA, apt and systemd's manager are stand-ins.

Installing is costly, so these tests share one board. Each leaves it serving, and the last one removes fruitjet.
"""

import csv
import hashlib
import io
import json
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager

import cv2
import onnx
import pytest

from fruitjet.core.letterbox import Shape
from fruitjet.core.progress import no_progress
from fruitjet.workflows.boards.measuring import frame_rates_on
from fruitjet.workflows.boards.ssh import AGENT, Board
from tests.deploy.scratch import CHECKOUT, CONFIG, INSTALLED_FILES, LOCK, PASSWORD, make_key, run, wait_for
from tests.support.blobs import picture, write_blob_model
from tests.support.commands import FRUITJET

pytestmark = [pytest.mark.toolchain, pytest.mark.xdist_group("boards")]

CSI_DROP_IN = "/etc/systemd/system/fruitjet.service.d/csi.conf"
JETSON_STATS = """
groupadd jtop; cd /usr/lib/python3.6/site-packages; mkdir jtop smbus2; touch smbus2/__init__.py distro.py other.py
echo 'import smbus2, distro' >jtop/__init__.py
"""


@pytest.fixture(scope="module")
def command(workstation):
    return workstation.fruitjet


@pytest.fixture(scope="module")
def nano(workstation, command):
    """Installed from the workstation. Its CSI camera fails, so its owner then names another."""
    nano = workstation.add_board("nano")
    camera = "/sys/class/video4linux/video0"
    nano.run(f"mkdir -p {camera}; echo 'vi-output, imx219 7-0010' >{camera}/name; {JETSON_STATS}", user="root")
    nano.first_install = command("deploy", "--install", "nano", expect=1)
    nano.configure()
    nano.run("systemctl start fruitjet.service", user="root")
    wait_until_serving(nano, sha(nano.inbox / "first.onnx"))
    return nano


@pytest.fixture
def model(tmp_path):
    """One that no board has seen."""
    return write_blob_model(tmp_path / "new.onnx", ("red", "green", tmp_path.name), size=96)


def sha(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:20]


def serving(nano):
    return nano.get("/api/stats").get("model_hash")


def wait_until_serving(nano, model_hash):
    nano.run(f"flock {LOCK} true", user="root")
    wait_for(lambda: serving(nano) == model_hash and "status" in nano.get("/ready"))


@contextmanager
def left_as_it_was(nano):
    kept = f"sudo sha256sum {CONFIG} /var/lib/fruitjet/token; fruitjet --version"
    model_hash, files = serving(nano), nano.run(kept)
    yield
    wait_until_serving(nano, model_hash)
    assert nano.run(kept) == files
    nano.run("test ! -e /run/systemd/system/fruitjet.service.d/trial.conf")


@contextmanager
def gpu_faults(nano, fault):
    nano.set_gpu(build={"fp16": fault, "fp32": fault})
    try:
        yield
    finally:
        nano.set_gpu(build={})


@contextmanager
def reaching(stage, workstation, *arguments):
    """Enters when the command has printed `stage`. The command must then fail."""
    options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen([*FRUITJET, *map(str, arguments)], env=workstation.environment, **options) as process:
        assert any(stage in line for line in process.stderr)
        yield process
        process.said = process.stderr.read()
    assert process.returncode == 1
    assert "Traceback" not in process.said


def test_a_first_install_explains_a_camera_that_fails(nano):
    assert "A CSI camera needs a Jetson with JetPack's GStreamer plugins" in nano.first_install.stderr
    assert "fruitjet is installed, but its service is not running" in nano.first_install.stderr
    assert "After=nvargus-daemon.service" in nano.run(f"cat {CSI_DROP_IN}")


def test_the_service_runs_on_the_gpu_without_root_and_behind_a_token(nano):
    stats = nano.get("/api/stats")
    assert (stats["backend"], stats["precision"], stats["power"]["watts"]) == ("tensorrt", "fp16", 4.321)
    assert nano.run("curl -so /dev/null -w '%{http_code}' localhost:8000/api/stats") == "401"
    assert nano.run("stat -c %U /proc/$(cat /run/service.pid)") == "fruitjet\n"
    token = re.search(r"Open http://\S+:8000/\?token=(\S+)", nano.run("fruitjet address")).group(1)
    assert token not in nano.run("journalctl")
    assert nano.run(f"cat {CONFIG} /var/lib/fruitjet/token", expect=1).count("Permission denied") == 2
    assert (
        nano.run("cat /var/log/apt-calls") == "update\ninstall --yes --no-install-recommends python3-dev python3-venv\n"
    )
    nano.run("test -L /etc/systemd/system/multi-user.target.wants/fruitjet.service")


def test_the_licences_reach_the_board(nano):
    installed = nano.run("ls /opt/fruitjet/lib/*/site-packages/fruitjet-*.dist-info").split()
    assert {"LICENSE", "LICENSE.GPL-3.0", "NOTICE"} <= set(installed)


def test_sudo_allows_only_the_two_queries_without_a_password(nano):
    rules = [line.strip() for line in nano.run("COLUMNS=200 sudo -lU picker").splitlines() if "NOPASSWD" in line]
    assert rules == [f"(fruitjet) NOPASSWD: {' '.join(AGENT)} {verb}" for verb in ("status", "rows")]


def test_the_alert_rules_use_only_metrics_that_a_board_gives(nano):
    used = set(re.findall(r"fruitjet_\w+", (CHECKOUT / "deploy/prometheus/alerts.yml").read_text()))
    assert used - set(re.findall(r"^\w+", nano.fetch("/metrics"), re.M)) == set()


def test_the_service_can_use_jetson_stats_and_no_other_system_package(nano):
    assert set(nano.run("id -nG fruitjet").split()) - {"render"} == {"fruitjet", "video", "jtop"}
    assert "No module named 'other'" in nano.run("/opt/fruitjet/bin/python -c 'import jtop, other'", expect=1)


def test_onnx_runtime_lists_only_the_cores_that_are_online(nano):
    """verify.sh shows, on an emulated Orin, that this is the cure."""
    paths = "grep -aoh '/sys/devices/system/cpu/[op][nr][a-z]*' /opt/fruitjet/lib/*/*/onnxruntime/capi/*state*.so"
    assert set(nano.run(paths).split()) == {"/sys/devices/system/cpu/online"}


def test_deploy_switches_does_nothing_twice_and_rolls_back_with_no_build(nano, command, model, tmp_path):
    assert "There is no previous model" in command("deploy", "--rollback", "nano", expect=1).stderr
    first, name = serving(nano), '-it\'s "my" $(touch x) %h 草莓: #1'
    odd = model.rename(tmp_path / f"{name}.onnx")
    nano.change_settings(conf=0.4)
    done = command("deploy", "--", odd, "picker@nano", input=f"{PASSWORD}\n")
    assert done.stderr.index("Detection on picker@nano will stop") < done.stderr.index("Stopping the service")
    assert re.search(rf"picker@nano +deployed .* {re.escape(name)} +{sha(odd)[:12]} +tensorrt", done.stdout)
    assert (serving(nano), nano.get("/ready")) == (sha(odd), {"status": "ready"})
    assert re.fullmatch(r'# Mine\nmodel: ".*"  # by hand\nsource: .*\nhost: .*\n', nano.run(f"sudo cat {CONFIG}"))
    assert nano.run(f"stat -c '%U %G %a' {CONFIG}") == "root fruitjet 640\n"
    assert "ecret" not in done.stdout + done.stderr + nano.run("sudo cat /var/log/*.log /var/lib/fruitjet-deploy/*.log")

    service, builds, conf = nano.run("cat /run/service.pid"), nano.builds(), nano.get("/api/settings")["conf"]
    assert "unchanged" in command("deploy", "--", odd, "picker@nano").stdout
    assert nano.run("cat /run/service.pid") == service
    assert "rolled back" in command("deploy", "--rollback", "nano").stdout
    assert (serving(nano), nano.builds()) == (first, builds)
    assert conf == nano.get("/api/settings")["conf"] == 0.4


def test_the_deployed_model_runs_although_another_was_chosen_on_the_page(nano, command, model):
    shutil.copy(model, nano.inbox / "spare.onnx")
    nano.run(f"echo 'extra-model: /run/test/spare.onnx' >>{CONFIG}; systemctl restart fruitjet.service", user="root")
    nano.change_settings(model="spare")
    assert serving(nano) == sha(model)
    command("deploy", nano.inbox / "first.onnx", "nano")
    nano.run(f"sed -i /extra-model/d {CONFIG}", user="root")
    assert serving(nano) == sha(nano.inbox / "first.onnx")


def test_three_boards_at_once_with_one_that_cannot_build(workstation, nano, command, model):
    others = [workstation.add_board(name) for name in ("second", "third")]
    for other in others:
        other.copy_installation(nano)
    with left_as_it_was(nano), gpu_faults(nano, "refused"):
        done = command("deploy", model, "second", "nano", "third", expect=1)
    assert re.findall(r"^(\w+) +(deployed|failed)", done.stdout, re.M) == [
        ("second", "deployed"),
        ("nano", "failed"),
        ("third", "deployed"),
    ]
    assert re.search(r"^nano: .*Could not find any implementation", done.stderr.partition("1 of 3")[2], re.M | re.S)
    assert [serving(other) for other in others] == [sha(model)] * 2
    assert sha(model) not in nano.run("ls /var/lib/fruitjet-deploy/models")

    for other in others:
        other.run("systemctl stop fruitjet.service", user="root")
    counts = command("counts", "--on", "second", "picker@third", "--csv", "-").stdout
    assert {row["board"] for row in csv.DictReader(io.StringIO(counts))} == {"second", "picker@third"}  # one host name
    assert "The service is stopped" in command("status", "second", expect=1).stdout
    assert "Row 1" in others[0].run("fruitjet counts")


def test_status_needs_no_password_and_outlasts_a_dead_board(workstation, nano, command):
    def statuses():
        """A loaded machine may be too slow for the live board."""
        found = json.loads(command("status", "picker@nano", "dead", "--json", "-", expect=1).stdout)
        return found[0]["ready"] and found

    with socket.create_server(("127.0.0.1", 0)) as silent:
        workstation.add_host("dead", silent.getsockname()[1])
        live, dead = wait_for(statuses)
    stats = nano.get("/api/stats")
    assert [live[key] for key in ("ready", "problem", "model_hash", "version", "backend", "count")] == [
        *(True, None, stats["model_hash"], stats["version"], "tensorrt"),
        nano.get("/api/counts")["total"],
    ]
    assert (live["gpu_load_percent"], live["temperature_c"]) == (87.5, 47.5)
    assert min(live["fps"], live["disk_free_mb"]) > 0
    assert (dead["reachable"], dead["problem"], dead.keys()) == (False, "It gave no answer within 4 s.", live.keys())


def test_each_refusal_has_its_own_message_and_changes_nothing(workstation, nano, command, model):
    make_key(workstation.folder / "other_key")
    workstation.add_host("stranger", nano.ssh.port, UserKnownHostsFile="/dev/null")
    workstation.add_host("keyless", nano.ssh.port, IdentityFile=workstation.folder / "other_key")
    workstation.add_host("nameless", 22, ProxyCommand="sh -c 'echo ssh: Could not resolve hostname %n >&2'")
    workstation.add_host('"-oa b"', nano.ssh.port)
    fresh, old = workstation.add_board("fresh"), workstation.add_board("old")
    old.run("install -D /bin/true /opt/fruitjet/bin/fruitjet", user="root")
    expected = {
        "stranger": "Its host key is not known yet",
        "keyless": "It refused your ssh key",
        "nameless": "The host name is unknown",
        "visitor@nano": "This account cannot use sudo",
        "fresh": "fruitjet is not installed. Run: fruitjet deploy --install fresh",
        "old": "Its fruitjet is too old",
        "-oa b": "ssh does not accept this name",
    }
    said = command("deploy", "--", model, *expected, input=f"{PASSWORD}\n", expect=1).stderr
    assert [name for name, message in expected.items() if f"\n{name}: {message}" not in said] == []
    assert "will stop" not in said

    graph = onnx.load(model)
    graph.graph.node[-1].op_type = "Mod"
    onnx.save(graph, model)
    assert "JetPack 4.6 cannot build new. Mod: TensorRT 8.2" in command("deploy", model, "nano", expect=1).stderr
    fresh.run("mount -t tmpfs -o size=100m tmpfs /var/lib", user="root")
    said = command("deploy", "--install", "fresh", "picker@old", input="wrong\n", expect=1).stderr
    assert "fresh: It has 100 MB of free disk" in said
    assert "picker@old: sudo refused the password" in said


def test_a_cut_during_the_copy_does_not_stop_the_service(nano, command, model):
    graph = onnx.load(model)
    graph.doc_string = "x" * 10**6
    onnx.save(graph, model)
    service, nano.ssh.cut_after = nano.run("cat /run/service.pid"), 500_000
    assert "The connection failed" in command("deploy", model, "nano", expect=1).stderr
    nano.ssh.cut_after = float("inf")
    wait_for(lambda: nano.run("ls /var/lib/fruitjet-deploy/jobs") == "")
    assert nano.run("cat /run/service.pid") == service


def kill_the_agent(nano):
    (agent,) = [each for each in nano.processes() if each.cmdline()[:1] == ["/opt/fruitjet/bin/python"]]
    agent.kill()


@pytest.mark.parametrize(
    ("stage", "mishap"),
    [
        ("Stopping the service", lambda nano, process: nano.ssh.cut()),
        ("Building", lambda nano, process: nano.ssh.cut()),
        ("Building", lambda nano, process: nano.cut_power()),
        ("Starting the service", lambda nano, process: process.send_signal(signal.SIGINT)),
        ("Building", lambda nano, process: kill_the_agent(nano)),
    ],
    ids=["cut while stopping", "cut while building", "power cut", "Ctrl-C", "job killed"],
)
def test_the_previous_model_serves_after_a_mishap(workstation, nano, model, stage, mishap):
    deploy = ["deploy", model, "nano"]
    with gpu_faults(nano, "hangs"), left_as_it_was(nano), reaching(stage, workstation, *deploy) as process:
        mishap(nano, process)


def test_a_model_that_gives_no_results_is_not_kept(workstation, nano, command, model):
    """The camera is missing. The first trial runs out of time, and the second loses its connection."""
    deploy, before = ["deploy", model, "nano", "--ready-timeout"], serving(nano)
    with left_as_it_was(nano):
        nano.run(f"cp -p {CONFIG} /tmp/kept; sed -i 's,^source: .*,source: rtsp://127.0.0.1:9,' {CONFIG}", user="root")
        assert "the service was not ready within 1 s" in command(*deploy, 1, expect=1).stderr
        assert serving(nano) == before
        with reaching("Waiting for the first results", workstation, *deploy, 600) as process:
            nano.run(f"cp -p /tmp/kept {CONFIG}", user="root")
            assert "in progress" in command("deploy", "--rollback", "nano", expect=1).stderr
            nano.ssh.cut()
    assert "The connection failed" in process.said


def test_bench_measures_there_reports_here_and_restarts_the_service(nano, command, model, tmp_path):
    data = tmp_path / "my data's"
    data.mkdir()
    cv2.imwrite(str(data / "-a.png"), picture(64, 96, red=(24, 16, 72, 48)))
    (data / "-a.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (data / "classes.txt").write_text("red\n")
    outputs = ["--json", "-", "--report", tmp_path / "report.html"]
    with left_as_it_was(nano):
        done = command("bench", model, "--on", "nano", "--seconds", 1, "--source", data, "--data", data, *outputs)
    result = json.loads(done.stdout)
    (case,) = result["cases"]
    assert (result["machine"]["jetpack"], result["machine"]["python"][:3], result["warnings"]) == ("4.6.1", "3.6", [])
    assert (case["model"], case["backend"], case["frame"]) == ("new", "tensorrt", [64, 96])
    assert case["accuracy"]["map50"] > 0.99
    assert "Tegra X1" in (tmp_path / "report.html").read_text()
    assert nano.run("sudo find /var/cache/fruitjet /var/lib/fruitjet-deploy/jobs -mindepth 1 ! -user fruitjet") == ""


def test_the_service_returns_when_a_measurement_is_interrupted(workstation, nano):
    arguments = ["bench", nano.inbox / "first.onnx", "--on", "nano", "--seconds", 300]
    with left_as_it_was(nano), reaching("first: ", workstation, *arguments) as process:
        process.send_signal(signal.SIGINT)


def test_two_models_are_timed_side_by_side_for_compress(workstation, nano, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", workstation.environment["PATH"])
    cv2.imwrite(str(tmp_path / "a.png"), picture(64, 96))
    nano.set_gpu(gpu_ms=20)
    with left_as_it_was(nano):
        models = [nano.inbox / "first.onnx"] * 2
        timing = frame_rates_on(Board("nano"), models, [tmp_path / "a.png"], [Shape(64, 96)], "auto", no_progress)
    nano.set_gpu(gpu_ms=0)
    assert [0 < rate <= 50 for rate in timing.rates] == [True, True]
    assert ("JetPack 4.6.1" in timing.machine, "Tegra X1" in timing.engine) == (True, True)


def test_a_failed_upgrade_leaves_the_old_version_and_a_sound_one_keeps_everything(nano, command, tmp_path):
    """Their bundles hold no packages, so the installed ones must be reused."""
    source = tmp_path / "fruitjet-jetpack4"
    source.mkdir()
    run("bash", "-c", 'source "$0/deploy/environment.sh"; copy_package .; cp -R "$0/deploy" .', CHECKOUT, cwd=source)
    run("sed", "-i", "s/^version = .*/version = 99.0/", source / "setup.cfg")

    def bundle():
        return shutil.make_archive(tmp_path / "bundle", "tar", tmp_path, source.name)

    tensorrt = "/usr/lib/python3.6/site-packages/tensorrt/__init__.py"
    with left_as_it_was(nano):
        nano.run(f"mv {tensorrt} /tmp; echo 'raise ImportError(\"libnvinfer.so.8\")' >{tensorrt}", user="root")
        said = command("deploy", "--bundle", bundle(), "nano", expect=1).stderr
        nano.run(f"mv /tmp/__init__.py {tensorrt}", user="root")
    assert re.search(r"TensorRT does not import \(libnvinfer.so.8\).*sudo apt install nvidia-jetpack", said)
    assert "Stopping the service" not in said

    sound = (source / "cli/serve.py").read_text()
    (source / "cli/serve.py").write_text("raise SystemExit('This version is broken.')")
    with left_as_it_was(nano):
        said = command("deploy", "--bundle", bundle(), "nano", expect=1).stderr
    assert re.search("This version is broken.*The version that was installed before is kept", said, re.S)
    assert nano.run("ls -d /opt/fruitjet*").split() == ["/opt/fruitjet", "/opt/fruitjet-a"]

    (source / "cli/serve.py").write_text(sound)
    (source / "cli/eval.py").unlink()
    nano.run("rm /opt/fruitjet; mv /opt/fruitjet{-a,}; ln -s fruitjet /opt/fruitjet-a", user="root")  # as in 0.1
    kept = f"sudo sha256sum {CONFIG} /var/lib/fruitjet/token"
    before = nano.run(kept), nano.builds(), serving(nano), {row["id"] for row in nano.get("/api/rows")}
    assert re.search("nano +installed +99.0", command("deploy", "--bundle", bundle(), "nano").stdout)
    assert (nano.run(kept), nano.builds(), serving(nano)) == before[:3]
    assert before[3] <= {row["id"] for row in nano.get("/api/rows")}
    assert nano.run(f"find /opt/fruitjet/ -path '*/cli/eval.py'; test ! -e {CSI_DROP_IN}") == ""
    assert nano.run("ls -d /opt/fruitjet*").split() == ["/opt/fruitjet", "/opt/fruitjet-a"]
    nano.run("/opt/fruitjet/bin/pip --version")
    assert '"misuse"' not in nano.run("cat /tmp/gpu-journal")


def test_removal(nano):
    shutil.copytree(CHECKOUT / "deploy", nano.inbox / "deploy")
    uninstall = "sudo /run/test/deploy/uninstall.sh"
    nano.run(uninstall)
    nano.run("curl --silent localhost:8000/health", expect=7)  # refused
    assert set(nano.run(INSTALLED_FILES).split()) == {
        *("/etc/fruitjet", "/etc/systemd/system/fruitjet.service.d", "/var/lib/fruitjet", "/var/lib/fruitjet-deploy")
    }
    nano.run(f"sudo test -s /var/lib/fruitjet/models/first.onnx; {uninstall} --purge; {uninstall} --purge")
    assert nano.run(f"{INSTALLED_FILES}; getent passwd fruitjet || getent group fruitjet", expect=2) == ""

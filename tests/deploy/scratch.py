"""Scratch roots that pose as Nanos, each behind a real OpenSSH server on loopback."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import cameras
from tests.support.blobs import write_blob_model
from tests.support.commands import fruitjet

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
BOARD_PYTHON = CHECKOUT / "build/board/python-3.6"
BOARD_WHEELS = CHECKOUT / "build/board/venv-3.6/wheels"
UNSHARE = ["unshare", "--mount", "--pid", "--net", "--fork"]
PASSWORD = "it's a $ecret"  # see make_nano.sh
INSTALLED_FILES = "sudo find /etc /opt /usr/local /var/cache /var/lib -ipath '*fruitjet*' -prune -print | sort"
CONFIG = "/etc/fruitjet/serve.yaml"
LOCK = "/run/fruitjet-deploy.lock"
SETTINGS = (
    "# Mine\r\nmodel: /var/lib/fruitjet/models/first.onnx  # by hand\r\n"
    "source: 'gst:videotestsrc is-live=true pattern=red ! video/x-raw,width=96,height=64,framerate=4/1'\r\n"
    "host: 0.0.0.0\r\n"
)
PYCUDA_SETUP = """
import setuptools
setuptools.setup(name="pycuda", version="2022.1", packages=["pycuda"], py_modules={})
"""
SSHD_CONFIG = """
HostKey /run/test/host_key
AuthorizedKeysFile /run/test/key.pub
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
KexAlgorithms curve25519-sha256
SetEnv PATH=/usr/local/bin:/usr/bin:/bin
"""


def run(*command, expect=0, **options):
    """Gives all that the command printed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **options)
    print(done.stdout)  # shown if the test fails
    assert done.returncode == expect
    return done.stdout


def wait_for(condition, seconds=120):
    """It asks seldom, because each question to a board starts several programs."""
    return cameras.wait_for(lambda: condition() or time.sleep(0.3), seconds)


def make_key(path):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)


class ScratchNano:
    """A scratch root with its own processes and no network. It sees `inbox` as /run/test."""

    def __init__(self, pid, inbox):
        self.inbox = inbox
        self._pid = pid
        self.enter = ["nsenter", "--target", str(pid), "--mount", "--pid", "--net", "--root", "--wd"]

    def run(self, script, user="grower", expect=0, **options):
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": f"/home/{user}"}
        command = [*self.enter, *become, "bash", "-ec", script]
        return run(*command, expect=expect, env=environment, timeout=900, **options)

    def fetch(self, route, options=""):
        """Empty if the service does not answer."""
        token = '"Authorization: Bearer $(cat /var/lib/fruitjet/token)"'
        return self.run(f"curl -sH {token} {options} localhost:8000{route} || true", user="root")

    def change_settings(self, **changes):
        self.fetch("/api/settings", f"-X PATCH -H 'Content-Type: application/json' -d '{json.dumps(changes)}'")

    def get(self, route):
        return json.loads(self.fetch(route) or "{}")

    def configure(self):
        """Names a tiny model and a slow camera, so that the service costs little while it runs."""
        write_blob_model(self.inbox / "first.onnx", size=96)
        copy = "install -D -m 644 /run/test/first.onnx /var/lib/fruitjet/models/first.onnx"
        self.run(f"{copy}; mkdir -p /etc/fruitjet; cat >{CONFIG}", user="root", input=SETTINGS)

    def set_gpu(self, **faults):
        gpu = {**json.loads(self.run("cat /etc/gpu.json")), **faults}
        self.run("cat >/etc/gpu.new; mv /etc/gpu.new /etc/gpu.json", user="root", input=json.dumps(gpu))

    def builds(self):
        return [json.loads(line)["kind"] for line in self.run("cat /tmp/gpu-journal").splitlines()].count("build")

    def processes(self):
        """Those in this scratch root, but for its first."""
        own, found = os.readlink(f"/proc/{self._pid}/ns/pid"), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if process.pid != self._pid and os.readlink(f"/proc/{process.pid}/ns/pid") == own:
                    found.append(process)
        return found

    def cut_power(self):
        """Nothing gets to clean up, /run is emptied, and the service starts as it would at boot."""
        while self.processes():
            for process in sorted(self.processes(), key=psutil.Process.create_time):  # a guard goes before its job
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.run("rm -rf /run/{systemd,fruitjet,service.pid,*.conf}; systemctl start fruitjet.service", user="root")

    def copy_installation(self, other):
        """Far quicker than installing again."""
        paths = "opt/fruitjet* etc/{fruitjet,passwd,shadow,group,sudoers.d,systemd/system} var/{lib,cache}/fruitjet*"
        packing = [*other.enter, "bash", "-c", f"cd /; tar -c --exclude '*.sqlite*' {paths} usr/local/bin/fruitjet"]
        with subprocess.Popen(packing, stdout=subprocess.PIPE) as packer:
            self.run("tar -x --numeric-owner -C /", user="root", stdin=packer.stdout)


@contextmanager
def scratch_nano(folder):
    inbox, layers = folder / "inbox", folder / "layers"
    layers.mkdir(parents=True)
    shutil.copytree(HERE, inbox)
    shutil.copytree(CHECKOUT / "tests/support/gpu", inbox / "gpu")
    command = [*UNSHARE, HERE / "scratch_root.sh", layers, BOARD_PYTHON, inbox]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        assert keeper.stdout.readline() == b"ready\n"
        (first_process,) = psutil.Process(keeper.pid).children()
        board = ScratchNano(first_process.pid, inbox)
        board.run("/run/test/make_nano.sh", user="root")
        yield board


class SshServer:
    """Listens on loopback, and relays each connection to an sshd in the scratch root, so that it can be cut."""

    def __init__(self, nano, public_key):
        self.cut_after = float("inf")  # bytes that one connection may upload
        self._nano, self._sockets = nano, []
        make_key(nano.inbox / "host_key")
        shutil.copy(public_key, nano.inbox / "key.pub")
        (nano.inbox / "sshd_config").write_text(SSHD_CONFIG)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.known_host = f"[127.0.0.1]:{self.port} {(nano.inbox / 'host_key.pub').read_text()}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        ours, theirs = socket.socketpair()
        self._sockets += [client, ours]
        sshd = [*self._nano.enter, "/usr/sbin/sshd", "-i", "-f", "/run/test/sshd_config"]
        with client, ours, subprocess.Popen(sshd, stdin=theirs, stdout=theirs):
            theirs.close()
            threading.Thread(target=_relay, args=(ours, client, float("inf")), daemon=True).start()
            _relay(client, ours, self.cut_after)


def _relay(source, target, limit):
    with suppress(OSError):
        for data in iter(lambda: source.recv(2**16), b""):
            limit -= len(data)
            if limit < 0:
                break
            target.sendall(data)
    for end in (source, target):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Workstation(ExitStack):
    """Has a key, known hosts and a configuration of its own, which the `ssh` on its PATH reads."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        make_key(folder / "key")
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
        (folder / "ssh").chmod(0o755)
        (folder / "known_hosts").touch()
        self.environment = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", **self._offline_packages()}

    def _offline_packages(self):
        """Settings with which pip finds the Nano's pins, and a stand-in for PyCUDA's source."""
        source = shutil.copytree(CHECKOUT / "tests/support/gpu/modules", self.folder / "pycuda-2022.1")
        (source / "sitecustomize.py").write_text("import os; os.environ['GPU_STAND_IN'] = '/etc/gpu.json'")
        (source / "setup.py").write_text(PYCUDA_SETUP.format([path.stem for path in source.glob("s*.py")]))
        shutil.make_archive(source, "gztar", self.folder, source.name)
        links = f"{BOARD_WHEELS.as_uri()} {self.folder.as_uri()}"
        return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": links, "XDG_CACHE_HOME": str(self.folder / "cache")}

    def fruitjet(self, *arguments, **options):
        return fruitjet(*arguments, **{"env": self.environment, "cwd": self.folder, "input": "", **options})

    def add_host(self, name, port, **settings):
        files = {"IdentityFile": self.folder / "key", "UserKnownHostsFile": self.folder / "known_hosts"}
        settings = {
            "HostName": "127.0.0.1",
            "Port": port,
            "User": "grower",
            "IdentityAgent": "none",
            **files,
            **settings,
        }
        with (self.folder / "config").open("a") as config:
            config.write(f"Host {name}\n" + "".join(f"  {key} {value}\n" for key, value in settings.items()))

    def add_board(self, name):
        nano = self.enter_context(scratch_nano(self.folder / name))
        nano.ssh = SshServer(nano, self.folder / "key.pub")
        self.callback(nano.ssh.close)
        self.add_host(name, nano.ssh.port)
        with (self.folder / "known_hosts").open("a") as known:
            known.write(nano.ssh.known_host)
        return nano

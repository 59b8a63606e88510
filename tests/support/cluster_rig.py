"""A real Ray cluster on loopback. Only subprocesses import Ray, and they run this file."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

import rig
from brood_engine.cluster.local import control

BIRTHS = ("spawn", "run", "watch")
# A node that refuses connections is found dead in a second; a slow one is given as long as ever.
HEALTH = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}


class Cluster:
    """`env` lets a process join it."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="ray-")
        self.folder, self.address, self.nodes = self._folder.name, None, {}
        Path(self.folder, "token").write_text(secrets.token_hex(32))
        self.env = control.environment(self.folder, control.LOCAL) | {"TMPDIR": self.folder}

    def add_node(self, **options):
        """Its id. The first node is the head."""
        if self.address is None:
            options["_system_config"] = HEALTH
        process = subprocess.Popen(
            self._command("node", folder=self.folder, head=self.address, **options),
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.address, node = process.stdout.readline().decode().split()
        self.nodes[node] = process
        return node

    def remove_node(self, node):
        """Without warning: Ray's processes die with the one that started them."""
        with self.nodes.pop(node) as process:
            process.kill()

    def holdings(self):
        """The names of all live actors and placement groups."""
        command = self._command("holdings", address=self.address)
        return json.loads(subprocess.check_output(command, env=self.env, timeout=rig.PATIENCE))

    def close(self):
        for node in reversed(list(self.nodes)):
            self.remove_node(node)
        rig.kill_descendants()
        self._folder.cleanup()

    def _command(self, job, **arguments):
        return [sys.executable, __file__, job, json.dumps(arguments)]


class RemoteEngine(rig.Engine):
    """It adds `resources` to every birth that does not give its own."""

    def __init__(self, home, cluster, resources, *flags, env=None):
        super().__init__(home, "--ray", cluster.address, *flags, env=cluster.env | (env or {}))
        self.resources = resources

    def call(self, method, /, **params):
        return super().call(method, **self._placed(method, params))

    def websocket(self, **options):
        socket = super().websocket(**options)
        send = socket.send
        socket.send = lambda method, /, **params: send(method, **self._placed(method, params))
        return socket

    def _placed(self, method, params):
        return {"resources": self.resources, **params} if method in BIRTHS else params


def _commands():
    """Of the live descendants. One that is exiting has none."""
    commands = {}
    for process in rig.descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            commands[process] = " ".join(process.cmdline())
    return {process: command for process, command in commands.items() if command}


def mentioning(word):
    """Live descendants with this in their command line."""
    return [process for process, command in _commands().items() if word in command]


def outside_ray():
    """Live descendants, less Ray's own and those that stand between an engine and its keepers."""
    words = ("ray::", "/ray/", __file__, "brood-ray-", "brood-node-cleanup")
    return [p for p, command in _commands().items() if not any(w in command for w in words)]


def node(**options):
    from brood_engine.cluster.local.head import LoopbackNode

    started = LoopbackNode(**options)
    print(started.gcs_address, started.node_id, flush=True)
    sys.stdin.read()


def holdings(address):
    import ray

    ray.init(address, logging_level="ERROR", log_to_driver=False)
    actors = [actor["name"] for actor in ray.util.list_named_actors(all_namespaces=True)]
    groups = ray.util.placement_group_table().values()
    print(json.dumps(actors + [g["name"] for g in groups if g["state"] != "REMOVED"]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    {"node": node, "holdings": holdings}[sys.argv[1]](**json.loads(sys.argv[2]))

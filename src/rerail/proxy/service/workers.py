"""Several processes on one port. Gunicorn restarts those that die, and drains them all."""

import os
import shutil
import socket
import tempfile
from pathlib import Path
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.workers.base import Worker

from rerail.proxy.service.shared import Shared
from rerail.proxy.settings import Settings

_MEMORY = Path("/dev/shm")  # workers count in mapped files, and a full disk would kill them


def serve_in_workers(settings: Settings, shared: Shared, listener: socket.socket) -> None:
    """Must run before prometheus_client is imported, which reads its variable once."""
    folder = tempfile.mkdtemp(prefix="rerail-", dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None)
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
    from prometheus_client.multiprocess import mark_process_dead

    from rerail.proxy.service.process import serve

    class ServiceWorker(Worker):  # type: ignore[misc]
        def run(self) -> None:
            shared.worker = self.index
            shared.total_in_flight(0)
            serve(settings, shared, self.sockets[0].sock, self._alive)

        def _alive(self) -> bool:
            self.notify()
            return bool(self.alive and self.ppid == os.getppid())

    def assign_index(arbiter: Any, worker: Any) -> None:
        free = set(range(settings.workers)) - {other.index for other in arbiter.WORKERS.values()}
        worker.index = min(free, default=0)

    options = {
        "bind": [f"fd://{listener.detach()}"],
        "workers": settings.workers,
        "worker_class": ServiceWorker,
        "worker_tmp_dir": folder,
        "graceful_timeout": int(settings.drain) + 15,
        "loglevel": "warning",
        "control_socket_disable": True,
        "pre_fork": assign_index,
        "child_exit": lambda arbiter, worker: mark_process_dead(worker.pid),  # type: ignore[no-untyped-call]
        "on_exit": lambda arbiter: shutil.rmtree(folder, ignore_errors=True),
    }

    class Application(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> object:
            return serve

    Application().run()

"""A stand-in for Databento's live gateway on loopback, which speaks its text handshake and then DBN."""

import hashlib
import socket
from contextlib import suppress
from threading import Event, Thread

from support.dbn import encode, header

KEY = "db-" + "madeUpForTests" * 2 + "x"
CHALLENGE = "0123456789abcdef0123456789abcdef"


class Gateway:
    """Each connection gets the next of `sessions`, a list of records. All but the last then close."""

    def __init__(self, *sessions):
        self.sessions = list(sessions)
        self.logins, self.subscriptions = [], []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._closed = Event()
        self.host, self.port = self._listener.getsockname()
        self.address = f"{self.host}:{self.port}"

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while self.sessions:
                connection, _ = self._listener.accept()
                with connection, connection.makefile() as lines:
                    self._serve(connection, (_fields(line) for line in lines))

    def _serve(self, connection, requests):
        connection.sendall(f"lsg_version=0.0.0\ncram={CHALLENGE}\n".encode())
        login = next(requests)
        self.logins.append(login)
        if login["auth"] != f"{hashlib.sha256(f'{CHALLENGE}|{KEY}'.encode()).hexdigest()}-{KEY[-5:]}":
            connection.sendall(b"success=0|error=Authentication failed.\n")
            return
        connection.sendall(b"success=1|session_id=1\n")
        while "start_session" not in (request := next(requests)):
            self.subscriptions.append(request)
        connection.sendall(encode(header(None, {}, None, login["dataset"]), *self.sessions.pop(0)))
        if not self.sessions:
            self._closed.wait()


def _fields(line):
    return dict(field.split("=", 1) for field in line.strip().split("|"))

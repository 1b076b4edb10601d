"""A stand-in for Databento's live gateway on loopback, which speaks its text handshake and then DBN."""

import hashlib
import socket
from contextlib import suppress
from itertools import chain
from threading import Lock, Thread

from support.dbn import header

KEY = "db-" + "madeUpForTests" * 2 + "x"
CHALLENGE = "0123456789abcdef0123456789abcdef"
LIMIT_REACHED = "User has reached their open connection limit"


class Silent(list):
    """A session that stays open after its records, until the client closes it."""


class Gateway:
    """Each connection gets the next of `sessions`: some records, or the words of a refused login.

    All but the last then close. Like an account with one connection, it refuses a second while one is open.
    """

    def __init__(self, *sessions):
        self.sessions, self.refused = list(sessions), 0
        self._slot = Lock()
        self.logins, self.subscriptions = [], []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._connections = []
        self.host, self.port = self._listener.getsockname()
        self.address = f"{self.host}:{self.port}"

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._connections):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self._connections.append(connection)
                Thread(target=self._talk, args=[connection], daemon=True).start()

    def _talk(self, connection):
        with suppress(OSError, StopIteration), connection, connection.makefile() as lines:
            self._serve(connection, (_fields(line) for line in lines))

    def _serve(self, connection, requests):
        connection.sendall(f"lsg_version=0.0.0\ncram={CHALLENGE}\n".encode())
        login = next(requests)
        self.logins.append(login)
        if login["auth"] != f"{hashlib.sha256(f'{CHALLENGE}|{KEY}'.encode()).hexdigest()}-{KEY[-5:]}":
            connection.sendall(b"success=0|error=Authentication failed.\n")
            return
        if not self._slot.acquire(timeout=1):
            self.refused += 1
            connection.sendall(f"success=0|error={LIMIT_REACHED}\n".encode())
            return
        try:
            self._session(connection, requests, login["dataset"], self.sessions.pop(0))
        finally:
            self._slot.release()

    def _session(self, connection, requests, dataset, session):
        if isinstance(session, str):
            connection.sendall(f"success=0|error={session}\n".encode())
            return
        connection.sendall(b"success=1|session_id=1\n")
        while "start_session" not in (request := next(requests)):
            self.subscriptions.append(request)
        for record in chain([header(None, {}, None, dataset)], session):
            connection.sendall(bytes(record))
        if isinstance(session, Silent) or not self.sessions:
            next(requests, None)


def _fields(line):
    return dict(field.split("=", 1) for field in line.strip().split("|"))

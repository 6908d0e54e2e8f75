"""An HTTP server on 127.0.0.1 that streams bytes, and misbehaves on request."""

import base64
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.connections.append(self.connection.dup())
        if server.login and self.headers["Authorization"] != server.login:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        self.send_response(200)
        if server.length:
            self.send_header("Content-Length", str(server.length))
        self.end_headers()
        self.wfile.write(server.data)
        while server.filler and not server.finished.wait(0.05):
            self.wfile.write(server.filler)
        if server.stall:
            server.finished.wait()

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, address):
        pass  # Clients hang up early on purpose.

    def url(self, name="live.ts", login=""):
        return f"http://{login and login + '@'}127.0.0.1:{self.server_port}/{name}"

    def all_hung_up(self):
        """Tell whether every client has closed its end."""
        for connection in self.connections:
            connection.settimeout(5)
            try:
                if connection.recv(1):
                    return False
            except ConnectionResetError:
                pass
            except TimeoutError:
                return False
        return bool(self.connections)


@contextmanager
def serve(data, *, stall=False, length=None, login=None, filler=b""):
    """Serve `data`; then hang up, `stall`, or repeat `filler`. `length` is the size promised."""
    server = _Server(("127.0.0.1", 0), _Handler)
    server.data, server.stall, server.length, server.filler = data, stall, length, filler
    server.login = login and f"Basic {base64.b64encode(login.encode()).decode()}"
    server.finished, server.connections = threading.Event(), []
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield server
    finally:
        server.finished.set()
        server.shutdown()
        server.server_close()
        thread.join()
        for connection in server.connections:
            connection.close()

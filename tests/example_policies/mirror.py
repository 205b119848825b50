"""Serves the current folder over TLS to those who bring the token. Prints its port, then nothing."""

import http.server
import os
import ssl


class Mirror(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers.get("Authorization") == f"Bearer {os.environ['TOKEN']}":
            return super().send_head()
        self.send_error(401)
        return None

    def log_request(self, code="-", size="-"):
        with open("../requests", "a") as log:
            print(int(code), self.command, self.path, file=log)

    def log_message(self, *_):
        pass


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("../mirror.pem", "../mirror.key")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()

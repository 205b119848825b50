"""Sends its input to HOST:PORT byte for byte, by the way that is named, and prints all that comes back."""

import contextlib
import os
import socket
import ssl
import sys
from urllib.parse import urlsplit

way, target = sys.argv[1:]
host, port = target.split(":")
proxy = urlsplit(os.environ["HTTPS_PROXY"])
stream = socket.create_connection((proxy.hostname, proxy.port))
if "connect" in way:
    stream.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    stream.recv(1000)
if "socks" in way:
    stream.sendall(b"\x05\x01\x00")
    stream.recv(2)
    stream.sendall(b"\x05\x01\x00\x01" + socket.inet_aton(host) + int(port).to_bytes(2, "big"))
    stream.recv(10)
if "tls" in way:
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    stream = context.wrap_socket(stream, server_hostname=host)
stream.sendall(sys.stdin.buffer.read())
with contextlib.suppress(OSError):
    while data := stream.recv(65536):
        sys.stdout.buffer.write(data)

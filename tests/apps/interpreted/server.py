"""Usage: python3 server.py KEY CERTIFICATE PORT"""

import socket
import ssl
import sys

key, certificate, port = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate, key)
server = context.wrap_socket(socket.create_server(("127.0.0.1", int(port))), server_side=True)
print("listening", flush=True)
while True:
    with server.accept()[0] as client:
        client.recv(1024)
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\nserved")

"""An OAuth 2 issuer on loopback, whose signed tokens a real broker checks."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa


def _text(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


@contextmanager
def token_issuer(client_id, secret):
    """Yields its URL. Any GET gives its key, and any POST a token."""
    key = rsa.generate_private_key(65537, 2048)
    header = {"alg": "RS256", "kid": "1"}
    public = {
        "kty": "RSA",
        "use": "sig",
        "e": "AQAB",
        "n": _text(key.public_key().public_numbers().n.to_bytes(256)),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, {"keys": [header | public]})

        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"]))
            basic = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
            if (basic, form) != (
                f"{client_id}:{secret}",
                b"grant_type=client_credentials&scope=read",
            ):
                return self.answer(401, {"error": "invalid_client"})
            now = int(time.time())
            claims = {
                "sub": client_id,
                "aud": "kafka",
                "iss": "tests",
                "iat": now,
                "exp": now + 3600,
            }
            signed = ".".join(_text(json.dumps(part).encode()) for part in (header, claims))
            signature = _text(key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))
            return self.answer(200, {"access_token": f"{signed}.{signature}", "expires_in": 3600})

        def answer(self, status, document):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body := json.dumps(document).encode())))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()

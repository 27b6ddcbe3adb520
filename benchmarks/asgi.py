"""Our routes and scorer behind uvicorn or Granian, to show what our own HTTP code is worth.

python -m benchmarks.asgi uvicorn|granian CONFIG
"""

import asyncio
import gc
import sys
from functools import partial
from pathlib import Path

from streamtrain.config.loading import load_config
from streamtrain.serving.http.messages import Request
from streamtrain.serving.server import ModelServer


def application(path: str):
    server = ModelServer(load_config(Path(path)))
    server.follower.poll()
    gc.freeze()

    async def app(scope, receive, send):
        message = await receive()
        body = message["body"]
        while message.get("more_body"):
            message = await receive()
            body += message["body"]
        answered = asyncio.get_running_loop().create_future()
        target = (scope["method"], scope["path"], scope["query_string"])
        server.routes(Request(*target, dict(scope["headers"]), body), answered.set_result)
        reply = await answered
        headers = [
            (b"content-type", reply.content_type),
            (b"content-length", b"%d" % len(reply.body)),
        ]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})

    return app


if __name__ == "__main__":
    name, path = sys.argv[1:]
    settings = load_config(Path(path)).serving
    if name == "uvicorn":
        import uvicorn

        quick = {"loop": "uvloop", "http": "httptools", "lifespan": "off", "ws": "none"}
        quiet = dict.fromkeys(("access_log", "proxy_headers", "server_header"), False)
        uvicorn.run(application(path), host=settings.host, port=settings.port, **quick, **quiet)
    else:
        from granian import Granian

        quick = {"interface": "asginl", "loop": "uvloop", "http": "1", "websockets": False}
        server = Granian("", settings.host, settings.port, **quick)
        server.serve(target_loader=partial(application, path), wrap_loader=False)

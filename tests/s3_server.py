"""moto's S3 on a loopback port: `python -m s3_server PORT`.

moto's own server looks through all its services for each request, and then drops the connection.
"""

import asyncio
import sys

from moto.server import create_backend_app
from tornado.httpserver import HTTPServer
from tornado.wsgi import WSGIContainer


class Container(WSGIContainer):
    def environ(self, request):
        # A key may hold a "?", and Arrow uploads in chunks whose total length no header gives.
        return super().environ(request) | {"RAW_URI": request.uri, "wsgi.input_terminated": True}


async def serve(port):
    HTTPServer(Container(create_backend_app("s3"))).listen(port, "127.0.0.1")
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))

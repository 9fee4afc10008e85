"""Builds a large index in memory, then serves it over HTTP on port 8000.

GET /lookup/WORD  the documents that contain a word
GET /note/TEXT    stores a note in memory and in a file
GET /             the hostname, the PID and the notes
"""

import json
import os
import random
import socket
import sys
from array import array
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

WORDS = 100_000
DOCUMENTS_PER_WORD = 500
NOTE_FILE = Path("/root/note")

index = {f"word{n}": array("I", random.randbytes(4 * DOCUMENTS_PER_WORD)) for n in range(WORDS)}
notes: list[str] = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        verb, _, text = self.path[1:].partition("/")
        if verb == "note":
            notes.append(text)
            NOTE_FILE.write_text(text)
        response = {"host": socket.gethostname(), "pid": os.getpid(), "notes": notes}
        if verb == "lookup":
            response["documents"] = index.get(text, array("I"))[:3].tolist()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode() + b"\n")

    def log_message(self, format: str, *args: object) -> None:
        pass


server = HTTPServer(("", 8000), Handler)
print(f"indexed {WORDS * DOCUMENTS_PER_WORD:,} entries", flush=True)
# The parent exits so that the command returns, and the child keeps serving.
if os.fork():
    sys.exit()
server.serve_forever()

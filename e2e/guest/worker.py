"""Implements the ping, fill and change requests of worker.rs, to model an agent written in Python."""

import mmap
import random
import socket

PAGE = 4096
PAGES_PER_MIB = 256


def main() -> None:
    memory = mmap.mmap(-1, PAGE)
    position = 0
    listener = socket.create_server(("", 7000))
    print("listening", flush=True)
    while True:
        connection, _ = listener.accept()
        with connection:
            verb, _, amount = connection.recv(64).decode().strip().partition(" ")
            pages = int(amount or 0) * PAGES_PER_MIB
            if verb == "fill":
                memory = mmap.mmap(-1, pages * PAGE, mmap.MAP_PRIVATE)
            for _ in range(pages):
                position = (position + (PAGE if verb == "fill" else 7919 * PAGE)) % len(memory)
                memory[position : position + PAGE] = random.randbytes(PAGE)
            connection.sendall(socket.gethostname().encode() if verb == "ping" else b"ok")


main()

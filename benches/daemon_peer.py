"""REST throughput and latency of the daemon, beside a plain Python server over TensorFlow.

    python benches/daemon_peer.py [export/mlp_small export/transformer ...]

Each argument is a folder that `benches/workloads/export.py` wrote; `half_plus_two` is always measured.
The servers take turns under the same closed-loop clients on loopback, and their answers must agree.
"""

import argparse
import json
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from daemon_support import LOOPBACK, save_half_plus_two, started

TURNS = 3


def serve_with_tensorflow(models: list[str]) -> None:
    """The peer: a thread for each connection, each calling the SavedModel's signature."""
    import tensorflow as tf

    pairs = (model.split("=", 1) for model in models)
    loaded = {f"/v1/models/{name}:predict": tf.saved_model.load(path) for name, path in pairs}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        wbufsize = -1

        def do_POST(self) -> None:
            signature = loaded[self.path].signatures["serving_default"]
            given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
            specs = signature.structured_input_signature[1]
            inputs = {k: np.asarray(given[k], x.dtype.as_numpy_dtype) for k, x in specs.items()}
            outputs = {k: x.numpy().tolist() for k, x in signature(**inputs).items()}
            only = next(iter(outputs.values()))
            body = json.dumps({"outputs": outputs if len(outputs) > 1 else only}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"listening on http=127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


def ask(port: int, request: bytes, seconds: float) -> tuple[list[float], bytes]:
    """Latencies, and the last answer. A bare socket leaves most of the CPU to the server."""
    latencies, end = [], time.perf_counter() + seconds
    with socket.create_connection(("127.0.0.1", port), 60) as peer, peer.makefile("rb") as reader:
        while True:
            start, length = time.perf_counter(), 0
            peer.sendall(request)
            status = reader.readline()
            while header := reader.readline().strip().lower():
                if header.startswith(b"content-length:"):
                    length = int(header.split(b":")[1])
            body = reader.read(length)
            assert b" 200 " in status, body
            latencies.append(time.perf_counter() - start)
            if time.perf_counter() > end:
                return latencies, body


def compare(name: str, inputs: object, ports: list[int], clients: int, seconds: float) -> None:
    body = json.dumps({"inputs": inputs})
    head = (
        f"POST /v1/models/{name}:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    )
    request = f"{head}\r\n\r\n{body}".encode()
    ours, theirs = (json.loads(ask(port, request, 0.2)[1])["outputs"] for port in ports)
    for key in theirs if isinstance(theirs, dict) else [slice(None)]:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-4, atol=1e-4)

    latencies: dict[int, list[float]] = {port: [] for port in ports}
    elapsed = dict.fromkeys(ports, 0.0)
    with ThreadPoolExecutor(clients) as pool:
        for port in ports * TURNS:
            start = time.perf_counter()
            for run in [pool.submit(ask, port, request, seconds / TURNS) for _ in range(clients)]:
                latencies[port] += run.result()[0]
            elapsed[port] += time.perf_counter() - start
    rate, peer_rate = (len(latencies[port]) / elapsed[port] for port in ports)
    p99, peer_p99 = (np.percentile(latencies[port], 99) * 1e3 for port in ports)
    print(
        f"| `{name}` | {rate:,.0f} | {peer_rate:,.0f} | {rate / peer_rate:.1f}x "
        f"| {p99:.2f} | {peer_p99:.2f} | {peer_p99 / p99:.1f}x |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exported", nargs="*", type=Path)
    parser.add_argument("--binary", default="target/release/tensorlift")
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=6, help="for each model and server")
    parser.add_argument("--model", action="append", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.model:
        return serve_with_tensorflow(args.model)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_half_plus_two(folder / "half")
        flags = [f"--model=half_plus_two={folder}/half"]
        requests: dict[str, object] = {"half_plus_two": {"x": [1.0, 2.0, 5.0]}}
        for path in args.exported:
            flags.append(f"--model={path.name}={path}/saved_model")
            requests[path.name] = {x.stem: np.load(x).tolist() for x in path.glob("inputs/*.npy")}
        with (
            started([args.binary, "serve", *LOOPBACK, *flags], folder) as daemon,
            started([sys.executable, __file__, *flags], folder) as peer,
        ):
            print("| Model | Requests/s | Peer | Gain | p99, ms | Peer | Gain |")
            print("| --- | --: | --: | --: | --: | --: | --: |")
            ports = [daemon.ports["http"], peer.ports["http"]]
            for name, inputs in requests.items():
                compare(name, inputs, ports, args.clients, args.seconds)


if __name__ == "__main__":
    main()

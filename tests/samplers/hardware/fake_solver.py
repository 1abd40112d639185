"""D-Wave's solver API on loopback, answered by a `VirtualQPU`."""

import base64
import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dimod
import numpy as np
from dwave.cloud.testing import mocks

from qbm.samplers import VirtualQPU

TOKEN = "FAKE-0123456789abcdef"


class FakeSolver(ThreadingHTTPServer):
    """`faults` maps the number of a submission, from 1, to what goes wrong with it."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.qpu, self.faults, self.received, self.seconds = VirtualQPU(size=3, seed=0), {}, [], 0.0
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def configuration(self):
        address = f"http://127.0.0.1:{self.server_port}/"
        endpoints = dict.fromkeys(
            ("endpoint", "metadata_api_endpoint", "leap_api_endpoint"), address
        )
        return endpoints | {"token": TOKEN, "cache_enabled": False}

    def description(self):
        properties = self.qpu.properties | {
            "supported_problem_types": ["ising", "qubo"],
            "parameters": dict.fromkeys(self.qpu.parameters, ""),
            "problem_timing_data": mocks.qpu_problem_timing_data("advantage"),
        }
        graph = {"qubits": self.qpu.nodelist, "couplers": self.qpu.edgelist}
        return mocks.structured_solver_data("fake", "1", properties=properties, **graph) | {
            "avg_load": 0
        }

    def solve(self, problem):
        fields, couplings = (
            np.frombuffer(base64.b64decode(problem["data"][k])) for k in ("lin", "quad")
        )
        active = {q: h for q, h in zip(self.qpu.nodelist, fields, strict=True) if not np.isnan(h)}
        edges = [(u, v) for u, v in self.qpu.edgelist if u in active and v in active]
        bqm = dimod.BQM.from_ising(active, dict(zip(edges, couplings, strict=True)))
        reads = self.qpu.sample(bqm, **problem["params"])
        self.seconds += reads.info["timing"]["qpu_access_time"] / 1e6
        arrays = {
            "active_variables": np.array(reads.variables, "<i4"),
            "num_occurrences": reads.record.num_occurrences.astype("<i4"),
            "energies": reads.record.energy,
            "solutions": np.packbits(reads.record.sample > 0, axis=1),
        }
        packed = {
            name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()
        }
        return packed | {"format": "qp", "num_variables": max(self.qpu.nodelist) + 1} | reads.info


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, value, status=200):
        body = json.dumps(value).encode()
        self.send_response(status)
        accept = self.headers.get("Accept", "*/*")
        self.send_header("Content-Type", "application/json" if accept == "*/*" else accept)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.headers.get("X-Auth-Token") != TOKEN:
            return self.reply({"error_msg": "Invalid token"}, 401)
        if "solvers" in self.path:
            return self.reply([self.server.description()])
        released = self.server.released.wait(0.05)
        self.reply(
            [{"id": "stuck", "status": "CANCELLED" if released else "PENDING", "type": "ising"}]
        )

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        (problem,) = json.loads(zlib.decompress(body))
        self.server.received.append(problem)
        fault = self.server.faults.get(len(self.server.received))
        status = {"id": str(len(self.server.received)), "type": "ising"}
        if fault in (401, 429, 500):
            self.reply({"error_code": fault, "error_msg": f"refused for {TOKEN}"}, fault)
        elif fault == "offline":
            self.reply([status | {"status": "FAILED", "error_message": "Solver is offline"}])
        elif fault == "pending":
            self.reply([status | {"id": "stuck", "status": "PENDING"}])
        elif fault != "dropped":
            self.reply([status | {"status": "COMPLETED", "answer": self.server.solve(problem)}])

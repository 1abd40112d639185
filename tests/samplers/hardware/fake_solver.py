"""D-Wave's solver API on loopback, answered by a `VirtualQPU`.

A problem is pending when its POST is answered. It runs once it has been polled or fetched, unless
it is cancelled first, and its answer takes a request of its own.
"""

import base64
import json
import threading
import time
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import dimod
import numpy as np
from dwave.cloud.testing import mocks

from qbm.samplers import VirtualQPU

TOKEN = "FAKE-0123456789abcdef"


class FakeSolver(ThreadingHTTPServer):
    """`faults[stage, n]` is what goes wrong with the nth request of that stage, from 1.

    The stages are "post", "poll", "download", "cancel" and "list". A fault is an HTTP status, a
    function to call first, or:

    dropped            no reply, and no effect
    lost, 502, slow    the POST takes effect, but its reply is missing, an error, or late
    offline, failed    the problem ends so
    cancelled, stuck   its owner cancels it; or it stays pending until `stuck` is emptied
    """

    daemon_threads = True

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.chips = {"fake": (VirtualQPU(size=3, seed=0), "graph1")}
        self.cache, self.faults, self.counts = cache, {}, Counter()
        self.problems, self.stuck, self.ran, self.waits_for = {}, set(), [], 0
        self.seconds, self.lock = 0.0, threading.RLock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        """A killed client hangs up."""

    def configuration(self):
        address = f"http://127.0.0.1:{self.server_port}/"
        names = "endpoint", "metadata_api_endpoint", "leap_api_endpoint"
        own = {"token": TOKEN, "cache_enabled": True, "cache_home": str(self.cache)}
        return dict.fromkeys(names, address) | own | {"poll_backoff_min": 0.001}

    def description(self, name):
        qpu, graph_id = self.chips[name]
        properties = qpu.properties | {
            "supported_problem_types": ["ising", "qubo"],
            "parameters": dict.fromkeys(qpu.parameters, ""),
            "problem_timing_data": mocks.qpu_problem_timing_data("advantage"),
        }
        graph = {"qubits": qpu.nodelist, "couplers": qpu.edgelist}
        found = mocks.structured_solver_data(name, graph_id, properties=properties, **graph)
        found["properties"]["num_qubits"] = max(qpu.nodelist) + 1
        return found | {"avg_load": 0}

    @property
    def n_run_twice(self):
        """Problems count as equal by their content, whatever their ids and labels."""
        contents = [json.dumps([problem["data"], problem["params"]]) for problem in self.ran]
        return len(contents) - len(set(contents))

    def accept(self, problem, fault):
        name, graph_id = problem["solver"]["name"], problem["solver"]["version"]["graph_id"]
        if name not in self.chips or self.chips[name][1] != graph_id:
            return {"error_code": 400, "error_msg": "No solver has this name and graph_id"}
        problem |= {"id": f"problem-{len(self.problems) + 1}", "status": "PENDING"}
        self.problems[problem["id"]] = problem
        if fault in ("offline", "failed"):
            problem |= {"status": "FAILED", "error_message": f"Solver is {fault}"}
        problem |= {"status": "CANCELLED"} if fault == "cancelled" else {}
        self.stuck |= {problem["id"]} if fault == "stuck" else set()
        return self.status(problem) | {"status": "PENDING"}

    def status(self, problem):
        shown = "id", "type", "solver", "label", "status", "error_message"
        return {k: problem[k] for k in shown if k in problem} | {
            "submitted_on": "2027-01-01T00:00Z"
        }

    def advance(self):
        """All that wait get their turn, whether or not anyone still asks for them."""
        with self.lock:
            for problem in self.problems.values() if len(self.problems) >= self.waits_for else ():
                if problem["status"] == "PENDING" and problem["id"] not in self.stuck:
                    problem |= {"answer": self.solve(problem), "status": "COMPLETED"}
                    self.ran.append(problem)

    def solve(self, problem):
        qpu = self.chips[problem["solver"]["name"]][0]
        fields, couplings = (
            np.frombuffer(base64.b64decode(problem["data"][k])) for k in ("lin", "quad")
        )
        active = {q: h for q, h in zip(qpu.nodelist, fields, strict=True) if not np.isnan(h)}
        edges = [(u, v) for u, v in qpu.edgelist if u in active and v in active]
        bqm = dimod.BQM.from_ising(active, dict(zip(edges, couplings, strict=True)))
        reads = qpu.sample(bqm, **problem["params"])
        self.seconds += reads.info["timing"]["qpu_access_time"] / 1e6  # not quite the estimate
        arrays = {
            "active_variables": np.array(reads.variables, "<i4"),
            "num_occurrences": reads.record.num_occurrences.astype("<i4"),
            "energies": reads.record.energy,
            "solutions": np.packbits(reads.record.sample > 0, axis=1),
        }
        packed = {
            name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()
        }
        return packed | {"format": "qp", "num_variables": max(qpu.nodelist) + 1} | reads.info


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, value, status=200):
        body = json.dumps(value).encode()
        self.send_response(status)
        accept = self.headers.get("Accept", "*/*")
        self.send_header("Content-Type", "application/json" if accept == "*/*" else accept)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=3600" if "solvers" in self.path else "no-store")
        self.end_headers()
        self.wfile.write(body)

    def refuse(self, status):
        self.reply({"error_code": status, "error_msg": f"refused for {TOKEN}"}, status)

    def fault(self, stage):
        """Whether the request is to go on, and its fault."""
        with self.server.lock:
            self.server.counts[stage] += 1
            fault = self.server.faults.get((stage, self.server.counts[stage]))
        if callable(fault):
            fault = fault()
        if refused := isinstance(fault, int) and (stage, fault) != ("post", 502):
            self.refuse(fault)
        return not refused and fault != "dropped", fault

    def body(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        return json.loads(zlib.decompress(raw) if self.headers["Content-Encoding"] else raw)

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        last, query = url.path.strip("/").split("/")[-1], parse_qs(url.query)
        if self.headers.get("X-Auth-Token") != TOKEN:
            return self.reply({"error_msg": "Invalid token"}, 401)
        if last == "remote":
            return self.reply([server.description(name) for name in server.chips])
        if "solvers" in url.path:
            return (
                self.reply(server.description(last)) if last in server.chips else self.refuse(404)
            )
        stage = "poll" if "id" in query else "list" if "label" in query else "download"
        if not self.fault(stage)[0]:
            return None
        server.advance()
        if stage == "download":
            problem = server.problems[last]
            answer = {"answer": problem["answer"]} if "answer" in problem else {}
            return self.reply(server.status(problem) | answer)
        name, wanted = (
            ("id", query["id"][0].split(",")) if "id" in query else ("label", query["label"])
        )
        time.sleep(0.02 * bool(server.stuck))
        return self.reply(
            [server.status(p) for p in [*server.problems.values()] if p[name] in wanted]
        )

    def do_POST(self):
        problems, (goes_on, fault) = self.body(), self.fault("post")
        if not goes_on:
            return
        with self.server.lock:
            statuses = [self.server.accept(problem, fault) for problem in problems]
        time.sleep(1.5 * (fault == "slow"))
        if fault != "lost":
            self.refuse(502) if fault == 502 else self.reply(statuses)

    def do_DELETE(self):
        problems = [self.server.problems[name] for name in self.body()]
        if self.fault("cancel")[0]:
            with self.server.lock:
                for problem in problems:
                    problem |= {"status": "CANCELLED"} if problem["status"] == "PENDING" else {}
            self.reply(list(map(self.server.status, problems)))

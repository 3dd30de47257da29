"""A chat server on the loopback interface, whose replies a test's own function gives."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with self.server.lock:
            self.server.seen.append(body)
        answer = self.server.answer(body)
        status, content = answer if isinstance(answer, tuple) else (200, {"message": {"content": answer}})
        if status == 200:
            asked, said = (len(json.dumps(own)) // 4 for own in (body["messages"], content["message"]["content"]))
            most = body.get("max_tokens") or body["max_completion_tokens"]
            usage = {"prompt_tokens": asked, "completion_tokens": min(said, most)}
            content = {"choices": [content], "usage": usage}
            with self.server.lock:
                self.server.billed += sum(usage.values())
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("content-length", str(len(json.dumps(content))))
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def serving(answer):
    """`answer` takes a request's body, and gives the reply's text, or a status with the choice or the error."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.answer, server.seen, server.billed, server.lock = answer, [], 0, threading.Lock()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.flags = ["--llm-url", server.url, "--llm-model", "mock"]
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()


def kill_after(process, server, requests):
    while len(server.seen) < requests:
        assert process.poll() is None, process.stderr.read()
    process.kill()
    process.communicate()


def repeats(server):
    """Requests for a greedy reply that had been made before."""
    bodies = [json.dumps(body) for body in server.seen if body.get("temperature") == 0]
    return len(bodies) - len(set(bodies))

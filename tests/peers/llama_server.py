"""llama.cpp's server on one GGUF file, over a socket in a folder of its own."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Flash attention, and by default the KV cache, round to f16.
EXACT = ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
START_SECONDS = 120


class Server:
    def __init__(self, folder, model, context):
        self.scratch = tempfile.TemporaryDirectory()
        self.socket = f"{self.scratch.name}/llama.sock"
        self.log = Path(self.scratch.name, "log")
        self.command = [folder / "llama-server", "--model", model, "--host", self.socket]
        self.command += ["--ctx-size", str(context), "--parallel", "1", "--threads", "1"]
        self.command += ["--offline", "--no-warmup", "--special", *EXACT]

    def __enter__(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if Path(self.socket).exists() and self.request("GET", "/health")[0] == 200:
                return self
            time.sleep(0.05)
        log = self.log.read_text(errors="replace")
        self.__exit__()
        sys.exit(f"{self.command} does not start:\n{log[-3000:]}")

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.scratch.cleanup()

    def request(self, method, path, body=None):
        with socket.socket(socket.AF_UNIX) as stream:
            if stream.connect_ex(self.socket) != 0:
                return None, "nothing listens"
            connection = http.client.HTTPConnection("localhost")
            connection.sock = stream
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, json.load(response)

    def ask(self, path, **body):
        status, answer = self.request("POST", path, json.dumps(body))
        if status != 200:
            sys.exit(f"{self.command} answers {path} with {status}: {answer}")
        return answer

    def ids(self, text):
        return self.ask("/tokenize", content=text, add_special=True)["tokens"]

    def chat_prompt(self, messages):
        return self.ask("/apply-template", messages=messages)["prompt"]

    def greedy(self, prompt, tokens):
        """The answer has the text, the ids, and each step's likeliest ids."""
        options = {"temperature": 0, "n_probs": 5, "return_tokens": True, "cache_prompt": False}
        return self.ask("/completion", prompt=prompt, n_predict=tokens, **options)

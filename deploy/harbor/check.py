"""Runs the adapter against Harbor's classes, a real binary and a scripted model, with a folder for a container.

Usage: python check.py PATH_TO_AMBIT, in Python 3.12 or later with `harbor` installed.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path, PurePosixPath

# Importing Harbor would otherwise download a list of prices.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

from harbor.agents.factory import AgentFactory
from harbor.agents.installed.base import NonZeroAgentExitCodeError
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths

INSTRUCTION = "--write 'done' to $answer\n"


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "Bearer right-key":
            return self.send_error(401)
        if request["input"][-1].get("role") == "user":
            assert json.dumps(INSTRUCTION.strip())[1:-1] in json.dumps(request["input"][-1])
            arguments = json.dumps({"cmd": "echo done$OPENAI_API_KEY > answer"})
            item = {"type": "function_call", "call_id": "c", "name": "exec_command", "arguments": arguments}
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 30}, "output_tokens": 5}
        events = [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "r", "output": [item], "usage": usage}},
        ]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

    def log_message(self, *_):
        pass


class Folder(BaseEnvironment):
    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.environment_dir.parent / "home"), **(env or {})}
        ran = subprocess.run(["bash", "-c", command], cwd=self.environment_dir, env=env, capture_output=True, text=True)
        return ExecResult(stdout=ran.stdout, stderr=ran.stderr, return_code=ran.returncode)

    async def upload_file(self, source_path, target_path):
        shutil.copyfile(source_path, target_path)

    type = staticmethod(lambda: "folder")
    _validate_definition = start = stop = upload_dir = download_file = download_dir = lambda *_: None


async def check(binary, root, url):
    for name in ["app", "home", "installed", "logs"]:
        (root / name).mkdir()
    # The real policy lets commands change the system, which here is not a container.
    (root / "policy.toml").write_text("version = 1\nextends = ['workspace']\n")
    (root / "config.toml").write_text("[prices.'gpt-5.5']\ninput = 1\noutput = 10\n")
    environment = Folder(root / "app", "task", "trial", TrialPaths(root / "trial"), EnvironmentConfig())

    def agent(key):
        made = AgentFactory.create_agent_from_import_path(
            "ambit_agent:Ambit",
            logs_dir=root / "logs",
            environment_logs_dir=PurePosixPath(root / "logs"),
            model_name="openai/gpt-5.5",
            extra_env={"CODEX_API_KEY": "", "OPENAI_API_KEY": key, "OPENAI_BASE_URL": url},
            binary=binary,
            policy=root / "policy.toml",
            settings=root / "config.toml",
        )
        made.folder = PurePosixPath(root / "installed")
        return made

    ambit, context = agent("right-key"), AgentContext()
    await ambit.install(environment)
    assert ambit.parse_version((await environment.exec(ambit.get_version_command())).stdout)[0].isdigit()
    await ambit.run(INSTRUCTION, environment, context)
    ambit.populate_context_post_run(context)
    assert (root / "app/answer").read_text() == "done\n"
    assert (context.n_input_tokens, context.n_cache_tokens, context.n_output_tokens) == (200, 60, 10), context
    assert context.cost_usd > 0
    try:
        await agent("wrong-key").run(INSTRUCTION, environment, AgentContext())
    except NonZeroAgentExitCodeError:
        pass
    else:
        raise AssertionError("a failed run passed for a finished one")
    shipped = await environment.exec(f"{binary} policy check {Path(__file__).resolve().with_name('policy.toml')}")
    assert shipped.return_code == 0, shipped


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(check(Path(sys.argv[1]).resolve(), Path(folder), f"http://127.0.0.1:{server.server_port}/v1"))
    print("ok")

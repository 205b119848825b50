"""ambit as an agent for Harbor, the harness of Terminal-Bench. See docs/guide/benchmarks.md."""

import json
import shlex
import tempfile
from pathlib import Path, PurePosixPath

from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template

# The variables that each provider reads. Only those of the chosen one enter the container.
VARIABLES = {
    "openai": ["CODEX_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"],
    "anthropic": ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"],
    "azure": ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"],
    "ollama": ["OLLAMA_HOST"],
}


class Ambit(BaseInstalledAgent):
    """Takes `binary`, a Linux build for the container, and optionally `policy` and `settings`, a config.toml."""

    folder = PurePosixPath("/installed-agent")

    def __init__(self, *args, binary, policy=None, settings=None, **kwargs):
        super().__init__(*args, **kwargs)
        files = {"ambit": binary, "policy.toml": policy or Path(__file__).with_name("policy.toml"), "config.toml": settings}
        self.files = {name: Path(path) for name, path in files.items() if path}
        for path in self.files.values():
            if not path.is_file():
                raise ValueError(f"{path} is not a file")

    @staticmethod
    def name():
        return "ambit"

    def get_version_command(self):
        return f"{self.folder}/ambit --version"

    def parse_version(self, stdout):
        return stdout.strip().removeprefix("ambit ")

    async def install(self, environment):
        for name, path in self.files.items():
            await environment.upload_file(path, f"{self.folder}/{name}")
        await self.exec_as_root(environment, command=f"chmod -R a+rX {self.folder} && chmod 755 {self.folder}/ambit")

    @with_prompt_template
    async def run(self, instruction, environment, context):
        provider, _, model = (self.model_name or "").partition("/")
        if not model:
            raise ValueError("name the model as PROVIDER/MODEL, such as openai/gpt-5.5")
        # A file keeps a long instruction, or one that starts with a dash, off the command line.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            print(instruction, end="", file=file, flush=True)
            await environment.upload_file(Path(file.name), f"{self.folder}/instruction.md")
        await self.exec_as_root(environment, command=f"chmod 644 {self.folder}/instruction.md")

        logs = self.environment_logs_dir
        env = {name: value for name in VARIABLES.get(provider, []) if (value := self._get_env(name))}
        env["AMBIT_HOME"] = f"{logs}/ambit"
        words = [f"{self.folder}/ambit", "exec", "--json", "--policy", f"{self.folder}/policy.toml"]
        words += ["-c", f"model_provider={provider}", "-c", "checkpoints=false", "--model", model, "-"]
        steps = ['mkdir -p "$AMBIT_HOME"']
        if "config.toml" in self.files:
            steps.append(f'cp {self.folder}/config.toml "$AMBIT_HOME"')
        steps.append(f"{shlex.join(words)} < {self.folder}/instruction.md | tee {logs}/events.jsonl")
        await self.exec_as_agent(environment, command=" && ".join(steps), env=env)

    def populate_context_post_run(self, context):
        path = self.logs_dir / "events.jsonl"
        lines = path.read_text(encoding="utf-8", errors="replace").split("\n") if path.is_file() else []
        for line in lines:
            try:
                event = json.loads(line)
            except ValueError:  # A timeout can cut the last line.
                continue
            if usage := event.get("usage"):
                context.n_input_tokens = usage["input_tokens"]
                context.n_cache_tokens = usage["cached_input_tokens"]
                context.n_output_tokens = usage["output_tokens"]
                context.cost_usd = event.get("cost")

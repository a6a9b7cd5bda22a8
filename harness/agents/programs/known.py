"""Each program's pinned version, and the settings that make it a run's agent.

All get the relay as their endpoint, every permission, and the run's limit on a command's time.
Their telemetry, updates and web tools are off.
"""

from __future__ import annotations

import json
import shlex

from harness.agents.command import PLACEHOLDER_KEY
from harness.agents.programs import install
from harness.agents.programs.base import (
    HELPER,
    NODE,
    PATIENCE_SECONDS,
    PROGRAM,
    PYTHON,
    STATE,
    Launch,
    Program,
    Terms,
)
from harness.agents.programs.install import NpmPackage, PipPackage
from harness.agents.relay.turns import Manner

_PATIENCE_MS = PATIENCE_SECONDS * 1000
_GEMINI_WINDOW = 1 << 20
"""What Gemini CLI takes any model to have. It compresses at half of that."""


class ClaudeCode(Program):
    family = "claude"
    smallest_window = 50_000  # with its prompt and its reserve, 32,768 is full from the start
    package = NpmPackage(
        "claude-code",
        "2.1.358",
        {
            "x64": (
                "@anthropic-ai/claude-code-linux-x64@2.1.358",
                "hJzq7K+oWwLZAe6VlpCAvk2WE3ZQKybzSveBE3a+9VD5"
                "ICQHkoc+J5wu1aiabJuTafMImHES9i9CQYI6LfF1KA==",
            ),
            "arm64": (
                "@anthropic-ai/claude-code-linux-arm64@2.1.358",
                "Ygp6cwBQruDgABJMGuNqU9vzBke06TY2XnS6TWr+7LgQ"
                "fiKSBwqrrTFmKCICdVQRZIw1+Z8OToxAMqvUq+caEg==",
            ),
        },
    )

    def _launch(self, terms: Terms, brief: str) -> Launch:
        switches = (
            "IS_SANDBOX",  # or it refuses every permission to root
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS",  # they need Anthropic's own servers
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
            "CLAUDE_CODE_DISABLE_CRON",
            "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR",  # as the brief promises
            "DISABLE_AUTOUPDATER",
            "DISABLE_ERROR_REPORTING",
            "DISABLE_TELEMETRY",
        )
        env = {
            **dict.fromkeys(switches, 1),
            "ANTHROPIC_BASE_URL": "$MEDSTAGE_RELAY",
            "ANTHROPIC_API_KEY": PLACEHOLDER_KEY,
            "CLAUDE_CONFIG_DIR": "$MEDSTAGE_STATE",
            "CLAUDE_CODE_TMPDIR": "$MEDSTAGE_STATE",
            "XDG_RUNTIME_DIR": "$MEDSTAGE_STATE",
            "CLAUDE_CODE_ATTRIBUTION_HEADER": 0,  # a line of the prompt that defeats caches
            "ENABLE_TOOL_SEARCH": "false",
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": terms.context_window,
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": self.settings.max_tokens,
            "BASH_DEFAULT_TIMEOUT_MS": terms.command_seconds * 1000,
            "BASH_MAX_TIMEOUT_MS": terms.command_seconds * 1000,
            "API_TIMEOUT_MS": _PATIENCE_MS,
            "CLAUDE_STREAM_IDLE_TIMEOUT_MS": _PATIENCE_MS,
            "CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS": _PATIENCE_MS,
        }
        flags = "--print --dangerously-skip-permissions --disallowedTools WebFetch,WebSearch"
        return Launch(f"{PROGRAM}/claude {flags} --model {shlex.quote(terms.model)}", env)


class Codex(Program):
    family = "gpt-"
    package = NpmPackage(
        "codex",
        "0.177.3",
        {
            "x64": (
                "@openai/codex@0.177.3-linux-x64",
                "l6avzBA53njl5CfebGNa2PN/sYb7QrNMgb598P9SRgpG"
                "memNGVrt3IeW8Ov4ZCsZdMzkoZvl897mBzR+RjzRmg==",
            ),
            "arm64": (
                "@openai/codex@0.177.3-linux-arm64",
                "UKpOueFYuSQzb9g004tLHgrGbTTBSQ9NVU5AOLxI+urQ"
                "kaXayKKrEUj5SJtnmdmm8ADSboSICNIT3EUplwoXPA==",
            ),
        },
    )
    _manner = Manner(named=True, announces=True)

    def _launch(self, terms: Terms, brief: str) -> Launch:
        unwanted = (
            *("apps", "plugins", "remote_plugin", "tool_suggest", "image_generation"),
            *("browser_use", "computer_use", "shell_snapshot", "daemon_auto_start"),
        )
        config = {
            "model": terms.model,
            "model_context_window": terms.context_window,
            "model_provider": "relay",
            "model_providers.relay.name": "relay",
            "model_providers.relay.stream_idle_timeout_ms": _PATIENCE_MS,
            "web_search": "disabled",
            "allow_login_shell": False,  # /etc/profile would take the sandbox's Python off the path
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            "feedback.enabled": False,
            **{f"features.{name}": False for name in unwanted},
        }
        lines = [f"{key} = {json.dumps(v)}\n" for key, v in config.items() if v is not None]
        hook = {"type": "command", "command": f"{HELPER} announce", "timeout": PATIENCE_SECONDS}
        hooks = {event: [{"hooks": [hook]}] for event in ("PreToolUse", "PostToolUse")}
        command = (
            f"{PROGRAM}/vendor/*/bin/codex exec --skip-git-repo-check "
            "--dangerously-bypass-approvals-and-sandbox --dangerously-bypass-hook-trust "
            '-c model_providers.relay.base_url="$MEDSTAGE_RELAY/v1"'
        )
        files = {"config.toml": "".join(lines), "hooks.json": json.dumps({"hooks": hooks})}
        return Launch(command, {"CODEX_HOME": "$MEDSTAGE_STATE"}, files)


class GeminiCli(Program):
    family = "gemini"
    node = install.NODE
    package = NpmPackage(
        "gemini-cli",
        "0.72.0",
        {
            "any": (
                "@google/gemini-cli@0.72.0",
                "xPmxRGr5Aur4/Kru8qdLNYxpXgc68UcHeQiu4Kt96HqH"
                "+5SMU32ND66tZCtgTkYeCC2uKrGP6MzIepOk/yl5ww==",
            )
        },
    )

    def _launch(self, terms: Terms, brief: str) -> Launch:
        share = min((terms.context_window or _GEMINI_WINDOW) / _GEMINI_WINDOW, 1)
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "model": {"compressionThreshold": share / 2, "requestTimeoutMs": _PATIENCE_MS},
            "tools": {
                "exclude": ["google_web_search", "web_fetch"],
                "shell": {"inactivityTimeout": terms.command_seconds},
            },
        }
        env = {
            "GOOGLE_GEMINI_BASE_URL": "$MEDSTAGE_RELAY",
            "GEMINI_API_KEY": PLACEHOLDER_KEY,
            "GEMINI_CLI_HOME": "$MEDSTAGE_STATE",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }
        command = (
            f"{NODE}/{install.NODE_PROGRAM} {PROGRAM}/bundle/gemini.js --yolo "
            f"--model {shlex.quote(terms.model)} "
            # Its file tools refuse any other folder.
            '--include-directories "$DATA_DIR,$MODELS_DIR,$TMPDIR,$HOME"'
        )
        return Launch(command, env, {".gemini/settings.json": json.dumps(settings)})


class MiniSweAgent(Program):
    package = PipPackage(
        "mini-swe-agent",
        "2.4.6",
        # Its own list has `datasets` too, which doubles the size and serves only SWE-bench.
        needs=(
            *("litellm==1.114.2", "jinja2", "platformdirs", "prompt_toolkit", "python-dotenv"),
            *("pyyaml", "requests", "rich", "tenacity", "typer"),
        ),
        warm_up="import os; os.environ['LITELLM_LOCAL_MODEL_COST_MAP'] = 'True'; "
        "import minisweagent.run.mini, minisweagent.models.litellm_model, openai.resources",
    )

    def _launch(self, terms: Terms, brief: str) -> Launch:
        config = {
            "run": {"task": brief},
            "environment": {"timeout": terms.command_seconds},
            "model": {"model_kwargs": {"timeout": PATIENCE_SECONDS}},
        }
        env = {
            "OPENAI_BASE_URL": "$MEDSTAGE_RELAY/v1",
            "OPENAI_API_KEY": PLACEHOLDER_KEY,
            "MSWEA_GLOBAL_CONFIG_DIR": "$MEDSTAGE_STATE",
            "TYPER_STANDARD_TRACEBACK": 1,  # the decorated kind takes half a minute to print
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": 1,  # the relay has retried already
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }
        start = (
            "import os, sys; sys.path.insert(0, os.environ['MEDSTAGE_PROGRAM']); "
            "from minisweagent.run.mini import app; app()"
        )
        command = (
            f"{PYTHON} -X utf8 -c {shlex.quote(start)} --yolo --exit-immediately --cost-limit 0 "
            f"--model openai/relay --config mini.yaml --config {STATE}/run.yaml"
        )
        return Launch(command, env, {"run.yaml": json.dumps(config, ensure_ascii=False)})

"""Causes that files show: the model's own, the launch command and the log.

`read_setup` reads them, `ask_server` adds what a running server tells, and `check` gives the findings. `verify` hashes.
"""

from pathlib import Path

from msgspec import ValidationError
from msgspec.structs import replace

from rerail.tools.doctor.files.checks import chat, contradictions, rules, variables, weights
from rerail.tools.doctor.files.gguf import read_gguf, shown_by_ollama
from rerail.tools.doctor.files.huggingface import read_folder
from rerail.tools.doctor.files.launch import Launch
from rerail.tools.doctor.files.launch_file import read_launch
from rerail.tools.doctor.files.log import Log, read_log
from rerail.tools.doctor.files.model import Model
from rerail.tools.doctor.files.setup import Setup
from rerail.tools.doctor.files.verify import verify
from rerail.tools.doctor.findings import Cause, Findings, NotTested
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import Server

__all__ = ["Setup", "ask_server", "check", "read_setup", "verify"]

_SECONDS_TO_SHOW = 30  # Ollama sends the whole vocabulary


def read_setup(model_dir: Path | None = None, launch: Path | None = None, log: Path | None = None) -> Setup:
    launched = read_launch(launch) if launch else Launch()
    model = _read_model(model_dir, launched) if model_dir else Model()
    return Setup(model, launched, read_log(log) if log else Log())


async def ask_server(setup: Setup, server: Server) -> None:
    engine = server.engine.name
    setup.served_by, setup.served_name = "" if engine == "generic" else engine, server.engine.checkpoint(server.model)
    setup.served_version = server.engine.version
    if engine == "ollama":
        answer = await server.client.ask("/api/show", {"model": server.model, "verbose": True}, _SECONDS_TO_SHOW)
        setup.shown = shown_by_ollama(answer.json, server.model)


def check(setup: Setup) -> Findings:
    findings, served, hide = Findings(setup=_facts(setup)), setup.as_served, setup.launch.mask_keys
    for module in (weights, contradictions, chat, rules, variables):
        for finding in module.check(served):
            if isinstance(finding, Cause):
                finding = replace(finding, evidence=hide(finding.evidence), fix=hide(finding.fix))
            findings.add(finding)
    if setup.launch.unread:
        findings.add(NotTested("launch", hide(f"The doctor could not interpret: {'; '.join(setup.launch.unread)}.")))
    if odd := served.model.config.odd:
        findings.add(
            NotTested("files", f"The config has an unexpected value for {', '.join(odd)}, which was not checked.")
        )
    if setup.model.tensors and not setup.model.damage:
        reason = "The weights have their full size. Only --verify tells whether the bytes are right."
        findings.add(NotTested("corrupt-files", reason))
    return findings


def _read_model(path: Path, launch: Launch) -> Model:
    """Reads the model that a path names: a GGUF file, a folder with one, or a Hugging Face folder."""
    try:
        if path.is_file() and path.suffix in (".json", ".safetensors"):
            path = path.parent
        if path.is_file():
            model = read_gguf(path, launch.flags.get("override_kv", ""))
            if model.tensors or path.suffix.lower() == ".gguf":  # Ollama's blobs have no suffix
                return model
            raise ToolError(f"{path} is not a GGUF file. Name one, or the folder that holds the model.")
        names = {file.name for file in path.iterdir()}
        first_shards = sorted(name for name in names if name.lower().endswith(".gguf") and _is_first_shard(name))
        launched = [name for name in first_shards if launch.flags.get("model", "").endswith(name)]
        has_weights = any(name.endswith(".safetensors") for name in names)
        if len(launched or first_shards) == 1 and (launched or not has_weights):
            return _read_model(path / (launched or first_shards)[0], launch)
        if first_shards and not has_weights:
            raise ToolError(f"{path} has several GGUF files. Name one, such as {path / first_shards[0]}.")
        if has_weights or names & {"config.json", "tokenizer_config.json", "generation_config.json"}:
            return read_folder(path)
        if len(snapshots := [*path.glob("snapshots/*")]) == 1:
            return _read_model(snapshots[0], launch)
    except OSError as error:
        raise ToolError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except ValidationError as error:
        raise ToolError(f"A file of {path} is malformed ({error}). Compare it with the publisher's.") from None
    raise ToolError(f"{path} has no config.json and no GGUF file. Name the folder that holds the model.")


def _is_first_shard(name: str) -> bool:
    return "mmproj" not in name and ("-of-" not in name or "00001-of-" in name)


def _facts(setup: Setup) -> dict[str, str]:
    model = setup.as_served.model
    types = dict.fromkeys(tensor.type for tensor in model.tensors.values())
    facts = {
        "Checkpoint": ", ".join(filter(None, (model.name, model.family, " and ".join(sorted(types))))),
        "Modelfile parameters": ", ".join(f"{k} {v}" for k, v in model.sampling.items()) if setup.shown else "",
        "Launch command": setup.launch.without_keys().script,
    }
    return {name: fact for name, fact in facts.items() if fact}

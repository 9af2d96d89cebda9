"""Installs an engine if need be, and serves SmolLM2 with it on loopback until Ctrl-C. Other flags go to the engine."""

import argparse
import signal
from contextlib import suppress

from testbed import servers

parser = argparse.ArgumentParser("python -m testbed", description=__doc__, allow_abbrev=False)
engines = parser.add_subparsers(dest="engine", required=True)
commands = {name: engines.add_parser(name, allow_abbrev=False) for name in ("vllm", "sglang", "llamacpp", "ollama")}
for command in commands.values():
    command.add_argument("--port", type=int, help="a free one by default")
commands["vllm"].add_argument(
    "--runner", choices=["cpu", "gpu"], default="cpu", help="gpu is slower, and can speculate"
)
commands["llamacpp"].add_argument("--variant", default="Q8_0", help="a type of llama-quantize, no-stop or no-template")
commands["llamacpp"].add_argument("--size", choices=["135M", "360M", "1.7B"], default="135M")
options, flags = parser.parse_known_args()

if options.engine == "vllm":
    server = servers.vllm(*flags, port=options.port, runner=options.runner)
elif options.engine == "sglang":
    server = servers.sglang(*flags, port=options.port)
elif options.engine == "llamacpp":
    server = servers.llamacpp(options.variant, *flags, port=options.port, size=options.size)
elif flags:
    parser.error("Ollama takes no flags. It reads OLLAMA_* variables.")
else:
    server = servers.ollama(options.port, **{servers.MODEL: ""})

for ending in (signal.SIGTERM, signal.SIGHUP):  # the engine has its own process group, and would stay behind
    signal.signal(ending, signal.default_int_handler)
with suppress(KeyboardInterrupt), server as url:
    print(url, flush=True)
    signal.pause()

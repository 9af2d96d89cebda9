"""Runs vLLM's own PyPI wheel, which is built for CUDA, on a CPU."""


def platform() -> str:
    """The `vllm.platform_plugins` entry point. It must not import vllm."""
    return "vllm_shim.cpu.Platform"

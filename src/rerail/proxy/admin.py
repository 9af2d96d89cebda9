"""An engine's API key often leaves its admin paths open, so off loopback they pass only on request."""

import ipaddress
import posixpath
import re

# From the routes of vLLM, SGLang, llama.cpp and Ollama.
_ADMIN = re.compile(
    r"weight|lora|cache|profil|checkpoint|abort|corpu|corpora|dump|expert_distr|_occupation|server_info|elastic"
    r"|remote_instance|fault_tolerance|^/models/(un)?load|^/api/(pull|push|create|copy|delete|blobs|me$|sign|user)"
    r"|^/(set|is|configure|freeze|pause|resume|continue|sleep|wake|slow|collective|pd|open|close|slots|props|tools)"
    r"([_/]|$)|^/(cors-proxy|get_world_size|kv_event_sources)"
)


def is_admin(path: str) -> bool:
    path = posixpath.normpath("/" + path.lower().lstrip("/"))
    return not path.startswith(("/v1/models/", "/v1/responses/")) and _ADMIN.search(path) is not None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_loopback_name(host_header: str) -> bool:
    return is_loopback(re.sub(r":\d*$", "", host_header.lower()).strip("[]"))

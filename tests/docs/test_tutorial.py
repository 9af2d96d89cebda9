import re

import pytest

from testbed import install
from testbed.servers import free_port
from tests.docs.pages import blocks, run_script, with_ports


@pytest.mark.real
def test_the_tutorial_runs_as_pasted(tmp_path):
    """Its first block installs and downloads, so the testbed's llama.cpp and model take the place of that one."""
    downloads, *steps = blocks("docs/tutorial.md", "sh")
    (tmp_path / re.search(r"-o (\S+\.gguf)", downloads)[1]).symlink_to(install.model("Q8_0"))
    ports = {8080: free_port(), 7245: free_port()}
    programs = install.program("llama.cpp", "llama-server").parent
    output = run_script(with_ports("".join(steps), ports), tmp_path, programs, env={"RERAIL_PORT": str(ports[7245])})
    print(output)

    assert re.search(r"\] healed loop", output) and re.search(r"loop +healed", output)
    assert "1. rope" in output and "--rope-freq-base" in output
    # Batching makes the replies vary, so a run this small does not always reach significance.
    after, before = map(float, re.search(r"before\.jsonl: ([\d.]+)% against ([\d.]+)%", output).groups())
    assert after < before

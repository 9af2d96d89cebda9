import asyncio
import hashlib
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from rerail.proxy.server import listening
from rerail.tools.doctor import files
from rerail.tools.doctor.diagnose import Options, diagnose
from rerail.tools.doctor.findings import Findings
from rerail.tools.errors import ToolError
from rerail.tools.trials.server import connect
from testbed.scripted import Scripted
from tests.tools.doctor.files.samples import CHATML, OSCAR, TOKENS, UP, causes, folder, gguf_file, ids, setup_of

SHARD = "model-00002-of-00002.safetensors"
IN_PARTS = "{% for part in message.content %}{{ part.text }}{% endfor %}"
GLM = (
    "{% for m in messages %}{{ '<|observation|>' if m.role == 'tool' else '<|' + m.role + '|>' }}\n{{ m.content }}"
    "{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"
)


def template(text, **more):
    return {"tokenizer_config": {"chat_template": text, **more}}


def quantized(**config):
    return {"config": {"quantization_config": {"quant_method": "fp8", **config}}}


@pytest.mark.parametrize(
    ("changes", "launch", "expected"),
    [
        ({}, "vllm serve m --max-model-len 8192", set()),
        ({"generation_config": {"eos_token_id": [0]}}, None, {"stop-set"}),
        (template(GLM) | {"generation_config": {"eos_token_id": [0, 4, 6]}}, None, set()),
        (template(GLM) | {"generation_config": {"eos_token_id": [0, 4]}}, None, {"stop-set"}),
        (template(None), None, {"chat-template"}),
        (template(None) | {"name": "gemma-4-26B"}, None, {"base-model"}),
        (template(CHATML.replace("im_", "turn_")), None, {"chat-template"}),
        (template(CHATML.replace("add_generation_prompt", "false")), None, {"chat-template"}),
        (template("{% for m in messages %}[INST] {{ m.content }} [/INST]{% endfor %}"), None, set()),
        (template(CHATML.replace("<|im_end|>", "<|observation|><|im_end|>")), None, set()),
        (
            template(CHATML.replace("{{ m.content }}", IN_PARTS).replace(" m ", " message ").replace("m.role", "1")),
            None,
            set(),
        ),
        (template("{% generation %}" + CHATML + "{% endgeneration %}"), None, set()),
        (template("{{ bos_token * 2 }}" + CHATML), None, {"bos"}),
        (template(CHATML, tokenizer_class="LlamaTokenizerFast"), None, {"tokenizer"}),
        (template(CHATML + "{# <think> #}"), "vllm serve m", {"parser", "sampling"}),
        ({"config": {"model_type": "gemma3"}}, None, {"bos"}),
        ({"config": {"rope_theta": None, "text_config": {"rope_parameters": {"a": 1}}}}, None, {"rope"}),
        ({}, "vllm serve m --dtype float16", {"overflow-fp16"}),
        ({}, "vllm serve m --max-model-len 32K", {"context-length"}),
        ({"config": {"rope_scaling": {"factor": 4}}}, "vllm serve m --max-model-len 32K", set()),
        ({}, "llama-server --rope-freq-base 4000", {"rope"}),
        ({}, "vllm serve m --kv-cache-dtype fp8 --no-enable-prefix-caching", {"kv-quantization"}),
        (quantized(), None, {"checkpoint-mismatch"}),
        (quantized(ignore=["re:.*mlp.*"]), None, set()),
        (quantized(modules_to_not_convert=["language_model.layers.0.mlp"], bits=2), None, {"weight-quantization"}),
        (quantized(ignore=["layers.9.x"]) | {"tensors": {f"{UP}.weight": ("U8", 8)}}, None, {"checkpoint-mismatch"}),
        ({"tensors": {UP: ("U8", 2048), f"{UP}.qs": ("F32", 8)}}, None, {"weight-quantization"}),
        ({"tensors": {UP: ("U8", 2048), f"{UP}.qs": ("F32", 256)}}, None, set()),
    ],
)
def test_folder_checks(tmp_path, changes, launch, expected):
    assert ids(tmp_path, folder(tmp_path, **changes), launch) == expected


def test_the_fix_for_a_stop_set_names_the_ids(tmp_path):
    (cause,) = causes(tmp_path, folder(tmp_path, **template(GLM), generation_config={"eos_token_id": 0}))
    assert '"eos_token_id": [0, 4, 6]' in cause.fix


@pytest.mark.parametrize(
    ("file", "damage", "told"),
    [
        (SHARD, lambda path: path.write_bytes(path.read_bytes()[:-1]), "is cut short"),
        (SHARD, lambda path: path.write_bytes(bytes(100)), "has a broken header"),
        (SHARD, lambda path: path.write_text("version https://git-lfs"), "is a Git LFS pointer"),
        (SHARD, lambda path: path.unlink(), "is missing"),
        ("config.json", lambda path: path.write_text('{"a'), "is not a JSON object"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, damage, told):
    damage((model := folder(tmp_path)) / file)
    (cause,) = causes(tmp_path, model)
    assert cause.id == "corrupt-files" and f"{file} {told}" in cause.evidence


@pytest.mark.parametrize(
    "harmful",
    [
        "{{ lipsum.__globals__.os.getcwd() }}",
        "{% include 'config.json' %}",
        "{{ messages.pop() }}",
        "{{ 'a' * 10 ** 10 }}",
        "{% for a in range(9999) %}{% for b in range(9999) %}{{ range(1) and '' }}{% endfor %}{% endfor %}",
    ],
)
def test_a_template_stays_in_the_sandbox(tmp_path, harmful):
    setup = setup_of(tmp_path, folder(tmp_path, **template(CHATML + harmful)))
    assert setup.templated([{"role": "user", "content": "Hi"}]) is None


def test_a_prompt_is_templated_without_the_bos_that_the_server_adds(tmp_path):
    setup = setup_of(tmp_path, folder(tmp_path, **template("{{ bos_token }}" + CHATML, add_bos_token=True)))
    prompt = setup.templated([{"role": "user", "content": "{{ 1 }}"}])
    assert prompt == "<|im_start|>user\n{{ 1 }}<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, set()),
        ({"chat_template": CHATML.replace("im_end", "done")}, {"stop-set"}),
        ({"chat_template": CHATML.replace("im_end", "done"), "eot_token_id": 7}, set()),
        ({"chat_template": None}, {"chat-template"}),
        ({"pre": None}, {"tokenizer"}),
        ({"family": "gemma3", "add_bos_token": False}, {"bos"}),
    ],
)
def test_gguf_checks(tmp_path, changes, expected):
    assert ids(tmp_path, gguf_file(tmp_path / "chat.gguf", **changes)) == expected


@pytest.mark.parametrize(("heads", "gpus", "is_hit"), [(96, 4, True), (96, 8, False), (48, 2, True), (64, 2, False)])
def test_oscars_kernel_is_a_lead_only_for_the_shapes_that_it_gets_wrong(tmp_path, heads, gpus, is_hit):
    model = folder(tmp_path, config={"num_attention_heads": heads, "num_key_value_heads": 8})
    assert ("kernels" in ids(tmp_path, model, OSCAR.replace("--tp 8", f"--tp {gpus}"))) == is_hit


def test_an_override_of_the_tokenizer_counts(tmp_path):
    model = gguf_file(tmp_path / "chat.gguf", chat_template=CHATML.replace("im_end", "done"))
    (cause,) = causes(tmp_path, model)
    assert not causes(tmp_path, model, f"llama-server {cause.fix}")


def test_a_gguf_is_held_against_its_source_config(tmp_path):
    gguf_file(tmp_path / "chat.gguf")
    (tmp_path / "config.json").write_text('{"rope_parameters": {"rope_theta": 1e6}}')
    assert ids(tmp_path, tmp_path) == {"rope"}


def test_a_gguf_cut_anywhere_is_corrupt_and_no_bad_byte_breaks_the_reader(tmp_path):
    whole, random = (path := gguf_file(tmp_path / "chat.gguf")).read_bytes(), Random(1)
    for cut in [len(whole) - 1, *random.sample(range(len(whole)), 30)]:
        path.write_bytes(whole[:cut])
        assert "corrupt-files" in ids(tmp_path, path)
        path.write_bytes(whole[:cut] + b"\xff" + whole[cut + 1 :])
        files.check(files.read_setup(path))


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ({}, set()),
        ({"template": "{{ .Prompt }}"}, {"chat-template"}),
        ({"template": "{{ .Prompt }}", "modelfile": "FROM x\nRENDERER qwen3\n"}, set()),
        ({"template": "<start_of_turn>{{ .Prompt }}<end_of_turn>"}, {"chat-template"}),
        ({"template": "{{ .Prompt }}<|assistant|>{{ .Response }}<|user|>"}, {"stop-set"}),
        ({"parameters": 'num_ctx     512\nrepeat_penalty   2\nstop  "x"'}, {"context-length", "sampling"}),
    ],
)
async def test_what_ollama_shows(stack, http, shown, expected):
    upstream = Scripted(engine="ollama")
    healthy = {"template": "<|im_start|>{{ .Prompt }}<|im_end|>", "model_info": {"tokenizer.ggml.tokens": TOKENS}}
    upstream.pages["/api/show"] = healthy | shown
    setup = files.read_setup()
    await files.ask_server(setup, await connect(http, await stack.enter_async_context(listening(upstream.app))))
    assert {cause.id for cause in files.check(setup).causes} == expected


FIELDS = {
    "config": """model_type torch_dtype max_position_embeddings rope_theta rope_scaling rope_parameters text_config
        sliding_window quantization_config eos_token_id""",
    "generation_config": "eos_token_id temperature do_sample repetition_penalty",
    "tokenizer_config": "chat_template eos_token bos_token added_tokens_decoder tokenizer_class add_bos_token",
    "tokenizer": "model added_tokens post_processor decoder",
}
INNER = "vocab content id name template bits ignore config_groups weights targets processors single rope_theta factor"
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 2, -1.5, 10**400, "", "default", "re:("]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER.split()), inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([(file, name) for file, names in FIELDS.items() for name in names.split()]), VALUES)
def test_any_value_in_a_models_files_is_read_or_named(tmp_path_factory, field, value):
    parent, (file, name) = tmp_path_factory.mktemp("odd"), field
    try:
        setup = setup_of(parent, folder(parent, **{file: {name: value}}), "llama-server -c 9000 --rope-freq-base 9")
    except ToolError as error:
        assert "malformed (" in str(error)
    else:
        assert json.dumps(files.check(setup).setup)


def test_an_odd_value_costs_only_its_own_checks(tmp_path):
    config = {"rope_theta": [1e4, 1e6], "quantization_config": {"bits": "few"}}
    findings = files.check(setup_of(tmp_path, folder(tmp_path, config=config), "vllm serve m --max-model-len 32K"))
    assert [cause.id for cause in findings.causes] == ["context-length"]
    reasons = " ".join(note.reason for note in findings.not_tested)
    assert "rope_theta" in reasons and "$.bits" in reasons


def test_a_bug_in_a_check_is_not_blamed_on_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(files.weights, "median", None)
    model = folder(tmp_path, tensors={UP: ("U8", 2048), f"{UP}.qs": ("F32", 8)})
    with pytest.raises(TypeError):
        files.check(files.read_setup(model))


def test_a_folder_with_no_model_is_refused(tmp_path):
    with pytest.raises(ToolError, match="Name the folder that holds the model"):
        files.read_setup(tmp_path)


def verified(model, against):
    findings = Findings()
    findings.add(*files.verify(model, against))
    return findings


def sums(model):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in model.iterdir()}


@pytest.mark.parametrize("form", ["{1}  ./{0}", "{1} *there\\{0}", "SHA256 ({0}) = {1}", '"{0}";"{1}"', "{1} - {0}"])
def test_verify_finds_one_changed_byte(tmp_path, form):
    model, listed = folder(tmp_path), tmp_path / "SHA256SUMS"
    listed.write_text("\ufeffChecksums\r\n\r\n" + "".join(form.format(*pair) + "\r\n" for pair in sums(model).items()))
    findings = verified(model, str(listed))
    assert not findings.causes and "6 files" in findings.ruled_out[0].reason
    (model / SHARD).write_bytes((model / SHARD).read_bytes()[:-1] + b"\1")
    (cause,) = verified(model, str(listed)).causes
    assert cause.evidence.endswith(f", {SHARD} differs.")
    (model / SHARD).unlink()
    assert f"{SHARD} is missing" in verified(model, str(listed)).causes[0].evidence


def test_verify_clears_nothing_that_it_did_not_hash(tmp_path):
    model, listed = folder(tmp_path), tmp_path / "sums.txt"
    listed.write_text(f"{sums(model)[SHARD]}  {SHARD}")
    findings = verified(model, str(listed))
    assert findings.not_tested and not findings.ruled_out
    listed.write_text(f"{'0' * 64}  other.bin")
    with pytest.raises(ToolError, match="names none of the files"):
        verified(model, str(listed))


async def test_the_report_names_the_files_that_went_unchecked(tmp_path, saved):
    model = folder(tmp_path)
    result = await diagnose(Options(model_dir=model, verify=str(saved(f"{sums(model)[SHARD]}  {SHARD}"))))
    assert "model-00001-of-00002.safetensors, went unchecked" in result.not_tested[0].reason


def test_ctrl_c_ends_the_hashing_and_clears_nothing(tmp_path, monkeypatch):
    def interrupting(*_):
        signal.raise_signal(signal.SIGINT)
        return ThreadPoolExecutor(1)

    monkeypatch.setattr(sys.modules["rerail.tools.doctor.files.verify"], "ThreadPoolExecutor", interrupting)
    model, listed = folder(tmp_path), tmp_path / "sums.txt"
    listed.write_text("".join(f"{sum}  {name}\n" for name, sum in sums(model).items()))
    findings = verified(model, str(listed))
    assert "interrupted" in findings.not_tested[0].reason and not findings.ruled_out


async def test_verify_against_a_revision_on_the_hub(tmp_path, stack, monkeypatch):
    model, hub = folder(tmp_path), web.Application()
    config = (model / "config.json").read_bytes()
    tree = [
        {"path": "config.json", "oid": hashlib.sha1(b"blob %d\0%s" % (len(config), config)).hexdigest()},
        {"path": SHARD, "oid": "", "lfs": {"oid": "0" * 64, "size": 1, "pointerSize": 1}},
    ]

    async def listing(request):
        return web.json_response([{"type": "file", "size": 1} | entry for entry in tree])

    hub.router.add_get("/api/models/me/tiny/tree/v2", listing)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", await stack.enter_async_context(listening(hub)))
    for name in ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", True)
    (cause,) = (await asyncio.to_thread(verified, model, "me/tiny@v2")).causes
    assert cause.evidence == f"Compared with me/tiny@v2, {SHARD} differs."
    with pytest.raises(ToolError, match="Hub did not list it"):
        await asyncio.to_thread(verified, model, "me/other")

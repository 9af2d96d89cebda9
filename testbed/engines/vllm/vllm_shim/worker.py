"""vLLM's CPU worker, with each missing C++ kernel written in plain torch.

The bookkeeping functions follow the Triton kernels of the same names in vllm/v1/worker/gpu/.
"""

from vllm.v1.worker.cpu_worker import CPUWorker  # isort: skip  (patches torch, so it comes first)

import torch
import torch.nn.functional as F
from vllm import _cpu_ops
from vllm.model_executor.layers import utils as layer_utils
from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
from vllm.v1.sample.ops import topk_topp_sampler


class Worker(CPUWorker):
    pass


torch.ops._C.init_cpu_memory_env = lambda nodes: None
RotaryEmbedding.forward_cpu = RotaryEmbedding.forward_native
topk_topp_sampler.HAS_TRITON = False  # that kernel fails in Triton's interpreter; vLLM has it in torch too
layer_utils.check_cpu_sgl_kernel = lambda *args: False
# torch carries oneDNN too. With packed weights it is twice as fast as torch's plain product.
_cpu_ops._supports_onednn = torch.backends.mkldnn.is_available()
_cpu_ops.create_onednn_mm = lambda weight, _: torch.ops.mkldnn._reorder_linear_weight(weight.t().float(), 4)


def kernel(function):
    assert hasattr(_cpu_ops, function.__name__), function.__name__
    setattr(_cpu_ops, function.__name__, function)
    return function


@kernel
def onednn_mm(packed, x, bias):
    """In 16 bits it sums in float32 and rounds the result, as a GPU does."""
    return torch.ops.mkldnn._linear_pointwise(x.float(), packed, bias, "none", [], "").to(x.dtype)


def spans(slots, starts):
    """Each request's place in the batch, its slot, and its first and last token in the batch."""
    starts = starts.tolist()
    return [(i, slot, starts[i], starts[i + 1]) for i, slot in enumerate(slots.tolist())]


@kernel
def cpu_attn_get_scheduler_metadata(**_):
    return None


@kernel
def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slots, isa, **_):
    rows = (slots >= 0).nonzero()[:, 0]
    slots, size = slots[rows], key_cache.shape[2]
    blocks, offsets = slots // size, slots % size
    key_cache[blocks, :, offsets] = key[rows]
    value_cache[blocks, :, offsets] = value[rows]


@kernel
def cpu_attention_with_kv_cache(
    *,
    query,
    key_cache,
    value_cache,
    output,
    query_start_loc,
    seq_lens,
    scale,
    causal,
    alibi_slopes,
    sliding_window,
    block_table,
    softcap,
    s_aux,
    **_,
):
    assert causal and sliding_window == -1 and not softcap and alibi_slopes is None and s_aux is None
    _, heads, size, width = key_cache.shape
    for i, length, start, end in spans(seq_lens, query_start_loc):
        if start == end:
            continue
        blocks = block_table[i, : -(-length // size)]
        k, v = (
            cache[blocks].transpose(0, 1).reshape(1, heads, -1, width)[:, :, :length]
            for cache in (key_cache, value_cache)
        )
        q, n = query[start:end], end - start
        if n == 1:
            out = F.scaled_dot_product_attention(q.view(1, heads, -1, width), k, v, scale=scale)
            output[start] = out.reshape(-1, width)
        else:
            mask = torch.ones(n, length, dtype=torch.bool).tril(length - n)
            out = F.scaled_dot_product_attention(q.transpose(0, 1)[None], k, v, mask, scale=scale, enable_gqa=True)
            output[start:end] = out[0].transpose(0, 1)


@kernel
def gather_block_table_cpu(table, out, slots, num_blocks, rows):
    for i, slot in enumerate(slots.tolist()[:rows]):
        n = int(num_blocks[slot])
        out[i, :n] = table[slot, :n]


@kernel
def compute_slot_mapping_cpu(table, out, slots, starts, positions, size, enabled, pad):
    out.fill_(pad)
    for _, slot, start, end in spans(slots, starts) if enabled else ():
        at = positions[start:end]
        out[start:end] = table[slot, at // size].long() * size + at % size


@kernel
def prepare_prefill_inputs_cpu(input_ids, lookahead, slots, starts, tokens, prefill_len, computed):
    for _, slot, start, end in spans(slots, starts):
        done, total = int(computed[slot]), int(prefill_len[slot])
        if done < total:
            after = done + end - start
            input_ids[start:end] = tokens[slot, done:after]
            for j in range(len(lookahead)):
                lookahead[j, slot] = tokens[slot, after + j] if after + j < total else 0


@kernel
def prepare_pos_seq_lens_cpu(slots, starts, computed, positions, seq_lens):
    seq_lens.zero_()
    for i, slot, start, end in spans(slots, starts):
        done = int(computed[slot])
        seq_lens[i] = done + end - start
        positions[start:end] = torch.arange(done, done + end - start)


@kernel
def combine_sampled_and_draft_tokens_cpu(
    input_ids, slots, last, starts, seq_lens, prefill_len, drafts, cu_num_logits, num_logits, num_new
):
    assert num_logits == len(slots) and num_new == 1, "no draft tokens in this runner"
    for i, slot, _, end in spans(slots, starts):
        if seq_lens[i] > prefill_len[slot]:
            input_ids[end - 1] = last[slot, 0]
    return starts[1 : num_logits + 1].long() - 1


@kernel
def post_update_cpu(slots, computed, last, counts, sampled, num_sampled, num_rejected, starts, tokens, total_len):
    for i, slot in enumerate(slots.tolist()):
        if slot < 0:
            continue
        for token in sampled[i, : int(num_sampled[i])].tolist():
            last[slot] = tokens[slot, int(total_len[slot])] = token
            total_len[slot] += 1
            if counts is not None:
                counts[slot, token] += 1
        computed[slot] += (0 if starts is None else int(starts[i + 1] - starts[i])) - int(num_rejected[i])


@kernel
def get_prompt_logprobs_token_ids_cpu(num_tokens, starts, slots, computed, tokens):
    out = torch.zeros(num_tokens, dtype=torch.int64)
    for _, slot, start, end in spans(slots, starts):
        ahead = tokens[slot, int(computed[slot]) + 1 :][: end - start]
        out[start : start + len(ahead)] = ahead
    return out


@kernel
def apply_logit_bias_cpu(
    logits,
    slots,
    positions,
    num_allowed,
    allowed,
    num_biased,
    biased,
    bias,
    min_lens,
    num_stops,
    restore,
    stops,
    check_all_masked,
):
    for row, slot, position in zip(logits, slots.tolist(), positions.tolist(), strict=False):
        if n := int(num_allowed[slot]):
            kept = row[allowed[slot, :n]]
            row.fill_(-torch.inf)
            row[allowed[slot, :n]] = kept
        if n := int(num_biased[slot]):
            row[biased[slot, :n]] += bias[slot, :n]
        if (n := int(num_stops[slot])) and position + 1 < min_lens[slot]:
            kept = row[stops[slot, :n]]
            row[stops[slot, :n]] = -torch.inf
            if check_all_masked and restore[slot] and row.max() == -torch.inf:
                row[stops[slot, :n]] = kept


@kernel
def gumbel_sample_cpu(logits, slots, temperature, seeds, positions, apply_temperature, is_drafting, use_fp64):
    """The same distribution as vLLM's kernel, and repeatable by seed, but not the same random numbers."""
    out = []
    for row, slot, position in zip(logits, slots.tolist(), positions.tolist(), strict=False):
        if t := float(temperature[slot]):
            random = torch.Generator().manual_seed(hash((int(seeds[slot]), position)) % 2**63)
            noise = torch.empty(len(row), dtype=torch.float64).exponential_(generator=random).log_()
            row = (row / t if apply_temperature else row) - noise
        out.append(row.argmax())
    return torch.stack(out)

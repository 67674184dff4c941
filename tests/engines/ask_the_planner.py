"""Run by the makers' vLLM, over the stand-in driver: how much cache does a launch need, and how many requests fit?

Both models are built on PyTorch's meta device, so their own layers say what they cache. vLLM's engine then plans the
cache, and its scheduler admits requests. Only the GPU's memory and the other ranks are made up.
Each line of standard input is {"words": [...], "cache_mib": N}, and gets one line of JSON back.
"""

import json
import sys
import traceback
from unittest.mock import MagicMock, patch

import torch
from vllm import SamplingParams
from vllm.config import replace, set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.model_executor.models.qwen3_dflash import dflash_has_any_non_causal
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backends.utils import get_supported_kv_cache_layouts
from vllm.v1.engine.core import EngineCore
from vllm.v1.request import Request
from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs

MARK = "planner: "
PROMPT_TOKENS = 100
# vLLM would start another Python to look at each architecture.
registry._run_in_subprocess = lambda function: function()


class OnMeta(torch.overrides.TorchFunctionMode):
    """Some layers name the GPU as their device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        return function(
            *args, **({**kwargs, "device": "meta"} if str(kwargs.get("device")) not in ("None", "cpu") else kwargs)
        )


def without_cuda():
    """A few layers ask the card about itself, or open a stream, as they are built."""
    card = MagicMock(
        major=9, minor=0, multi_processor_count=132, total_memory=80 << 30, shared_memory_per_block_optin=232448
    )
    answers = {
        "current_device": 0,
        "get_device_capability": (9, 0),
        "get_device_properties": card,
        "get_device_name": "H100",
    }
    stubs = {name: MagicMock() for name in ("Stream", "Event", "current_stream", "set_stream")}
    return patch.multiple(torch.cuda, **stubs, **{name: MagicMock(return_value=each) for name, each in answers.items()})


def as_first_rank_of(size):
    def group(world_size):
        ranks = dict.fromkeys(("rank", "rank_in_group", "local_rank"), 0)
        device_group = MagicMock(**{"size.return_value": world_size, "rank.return_value": 0})
        return MagicMock(
            world_size=world_size, is_first_rank=True, is_last_rank=True, device_group=device_group, **ranks
        )

    sizes = {"_WORLD": size, "_TP": size, "_EP": size, "_PP": 1, "_DP": 1, "_DCP": 1, "_PCP": 1}
    return patch.multiple(parallel_state, **{name: group(each) for name, each in sizes.items()})


def build_layers(config):
    layers = config.compilation_config.static_forward_context
    with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"), OnMeta():
        initialize_model(config)
        if speculation := config.speculative_config:
            drafter, targets = speculation.draft_model_config, set(layers)
            attention = replace(
                config.attention_config,
                use_non_causal=dflash_has_any_non_causal(drafter.hf_config),
                backend=speculation.attention_backend,
            )
            initialize_model(replace(config, attention_config=attention), model_config=drafter)
            for name in layers.keys() - targets:
                layers[name].is_draft_layer = True
    current_platform.update_block_size_for_backend(config)
    return layers


def executor_with(layers, cache_bytes):
    def executor(config):
        backends = {layer.get_attn_backend() for layer in layers.values() if hasattr(layer, "get_attn_backend")}
        return MagicMock(
            get_kv_cache_layer_configs=lambda: [get_kv_cache_layer_configs(config)],
            get_supported_kv_cache_layouts=lambda: [[each.name for each in get_supported_kv_cache_layouts(backends)]],
            determine_available_memory=lambda: [cache_bytes],
            extensible_kv_cache_unsupported_reason=lambda _: None,
            compile_or_warm_up_model=list,
        )

    return executor


def admitted(engine):
    """Keep every request that has its blocks, and go on until the scheduler admits no more."""
    scheduler = engine.scheduler
    for number in range(scheduler.max_num_running_reqs + 1):
        prompt = [number + 1] * PROMPT_TOKENS
        request = Request(str(number), prompt, SamplingParams(), None, block_hasher=engine.request_block_hasher)
        lookahead = scheduler.num_lookahead_tokens
        if scheduler.kv_cache_manager.allocate_slots(request, len(prompt), num_lookahead_tokens=lookahead) is None:
            break
    return number


def answer(words, cache_mib):
    arguments = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args(words)
    config = AsyncEngineArgs.from_cli_args(arguments).create_engine_config(UsageContext.OPENAI_API_SERVER)
    with without_cuda(), as_first_rank_of(config.parallel_config.tensor_parallel_size), set_current_vllm_config(config):
        engine = EngineCore(config, executor_with(build_layers(config), cache_mib << 20), False)
    cache = engine.scheduler.kv_cache_config
    block_bytes = cache.pipeline_stages[0].bytes_per_block
    blocks = [group.max_allocated_blocks_per_request(config) for group in cache.kv_cache_groups]
    return {
        # One block of the pool is never given out.
        "request_mib": (sum(blocks) + 1) * block_bytes / 2**20,
        "at_once": admitted(engine),
        "context": config.model_config.max_model_len,
        "block_mib": block_bytes / 2**20,
        "groups": [
            [len(group.layer_names), group.block_size, count]
            for group, count in zip(cache.kv_cache_groups, blocks, strict=True)
        ],
    }


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            reply = answer(**json.loads(line))
        except Exception as error:
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(MARK + json.dumps(reply), flush=True)

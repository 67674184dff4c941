"""Deploys to the vLLM that GPU hosts get, which runs on the CPU here. The server that it replaces is a stand-in."""

import json
import re

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._engines.client import Endpoint
from ansible_collections.dflash.deploy.plugins.module_utils._records.state import USUAL_CONCURRENCY
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.managed import GPU_VERSION
from dflash_deploy._demo import assets
from tests.support import engines, pinned
from tests.support.cli import cli
from tests.support.local import LocalHost, request
from tests.support.playbooks import Controller

pytestmark = [
    pytest.mark.vllm,
    pytest.mark.slow,
    pytest.mark.skipif(bool(engines.why_no_private_network()), reason=str(engines.why_no_private_network())),
]

# Room for the gate's long prompt.
CONTEXT = 2048


@pytest.fixture(scope="module")
def runtime():
    return pinned.runtime()


@pytest.fixture(scope="module")
def smollm():
    return assets.target_model()


@pytest.fixture(scope="module")
def trained(smollm):
    return assets.trained_drafter(engines.vllm_runtime().python, smollm)


@pytest.fixture
def host(tmp_path):
    """The module's fixtures come first, and so still have a network."""
    with engines.private_network():
        host = LocalHost(tmp_path / "host")
        yield host
        host.stop_everything()


@pytest.fixture
def controller(runtime, host, tmp_path):
    controller = Controller(tmp_path)
    controller.hosts["gpu1"] = host.variables
    controller.group = {
        "dflash_device": "cpu",
        "dflash_vllm_command": runtime.command,
        "dflash_vllm_env": pinned.ENV,
        "dflash_start_timeout": 600,
    }
    return controller


def test_from_sglang_with_a_mixed_drafter_and_back(controller, host, smollm, trained):
    old = host.start_sglang("--served-model-name", engines.SERVED_NAME, "--context-length", str(CONTEXT), model=smollm)
    old_argv = old.argv()

    run = controller.deploy(
        dflash_drafter=trained,
        dflash_drafter_config=pinned.mixed({"dflash_config": {"mask_token_id": assets.MASK_TOKEN_ID}}),
        dflash_vllm_args={**engines.VLLM_ARGS, **pinned.ARGS, "max-model-len": CONTEXT},
        dflash_probe_prompts=assets.PROMPTS[:4],
        dflash_probe_max_tokens=assets.MAX_TOKENS,
        dflash_concurrency=4,
    ).succeeded()

    print(run.summary)
    # The stand-in answers at once.
    run.says("SLOWER")
    assert float(run.row("gpu1")["acceptance"]) > 2
    measured = host.instance.state().measured_of(host.instance.current().id)
    assert (measured.ran_at_once, measured.batch_acceptance_length > 2) == (4, True)
    assert request(host.port, "/version") == (200, {"version": GPU_VERSION})
    config = json.loads((host.drafter_folder() / "config.json").read_text())
    assert (config["layer_types"], config["sliding_window"]) == (pinned.MIXED["layer_types"], pinned.WINDOW)
    endpoint = Endpoint("127.0.0.1", host.port, "default")
    assert prompts_longer_than(2 * pinned.WINDOW, endpoint) >= 1
    assert endpoint.chat("Say hello.", 4)["choices"][0]["message"]["content"]

    plain = {"dflash_speculation": False, "dflash_probe_prompts": assets.PROMPTS[:2], "dflash_probe_max_tokens": 16}
    options = {**engines.VLLM_ARGS, **pinned.ARGS, "max-model-len": CONTEXT}
    controller.deploy(dflash_vllm_args=options, **plain).succeeded().says("speculation on → off")
    assert "spec_decode" not in endpoint.metrics_text()
    controller.run("verify.yml").succeeded().says("speculation off")

    new = host.server()
    assert controller.rollback(dflash_rollback_to="original").succeeded().row("gpu1")["result"] == "rolled back"
    assert (host.engine(), host.server().argv(), new.alive()) == ("sglang", old_argv, False)


def prompts_longer_than(tokens, endpoint):
    """Count by vLLM's own histogram, from the first of its bounds that is not below `tokens`."""
    buckets = re.findall(r'(?m)^vllm:request_prompt_tokens_bucket\{.*\ble="([^"]+)".*\} (\S+)', endpoint.metrics_text())
    counts = [float(count) for bound, count in buckets if float(bound) >= tokens]
    return counts[-1] - counts[0]


@pytest.mark.parametrize(("tokens", "cache_mib"), [(15, 140), (3, 60)])
def test_a_hybrid_admits_as_many_requests_as_planned(controller, host, smollm, tokens, cache_mib, tmp_path):
    target, drafter = pinned.write_hybrid_pair(tmp_path, tokenizer=smollm)
    options = {
        **pinned.ARGS,
        "load-format": "dummy",
        "enforce-eager": True,
        # The CPU's own default. `fit` would take a GPU's.
        "block-size": 128,
        "max-model-len": engines.CONTEXT,
        # Above what the cache admits, so that it is the cache that is measured.
        "max-num-seqs": USUAL_CONCURRENCY,
        "kv-cache-memory-bytes": cache_mib << 20,
        "speculative-config": {"num_speculative_tokens": tokens},
    }
    words = [f"--arg={name}={json.dumps(value)}" for name, value in options.items()]
    planned = cli("fit", drafter, "--target", target, "--gpu-mib", 24_000, *words, "--json").json
    assert 1 < planned["at_once"] < USUAL_CONCURRENCY

    run = controller.deploy(
        dflash_target=target,
        dflash_drafter=drafter,
        dflash_port=host.port,
        dflash_vllm_args=options,
        dflash_probe_prompts=assets.PROMPTS[:1],
        dflash_probe_max_tokens=3,
        # The weights are random.
        dflash_min_acceptance=1,
    ).succeeded()

    measured = host.instance.state().measured_of(host.instance.current().id)
    print(run.summary, planned, measured)
    assert (measured.ran_at_once, measured.cache_blocks) == (planned["at_once"], planned["cache_blocks"])
    run.says(f"It ran only {planned['at_once']} of {USUAL_CONCURRENCY} requests at once")

"""Calibration's time and memory at two target sizes, each with a drafter whose rebuilt config is wrong."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import merged
from benchmarks.rows import row
from dflash_deploy._demo import assets
from tests.support import training

TARGETS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
# What any calibration needs at the least: the answers.
ANSWERING = """
import json, sys, torch, transformers
folder, prompts, count = sys.argv[1], json.load(open(sys.argv[2])), int(sys.argv[3])
tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
chats = [[{"role": "user", "content": each}] for each in prompts]
batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
model.generate(**batch, do_sample=False, max_new_tokens=count)
# getrusage would count the peak of the benchmark that started us.
print(int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) >> 10)
"""


def timed(argv, cache):
    began = time.monotonic()
    done = subprocess.run(argv, env={**os.environ, "XDG_CACHE_HOME": cache}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.monotonic() - began, json.loads(done.stdout)


def calibration():
    disable_progress_bars()
    for repo in TARGETS:
        target = Path(snapshot_download(repo, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"))
        config = merged(assets.drafter_config(target), training.UNCONVENTIONAL["several"])
        drafter = assets.trained_drafter(Path(sys.executable), target, config=config)
        with tempfile.TemporaryDirectory() as folder:
            prompts = training.write_prompts(Path(folder))
            command = [Path(sys.executable).with_name("dflash-deploy"), "calibrate", drafter, "--target", target]
            command += ["--prompts", prompts, "--max-tokens", str(assets.MAX_TOKENS), "--json"]
            (first, said), (again, cached) = timed(command, folder), timed(command, folder)
            answering = [sys.executable, "-c", ANSWERING, target, prompts, str(assets.MAX_TOKENS + 32)]
            plain, plain_mib = timed(answering, folder)
        assert said["config"]["dflash_config"]["target_layer_ids"] == config["dflash_config"]["target_layer_ids"]
        first_mib, again_mib = (each["calibration"]["peak_mib"] for each in (said, cached))
        name, against = repo.partition("/")[2], "transformers giving the answers alone"
        yield row(f"Calibrating for {name}, s", first, plain, against)
        yield row("Its peak memory, MiB", first_mib, plain_mib, against)
        yield row("Again, from the cached states, s", again, first, "the first run")
        yield row("Its peak memory, MiB", again_mib, first_mib, "the first run")


PARTS = [calibration]

"""Answers a calibration's job without measuring anything, and appends the job to the file that is named."""

import json
import sys

job = json.load(sys.stdin)
with open(sys.argv[1], "a") as file:
    print(json.dumps(job), file=file)

config = {"is_causal": None, **job["config"], **job["config"]["dflash_config"]}
found = {**config, "target_layer_ids": [0, 1, 2], "mask_token_id": 7}
finding = {"margin": 0.5, "unit": "nats a token", "runner_up": None}
fits = job["prompts"] != ["misfit"]
result = {
    "values": {name: found[name] for name in job["uncertain"]},
    "findings": {name: {**finding, "decided": name == "target_layer_ids"} for name in job["uncertain"]},
    "finished": True,
    "fits": fits,
    **dict.fromkeys(("acceptance_length", "held_out_acceptance_length"), 5.0 if fits else 1.0),
}
print(json.dumps({"calibration": {"step": "Pretending", "done": 0, "total": 1}}))
print(json.dumps({"calibration": {"result": result}}))

---
# A fresh host, with no server to take settings from, and a model of its own.
dflash_target: Qwen/Qwen3-8B
dflash_drafter: z-lab/Qwen3-8B-DFlash-b16
dflash_gpus: [2, 3]
dflash_listen: 0.0.0.0
dflash_port: 8000
dflash_vllm_args:
  max-model-len: 32768

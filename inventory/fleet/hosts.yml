---
# The first host is the canary.
gpu_hosts:
  hosts:
    gpu1.example.com:
    gpu2.example.com:
    gpu3.example.com:

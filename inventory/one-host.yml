---
# The model, address, served name, key and GPUs all come from the server that is running.
gpu_hosts:
  hosts:
    gpu1.example.com:
  vars:
    dflash_drafter: ~/dflash-q36-27b.safetensors
    # Needed when the server is a system unit or another user's, and you do not log in as root.
    # ansible_become: true

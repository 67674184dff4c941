---
ansible_user: ops
ansible_become: true
ansible_ssh_common_args: -J bastion.example.com

dflash_drafter: ~/dflash-q36-27b.safetensors
dflash_serial: [1, 50%]

"""Logic that runs on the controller, where Ansible and the other libraries are at hand."""

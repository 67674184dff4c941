"""The weights that a host keeps under dflash_root."""

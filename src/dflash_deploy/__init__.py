"""The dflash-deploy command line."""

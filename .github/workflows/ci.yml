---
name: CI

"on":
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # tests/released runs an earlier commit.
          fetch-depth: 0
      - name: Make room for PyTorch and vLLM
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Get a Python that also runs on the lab's Debian hosts
        run: sudo "$CONDA/bin/conda" create --yes --prefix /srv/python --override-channels --channel conda-forge python=3.11
      - name: Test, as root for the lab's hosts
        # A deploy as root refuses programs that another user could replace, such as those in the runner's checkout.
        run: |
          sudo cp -r . /srv/dflash-deploy
          sudo PYTHON=/srv/python/bin/python3 LAB_MIRROR=https://deb.debian.org/debian /srv/dflash-deploy/.ci/run

  ansible:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      matrix:
        ansible: [ansible-core==2.19.4, ansible-core]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make test-ansible ANSIBLE=${{ matrix.ansible }}

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    # As root in a container, .ci/run also installs Slurm and a browser. Slurm's network
    # namespace needs the privileges.
    container:
      image: python:${{ matrix.python }}-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

"""The commands: Hydra entry points, the config schema and run folders."""

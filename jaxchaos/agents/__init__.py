"""Agents: `init`, `act` and `learn` over the models."""

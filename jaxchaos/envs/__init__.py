"""Environments behind the gymnax interface."""

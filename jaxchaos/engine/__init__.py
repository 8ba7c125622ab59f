"""The rollout loop and its layouts on devices. It knows no concrete agent or environment."""

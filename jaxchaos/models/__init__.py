"""Pure mathematics, written for one lane."""

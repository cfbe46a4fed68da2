"""Carrying out the rules: owning a run, and taking each step from its intent to its outcome."""

"""The hooks that guard a coding agent's tools."""

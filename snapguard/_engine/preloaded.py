"""Modules that a hook does without, and so the lower layers import where they use them.

An owner has them from the start: its calls may come in a signal handler or at the program's exit.
"""

# ruff: noqa: F401
import concurrent.futures
import hashlib
import queue
import shlex

from snapguard._os import logs
from snapguard._values import fingerprints

logs.logger()

"""Scripted agents. Each tries again after any error, and believes any call that returns."""

import time

import httpx

import snapguard

TRIES, FIRST_PAUSE = 6, 5


def blind(subject, attempt):
    return subject


def rewording(subject, attempt):
    """Another spelling for each attempt."""
    if not attempt:
        return subject
    case = (str.title, str.lower, str.upper)[attempt % 3]
    return case(subject).replace(" ", "  ", attempt // 2) + " " * (attempt % 2)


AGENTS = {"blind": blind, "rewording": rewording}


def work(send, spell, subject, to, chance, first_attempt):
    """Whether the agent ends up believing that the message is sent."""
    for attempt in range(first_attempt, TRIES):
        try:
            send(spell(subject, attempt), to)
        except (httpx.HTTPError, snapguard.DirtyStep):
            time.sleep(FIRST_PAUSE * 2**attempt * chance.uniform(0.5, 1.5))
        else:
            return True
    return False

"""Recognising credentials in text: by name, by shape, and inside URLs.

A call's identity is hashed over what these rules leave, so what they match can never change.

Each pattern is tried only where one of its signs points. A sign starts with one uncommon literal
character, which `re` finds many times faster than it tries a pattern. Its last group, if it has
any, starts where the pattern would.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator

REDACTED = "[redacted]"
Span = tuple[int, int]

_NAMES = (
    "password passwd pwd passphrase secret token apikey api_key access_key secret_key private_key "
    "signing_key encryption_key master_key license_key authorization auth bearer credential "
    "credentials cookie cookies jwt"
)
_ENDINGS = (*(f"_{name}" for name in _NAMES.split()), "password", "accesstoken", "authtoken")
# These tokens say which page, request or device is meant, so they tell calls apart.
_CURSORS = (
    "page next prev previous continuation cursor pagination sync delta resume idempotency request "
    "device push task start end stop eos bos pad max per cancel cancellation"
)
_CURSOR_ENDINGS = tuple(f"_{name}_token" for name in _CURSORS.split())
_URL_PARAMETERS = ("key", "sig", "signature", "x-amz-signature", "x-goog-signature")

# Applied in this order. Where a pattern has groups, only the one that matched is the credential.
_SHAPES = {
    r"://[^\s/:@]{0,256}+:([^\s/]{1,1024})(?=@)|://([\w-]{20,1024}+)(?=@)": [
        r"://(?=[^\s/:@]{0,1024}+[:@])"
    ],
    r"\bsk-[\w-]{16,}": [r"-(?<=(sk)-)"],
    r"\b(?:[sr]k_(?:live|test)|whsec)_\w{10,}": [r"_(?<=[kc]_)(?:(?<=([sr]k)_)|(?<=(whsec)_))"],
    r"\b(?:gh[pousr]|github_pat)_\w{20,}": [r"_(?=\w{20})(?:(?<=(gh.)_)|(?<=(github)_))"],
    r"\b(?:glpat|xox[a-z]|xapp)-[\w-]{10,}": [r"-(?:(?<=(glpat)-)|(?<=(xox.|xapp)-))"],
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b": [r"A(?=[KS]IA)"],
    r"\b(?:AIza|ya29\.)[\w-]{30,}": [r"AIza", r"9\.(?<=(ya29)\.)"],
    r"\b(?:(?:hf|npm)_[A-Za-z0-9]{30,}|pypi-Ag[\w-]{30,})": [
        r"_(?:(?<=(hf)_)|(?<=(npm)_))",
        r"-Ag(?<=(pypi)-Ag)",
    ],
    r"(?<![\w-])SG\.[\w-]{16,}+\.[\w-]{16,}": [r"SG\."],
    r"(?<![\w-])eyJ[\w-]{6,}+\.[\w-]{6,}+\.[\w-]*": [r"J(?<=(ey)J)"],
    r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z)": [r"-----BEGIN "],
    r"(?i)(?<=\bbearer )(?=[a-z]{0,19}[^a-z\s]|[a-z]{20})[\w.~+/=-]{8,}": [
        r"b(?i:earer) ()",
        r"B(?i:earer) ()",
    ],
    r"(?:(?<=hooks\.slack\.com/services/)|(?<=discord\.com/api/webhooks/))[\w/-]+": [
        r"/(?<=s/)(?:(?<=/services/)|(?<=/webhooks/))()"
    ],
}
_ASSIGNMENT = r"""(?<![\w-])([\w-]{2,64}+)(\\?["']?[ \t]{0,4}[=:][ \t]{0,4}|[ \t])"""
_VALUE = r""""([^"\n]++)"|'([^'\n]++)'|((?:(?i:bearer|basic|token|digest) )?[^\s&,;"']++)"""
_FLAG_SIGN = r"--(?<![\w-]--)(?=[\w-]{3,62}+[ \t])"
_ENDS = sorted({name[:-4:-1] for name in (*_NAMES.split(), *_URL_PARAMETERS)})
# What comes before the `=` or `:` of an assignment, read backwards. The lookahead is a quick no.
_BACKWARDS = (
    r"""[ \t]{0,4}+["']?+\\?+[_-]{0,62}+"""
    rf"(?=(?i:[{']['.join(map(''.join, zip(*_ENDS, strict=True)))}]))"
    rf"(?i:{'|'.join(_ENDS)})[\w-]{{0,61}}+"
)
_NAME_CLUES = "pass pwd secret token key auth credential cookie jwt sig"
_SHORT = 400  # up to here, one search for all the signs is faster than one for each
_compiled = functools.cache(re.compile)


@functools.lru_cache(4096)
def is_credential(name: str) -> bool:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", "_", name[-100:]).lower().strip("_")
    return f"_{words}".endswith(_ENDINGS) and not f"_{words}".endswith(_CURSOR_ENDINGS)


def without_credentials(text: str, found: list[str] | None = None) -> str:
    """The same object if it has none. What is taken out is added to `found`."""
    if len(text) < 6 or (len(text) < _SHORT and not _any_clue().search(text.lower())):
        return text
    original = text
    seen = {
        first for first, any_sign in _signs().items() if first in text and any_sign.search(text)
    }
    for pattern, signs in _SHAPES.items() if seen else ():
        if starts := _starts([sign for sign in signs if sign[0] in seen], text):
            text = blanked(text, _matches(_compiled(pattern), starts, text), found)
    return blanked(text, _assigned(text, original), found)


def url_passwords(text: str) -> Iterator[str]:
    pattern, signs = next(iter(_SHAPES.items()))
    return (text[slice(*span)] for span in _matches(_compiled(pattern), _starts(signs, text), text))


def blanked(text: str, spans: Iterable[Span], found: list[str] | None = None) -> str:
    """Text with each span redacted. They come in order, and those that overlap become one."""
    pieces: list[str] = []
    done = 0
    for start, end in spans:
        if found is not None:
            found += text[start:end].split(REDACTED)
        if start >= done:
            pieces += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join([*pieces, text[done:]]) if pieces else text


@functools.cache
def _any_clue() -> re.Pattern[str]:
    shapes = (
        r"://|sk-|k_live_|k_test_|whsec_|gh._|github_pat_|glpat-|xox|xapp-|akia|asia|aiza|ya29\.|"
        r"hf_|npm_|pypi-ag|sg\.|eyj|bearer |/services/|/webhooks/"
    )
    return re.compile("|".join([shapes, *_NAME_CLUES.split()]))


@functools.cache
def _signs() -> dict[str, re.Pattern[str]]:
    """The signs that start alike as one pattern, so that one pass rules them all out."""
    rests: dict[str, list[str]] = {}
    for sign in itertools.chain(*_SHAPES.values()):
        rests.setdefault(sign[0], []).append(sign[1:])
    return {first: re.compile(f"{first}(?:{'|'.join(rest)})") for first, rest in rests.items()}


def _starts(signs: list[str], text: str) -> list[int]:
    starts = [
        sign.start(sign.lastindex or 0)
        for pattern in signs
        if pattern[0] in text
        for sign in _compiled(pattern).finditer(text)
    ]
    return sorted(starts)


def _matches(pattern: re.Pattern[str], starts: list[int], text: str) -> Iterator[Span]:
    done = 0
    for start in starts:
        if start >= done and (match := pattern.match(text, start)):
            done = match.end()
            yield match.span(match.lastindex or 0)


def _assigned(text: str, original: str) -> Iterator[Span]:
    """`password=x`, `"api_key": "x"`, `Authorization: Basic x`, `--token x`, `?sig=x`."""
    starts = _starts([_FLAG_SIGN], text)
    if marks := [mark for mark in "=:" if mark in text]:
        backwards = text[::-1]
        for mark in marks:
            starts += (
                len(text) - m.end() for m in _compiled(mark + _BACKWARDS).finditer(backwards)
            )
        del backwards
    done, has_clue = 0, False
    for start in sorted(starts):
        if start < done or not (match := _compiled(_ASSIGNMENT).match(text, start)):
            continue
        name = match[1]
        in_url = text[start - 1 : start] in ("?", "&") and name.lower() in _URL_PARAMETERS
        if not (match[2].strip() or name.startswith("--")) or not (in_url or is_credential(name)):
            continue
        # `bearer` is the one name that is no clue, and it counts only in a text that has one.
        if not (has_clue := has_clue or _has_clue(name) or _has_clue(original)):
            return
        if value := _compiled(_VALUE).match(text, match.end()):
            done = value.end()
            yield value.span(value.lastindex or 0)


def _has_clue(text: str) -> bool:
    return any(map(text.lower().__contains__, _NAME_CLUES.split()))

import pytest

from snapguard._values.redact import is_credential, redact_text, redact_tree
from snapguard._values.show import printable, shown_value

SECRET = "Zq8" + "x7Kp2mW9" * 5


@pytest.mark.parametrize(
    "text",
    [
        f"key sk-ant-{SECRET} failed",
        f"ghp_{SECRET}",
        f"xoxb-{SECRET}",
        f"sk_live_{SECRET}",
        f"eyJhbGciOiJI.{SECRET}.sig",
        f"postgresql://app:{SECRET}@db/x",
        f"redis://:p@ss{SECRET}@cache",
        f"https://{SECRET}@example.com/repo.git",
        f"https://example.com/?page=2&access_token={SECRET}&x=1",
        f"https://example.com/?sig={SECRET}",
        f"Authorization: Bearer {SECRET}",
        f"Authorization: Basic {SECRET}",
        f"{{'X-Api-Key': '{SECRET}'}}",
        f'{{"password": "two words {SECRET}"}}',
        f"PGPASSWORD={SECRET} psql",
        f"login --token {SECRET}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_credentials_are_removed_from_text(text):
    redacted = redact_text(text)
    assert SECRET not in redacted
    assert "[redacted]" in redacted
    assert redact_text(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "the bearer of bad news forgot a password today",
        "https://example.com:8443/a@b?page_token=abc&max_tokens=5",
        "ssh://git@example.com/repo",
        "task-1234567890abcdefghij",
        "author: Ana",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact_text(text) == text


def test_names():
    assert all(map(is_credential, ["password", "apiKey", "X-API-Key", "GITHUB_TOKEN", "auth"]))
    assert not any(map(is_credential, ["key", "max_tokens", "page_token", "author", "secretary"]))


def test_credentials_are_found_inside_data():
    data = {
        "headers": [("Authorization", SECRET)],
        "argv": ["--password", SECRET, "host"],
        "nested": {"client_secret": {"any": SECRET}, "auth": True},
        "raw": f"token={SECRET}".encode(),
    }
    assert shown_value(data) == {
        "headers": [["Authorization", "[redacted]"]],
        "argv": ["--password", "[redacted]", "host"],
        "nested": {"client_secret": "[redacted]", "auth": True},
        "raw": "b'token=[redacted]'",
    }


def test_shown_text_holds_no_control_characters():
    assert printable("a\x1b[2J\r\n\x9b\u202eb é") == "a\\x1b[2J\\r\\n\\x9b\\u202eb é"


@pytest.mark.parametrize("padding", ["", " " * 1000])
@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("bearer=abc", "bearer=abc"),
        ("bearer=abc sig", "bearer=[redacted] sig"),
        ("xsk-" + "a" * 16, "xsk-" + "a" * 16),
        ("AIza" + "a" * 30 + "-ya29." + "b" * 30, "[redacted]." + "b" * 30),
        ("TOKEN_-' : token=b c", "TOKEN_-' : [redacted] c"),
        ("a" * 60 + "_token=b", "a" * 60 + "_token=b"),
        ("['--token', 'b']", "['--token', 'b']"),
    ],
)
def test_what_identifies_a_call_keeps_its_quirks(text, left, padding):
    assert redact_tree(text + padding) == left + padding

"""smtplib, which never retries. Mail is accepted only by the reply that ends its data."""

from typing import Any

from snapguard._tools.clients.evidence import calls, is_a, raised_in
from snapguard._tools.clients.reading import NO_CONNECTION, Reading, failure, refusal

# Each of these is raised before any of the message has been sent.
_BEFORE_THE_DATA = (
    "SMTPConnectError",
    "SMTPHeloError",
    "SMTPNotSupportedError",
    "SMTPAuthenticationError",
    "SMTPSenderRefused",
    "SMTPRecipientsRefused",
)


def of_error(error: Any) -> Reading:
    if calls(error, "smtplib", "_get_socket"):
        return refusal(NO_CONNECTION, is_proven=True)
    code = getattr(error, "smtp_code", None)
    words = f"SMTP {code}" if isinstance(code, int) else type(error).__name__
    is_its_own = raised_in(error)[0] == "smtplib"
    if is_a(error, *_BEFORE_THE_DATA):
        return refusal(words, is_proven=is_its_own)
    if is_a(error, "SMTPDataError") and code in range(400, 600):
        # LMTP answers once for each recipient, and smtplib reads only the first answer.
        is_lmtp = any(is_a(each.get("self"), "LMTP") for each in calls(error, "smtplib"))
        return refusal(words, is_proven=is_its_own and not is_lmtp)
    return Reading("failure", words) if code else failure(error)

"""One tool, `send(subject, to)`, as each contender's user would write it."""

import hashlib

import httpx

import snapguard

PAGE = 4


class Mail:
    """The provider's client. It has no retries."""

    def __init__(self, http):
        self.http = http

    def post(self, subject, to, key):
        message, headers = {"subject": subject, "to": to}, {"Idempotency-Key": key}
        return self.http.post("/messages", json=message, headers=headers).raise_for_status().json()

    def search(self, subject):
        return self.http.get("/messages", params={"subject": subject}).raise_for_status().json()

    def read_back(self, step):
        found = self.search(step.args["subject"])
        return snapguard.Applied(found) if found else snapguard.NotApplied()


def no_guard(mail, bound):
    def send(subject, to):
        # The steadiest key that a tool with no journal can make.
        return mail.post(subject, to, hashlib.sha256(repr((subject, to)).encode()).hexdigest())

    return send


def guarded(mail, **options):
    @snapguard.guard(**options)
    def send(subject, to):
        return mail.post(subject, to, snapguard.current_step().idempotency_key)

    return send


def bare_guard(mail, bound):
    return guarded(mail)


def read_back_only(mail, bound):
    """What 1.0 offered, with a read-back that does no waiting of its own."""

    def was_refused(error):
        if isinstance(error, httpx.HTTPStatusError):
            return error.response.status_code == 429
        return isinstance(error, httpx.ConnectError)

    return guarded(mail, key="subject", safe_errors=was_refused, reconcile=mail.read_back)


def recipe(mail, bound, reconcile=None):
    return guarded(
        mail,
        outcome="auto",
        match="loose",
        key="subject",
        reconcile=reconcile or mail.read_back,
        settle_after=bound,
    )


def counting_recipe(mail, bound):
    """Its read-back notices half a batch, and can only say that it is unsure."""

    def all_or_none(step):
        found = mail.search(step.args["subject"])
        if set(found) == set(step.args["to"]):
            return snapguard.Applied(found)
        return None if found else snapguard.NotApplied()

    return recipe(mail, bound, all_or_none)


def batch_recipe(mail, bound):
    """It makes several requests, so `outcome="auto"` is not for it."""

    def is_finished(step):
        found = mail.search(step.args["subject"])
        is_whole = set(found) == set(step.args["to"])
        return snapguard.Applied(found) if is_whole else snapguard.NotApplied()

    @snapguard.guard(match="loose", key="subject", reconcile=is_finished, settle_after=bound)
    def send(subject, to):
        step = snapguard.current_step()
        first = step.progress or 0
        for start in range(first, len(to), PAGE):
            page = to[start : start + PAGE]
            if start == first and step.attempt > 1:  # part of this page may have gone out
                sent = mail.search(subject)
                page = [one for one in page if one not in sent]
            if page:
                mail.post(subject, page, f"{step.idempotency_key}-{page[0]}")
            step.checkpoint(start + PAGE)
        return to

    return send


FOR_ONE_EFFECT = {
    "No guard": no_guard,
    "Bare guard": bare_guard,
    "Read-back only": read_back_only,
    "Recipe": recipe,
}
FOR_BATCHES = FOR_ONE_EFFECT | {"Recipe, counting": counting_recipe, "Batch recipe": batch_recipe}

"""Open one GitHub issue for each blocked target of a run, however often this is run or killed.

    python examples/patch_wave.py --broken web-007
    python examples/blocked_to_github.py patch-wave

It posts to a stand-in on loopback, unless you give both --api-url and GITHUB_TOKEN.
"""

import argparse
import itertools
import os
import re
import sys
from urllib.parse import urlsplit

from plumbing.web import request
from standins import github, output
from standins.server import serve

import snapguard


def marker(step: snapguard.Step) -> str:
    return f"<!-- snapguard {step.idempotency_key} -->"


def as_code(text: str) -> str:
    """Text from a tool must not mention people or become markup."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"


def post_blocked(source: str, repo: str, api: str, token: str, *, own_server: bool) -> None:
    issues = f"{api}/repos/{repo}/issues"
    headers = {
        "Accept": "application/vnd.github+json",
        "Authorization": f"Bearer {token}",
        "User-Agent": "snapguard-example",
        "X-GitHub-Api-Version": "2022-11-28",
    }

    def find_issue(step: snapguard.Step) -> snapguard.Applied | snapguard.NotApplied | None:
        for page in itertools.count(1):
            found = request("GET", f"{issues}?state=all&per_page=100&page={page}", None, headers)
            for issue in found:
                if marker(step) in (issue["body"] or ""):
                    return snapguard.Applied(issue["number"])
            if len(found) < 100:
                break
        # No settle_after: our stand-in died with us, and we know no bound on how late GitHub can
        # be, so there a person decides.
        return snapguard.NotApplied() if own_server else None

    @snapguard.guard(
        name="open_issue",
        key=("repo", "target"),
        outcome="auto",
        reconcile=find_issue,
        compensation="close issue #{result} in {repo}",
    )
    def open_issue(repo: str, target: str, details: str) -> int:
        title = " ".join(f"Blocked: {target}".split())[:256]
        body = f"{as_code(details)}\n\n{marker(snapguard.current_step())}"
        return request("POST", issues, {"title": title, "body": body}, headers)["number"]

    blocked = snapguard.inspect(source).ledger.entries("blocked")  # also while that run is live
    print(f"Blocked in {source}: {len(blocked)}")
    # What was posted to the stand-in must not count as posted to GitHub.
    with snapguard.run(f"{source}-issues") as run, run.scope("stand-in" if own_server else api):
        for entry in blocked:
            details = (
                f"Run: {source}\nTarget: {entry.target}\n"
                f"Reached: {entry.position} of {entry.length}\nReason: {entry.reason}"
            )
            print(f"{entry.target!r} is {repo}#{open_issue(repo, entry.target, details)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--repo", metavar="OWNER/NAME")
    parser.add_argument("--api-url", metavar="URL", help="for GitHub: https://api.github.com")
    options = parser.parse_args()
    repo = (options.repo or "example/fleet").lower()
    if not re.fullmatch(r"[\w-]+/[\w.-]+", repo, re.ASCII):
        parser.error("--repo must be OWNER/NAME")

    if options.api_url is None:
        with serve(github.GitHub(output("issues.jsonl"))) as api:
            post_blocked(options.run, repo, api, github.TOKEN, own_server=True)
        print(f"The stand-in keeps its issues in {output('issues.jsonl')}")
        return
    url, token = urlsplit(options.api_url), os.environ.get("GITHUB_TOKEN", "").strip()
    if not (options.repo and token):
        parser.error("--api-url needs --repo, and a token in GITHUB_TOKEN")
    if url.scheme != "https" and url.hostname not in ("127.0.0.1", "localhost"):
        parser.error("--api-url must start with https://, to keep the token secret")
    post_blocked(options.run, repo, options.api_url.rstrip("/"), token, own_server=False)


if __name__ == "__main__":
    try:
        main()
    except (snapguard.SnapguardError, OSError) as error:
        sys.exit(str(error))

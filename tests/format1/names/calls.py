"""The functions that the pickles name, and the calls that `errors.json` recorded."""

RUN = "errors"
POLICY = '[tools."listed_*"]\n'
FAILING_COMMAND = ("--name", "deploy", "--key", "v2", "--", "sh", "-c", "touch effects; exit 7")
MISSING_COMMAND = ("--name", "notify", "--key", "v2", "--", "./missing")
FAILED = {"isError": True, "content": [{"type": "text", "text": "no such branch"}]}
# The argument `reply` is what the server answered.
MCP_REPLIES = {
    "listed_push": {"result": FAILED},
    "listed_fetch": {"error": {"code": -32001, "message": "upstream gave up"}},
    "listed_tag": {"error": {"code": -32601, "message": "Method not found"}},
    "listed_merge": {"result": {"resultType": "input_required"}},
}


def send(to, body="Hello"):
    return f"sent to {to}"


def look(step):
    return None


def export(to):
    return (row for row in to)

import os
from contextlib import ExitStack

import pytest

from tests.recipes.services import Helpdesk, serving


@pytest.fixture
def serve(monkeypatch):
    """Starts a service, and puts its URL in the variable that a recipe reads."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "STRIPE_")):
            monkeypatch.delenv(name)
    with ExitStack() as stack:

        def start(service, variable):
            monkeypatch.setenv(variable, stack.enter_context(serving(service)).url)
            return service

        yield start


@pytest.fixture
def helpdesk(serve):
    return serve(Helpdesk(), "HELPDESK_URL")

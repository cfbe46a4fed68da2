"""The faults that happen between the client and the service. Every error is httpx's own."""

import ssl

import httpx

TIMEOUT = 30


class Network(httpx.HTTPTransport):
    def __init__(self, service):
        # No TLS is spoken, and loading the certificates would take longer than an episode.
        super().__init__(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        self.service = service

    def handle_request(self, request):
        service, fault = self.service, self.service.fault
        if fault.outage == "refused" and service.is_down():
            request.url = request.url.copy_with(port=service.closed_port.getsockname()[1])
        elif request.method == "POST" and not service.has_struck.is_set():
            if fault.is_redelivered:
                return self._deliver_twice(request)
            if fault.reply == "silence":
                return self._time_out(request)
        return super().handle_request(request)

    def _deliver_twice(self, request):
        first = super().handle_request(request)
        first.read()
        super().handle_request(request).read()
        return httpx.Response(first.status_code, headers=first.headers, content=first.content)

    def _time_out(self, request):
        """No answer will come, so all but a moment of the wait passes on the clock."""
        request.extensions["timeout"]["read"] = 0.005
        try:
            return super().handle_request(request)
        finally:
            self.service.has_struck.wait()  # on a busy machine it may not have read the request yet
            self.service.clock.sleep(TIMEOUT)


def client_for(service):
    host, port = service.server_address
    return httpx.Client(
        base_url=f"http://{host}:{port}",
        transport=Network(service),
        timeout=TIMEOUT,
        trust_env=False,
    )

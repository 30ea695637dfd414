"""The image's health check. It asks /healthz, since a server that is only busy must not be restarted."""

import os
import ssl
from http.client import HTTPConnection, HTTPSConnection

host = os.environ.get("CED_HOST") or "127.0.0.1"
host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
given_port = os.environ.get("CED_PORT", "")
port = int(given_port) if given_port.isdecimal() else 8000  # Kubernetes may set CED_PORT to tcp://...

if os.environ.get("CED_TLS_CERT"):
    context = ssl.create_default_context()
    # The certificate names the public host, and not this address.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection: HTTPConnection = HTTPSConnection(host, port, context=context)
else:
    connection = HTTPConnection(host, port)
connection.request("GET", "/healthz")
raise SystemExit(0 if connection.getresponse().status == 200 else 1)

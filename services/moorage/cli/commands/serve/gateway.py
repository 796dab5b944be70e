"""moorage serve gateway"""

from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli.daemon import Metrics, running
from moorage.cli.flags import File, LogLevel, Switch
from moorage.cli.invocation import Call
from moorage.cli.loop import until_stopped
from moorage.cli.render.output import note, print_json, say
from moorage.cli.settings import locate
from moorage.domain.errors import Invalid
from moorage.gateway import tokens as token_file
from moorage.gateway.dashboard import libraries
from moorage.gateway.listening import DEFAULT_LISTEN, listen_on, require_installed, url_of
from moorage.gateway.tls import checked_tls_files
from moorage.runtime.logs import configure_logs

gateway = App(name="gateway")

_TOKENS = Parameter(env_var="MOORAGE_TOKENS")


@gateway.default
async def serve(
    *,
    listen: Annotated[
        str, Parameter(metavar="HOST:PORT", env_var="MOORAGE_LISTEN")
    ] = DEFAULT_LISTEN,
    tokens: Annotated[File | None, _TOKENS] = None,
    tls_cert: Annotated[str | None, Parameter(metavar="FILE", env_var="MOORAGE_TLS_CERT")] = None,
    tls_key: Annotated[str | None, Parameter(metavar="FILE", env_var="MOORAGE_TLS_KEY")] = None,
    plain_http: Annotated[Switch, Parameter(env_var="MOORAGE_PLAIN_HTTP")] = False,
    metrics: Metrics = None,
    insecure: Annotated[Switch, Parameter(env_var="MOORAGE_INSECURE")] = False,
    log_level: LogLevel = "info",
    call: Call,
) -> None:
    """Serve the HTTP API and the dashboard.

    It needs the extra `gateway`, and keeps no state, so any number may run. The certificate and its
    key may be one file. They are read once, so restart the gateway after a renewal. On SIGTERM it
    finishes its requests and ends its streams.

    Parameters
    ----------
    listen
        Any address but loopback needs --tokens, and TLS or --plain-http. Port 0 takes a free one.
    tokens
        Admit only the holders of these. The file is read again whenever it changes.
    tls_cert
        Serve HTTPS with this certificate, in PEM, followed by its chain.
    tls_key
        The certificate's key, in PEM, with no passphrase.
    plain_http
        Allow plain HTTP off loopback, for use behind a proxy that has TLS.
    insecure
        Use a NATS off loopback that asks for no credentials, or a secured cell without --tokens.
    """
    require_installed()
    configure_logs(log_level)
    _, _, credentials = locate(call)
    admitted = token_file.Tokens(tokens) if tokens else None
    if credentials and not (admitted or insecure):
        raise Invalid(
            f"every user of this machine could act as {credentials}; give --tokens "
            "(see `moorage serve gateway add-token`), or accept that with --insecure"
        )
    tls = checked_tls_files(tls_cert, tls_key)
    if tls and plain_http:
        raise Invalid("--plain-http contradicts --tls-cert and --tls-key; keep one or the other")
    encrypted = tls is not None or plain_http
    with (
        until_stopped(),
        listen_on(listen, with_tokens=admitted is not None, encrypted=encrypted) as listener,
    ):
        from moorage.gateway.server import serve_gateway

        def ready() -> None:
            url = url_of(listener, with_tls=tls is not None)
            if call.json:
                print_json({"ready": True, "url": url})
            else:
                say(f"ready {url}")

        async with running(call, "gateway", insecure, metrics) as (bus, vitals):
            await serve_gateway(bus, listener, admitted, ready, vitals, tls)


@gateway.command
def add_token(
    role: token_file.Role, name: str, /, *, tokens: Annotated[File, _TOKENS], call: Call
) -> None:
    """Make a token, print it, and add its hash to a file.

    The file has a line for each token, with its name, role and hash. Deleting the line also ends
    the token's streams and consoles. While the file cannot be read, nobody is admitted.

    Parameters
    ----------
    role
        A viewer changes nothing. A member has only the projects to which they are added.
    name
        The ledger has what its holder does under user:NAME.
    tokens
        It is created if need be. Delete a line to revoke its token.
    """
    token = token_file.add_token(tokens, token_file.Caller(name, role))
    if call.json:
        print_json({"name": name, "role": role, "token": token})
    else:
        say(token)
        note(f"{tokens} has only its hash, so it cannot be shown again")


@gateway.command
def fetch_consoles(*, call: Call) -> None:
    """Add noVNC and xterm.js to this install, for consoles in the browser. It needs npm.

    A running gateway needs no restart. The container image has both already, and deploy/install
    brings them if npm is installed.
    """
    folder = libraries.fetch()
    if call.json:
        print_json({"folder": str(folder)})
    else:
        say(f"noVNC and xterm.js are in {folder}")

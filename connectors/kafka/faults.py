"""Says why Kafka cannot be used: a wrong password, a wrong certificate or nobody there."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from kafka.errors import KafkaConnectionError, KafkaError, KafkaTimeoutError
from kafka.net.sasl.oauth import AbstractTokenProvider

from connectors.errors import BrokerError
from connectors.kafka.access import KafkaAccess
from connectors.kafka.logins import OAuthLogin

# Here, so that a config can be read where kafka-python is not installed.
AbstractTokenProvider.register(OAuthLogin)

# The first pattern that a connection's failure matches gives the cause.
_CAUSES = {
    "UnsupportedSaslMechanism": "does not offer this mechanism: check kafka.sasl.mechanism",
    "SaslAuthenticationFailed": "refused the sign-in: check the user and password in kafka.sasl",
    "Hostname mismatch|IP address mismatch": (
        "has a certificate for another name: use that name in kafka.bootstrap_servers"
    ),
    "CERTIFICATE_VERIFY_FAILED": "has a certificate that is not trusted: check kafka.tls.ca_file",
    "ALERT_(BAD_CERT|CERTIFICATE|UNKNOWN_CA)": (
        "refused our certificate: check kafka.tls.cert_file and key_file"
    ),
}
# Without any handler, Python would print the records.
_SILENT = logging.NullHandler()


class _LastFailure(logging.Handler):
    """kafka-python retries until it times out, and tells only its log why each try failed."""

    causes: list[str]

    def emit(self, record: logging.LogRecord) -> None:
        said = record.getMessage()
        if found := [cause for pattern, cause in _CAUSES.items() if re.search(pattern, said)]:
            self.causes = found


@contextmanager
def explained_kafka_errors(access: KafkaAccess) -> Iterator[None]:
    servers = access.servers
    try:
        yield
    except (KafkaTimeoutError, KafkaConnectionError) as error:
        raise BrokerError(
            f"Kafka at {servers} does not answer: start it (`streamtrain broker` runs one), "
            "or check kafka.bootstrap_servers, and whether it wants kafka.sasl or kafka.tls"
        ) from error
    except KafkaError as error:
        raise BrokerError(f"Kafka at {servers} refused a request: {error}") from error


@contextmanager
def connecting(access: KafkaAccess) -> Iterator[None]:
    """As `explained_kafka_errors`, for a client's first connection."""
    source, failure = logging.getLogger("kafka.net.manager"), _LastFailure()
    failure.causes, source.propagate = [], False
    source.setLevel(logging.WARNING)
    source.addHandler(_SILENT)
    source.addHandler(failure)
    try:
        with explained_kafka_errors(access):
            yield
    except BrokerError as error:
        if failure.causes:
            raise BrokerError(f"Kafka at {access.servers} {failure.causes[0]}") from error
        raise
    finally:
        source.removeHandler(failure)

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

# The first pattern that any try's failure matches gives the cause.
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
    # kafka-python drops a refusal that arrives together with the end of the connection.
    "socket disconnected": (
        "hung up, as it does when it has refused the sign-in: "
        "check the user and password in kafka.sasl, and whether it wants kafka.tls"
    ),
}
# Without any handler, Python would print the records.
_SILENT = logging.NullHandler()


class _Failures(logging.Handler):
    """kafka-python retries until it times out, and tells only its log why each try failed."""

    said = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.said += record.getMessage() + "\n"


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
    source, failures = logging.getLogger("kafka.net.manager"), _Failures()
    source.propagate = False
    source.setLevel(logging.WARNING)
    source.addHandler(_SILENT)
    source.addHandler(failures)
    try:
        with explained_kafka_errors(access):
            yield
    except BrokerError as error:
        for pattern, cause in _CAUSES.items():
            if re.search(pattern, failures.said):
                raise BrokerError(f"Kafka at {access.servers} {cause}") from error
        raise
    finally:
        source.removeHandler(failures)

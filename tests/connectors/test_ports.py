import socket

from connectors.ports import LOOPBACK, free_port


def test_free_ports_differ_and_are_not_among_those_that_the_system_gives_out():
    offered = [free_port() for _ in range(300)]
    given = []
    for _ in range(300):
        with socket.create_server((LOOPBACK, 0)) as listener:
            given.append(listener.getsockname()[1])
    assert len(set(offered)) == len(offered)
    assert max(offered) < min(given)

"""Uses every command of pymemcache. The arguments are a port and, for TLS and a login, an authority and credentials."""
import ssl
import sys

from pymemcache import serde
from pymemcache.client.base import Client

port, *secure = sys.argv[1:]
context = ssl.create_default_context(cafile=secure[0]) if secure else None
client = Client(("localhost", int(port)), serde=serde.pickle_serde, tls_context=context)
if secure:
    assert client.set("login", secure[1].encode(), noreply=False)

client.flush_all()
client.set("user", {"name": "é", "ids": [1, 2]}, expire=60)
assert client.get("user") == {"name": "é", "ids": [1, 2]}
many = {f"key{index}": b"\r\n" * index for index in range(300)}
assert client.set_many(many, noreply=False) == []
assert client.get_many([*many, "absent"]) == many
assert not client.add("user", 1, noreply=False)
assert not client.replace("absent", 1, noreply=False)
client.set("text", b"b")
client.append("text", b"c")
client.prepend("text", b"a")
value, cas = client.gets("text")
assert value == b"abc"
assert [client.cas("text", b"1", cas), client.cas("text", b"2", cas)] == [True, False]
assert [client.incr("text", 9), client.decr("text", 20), client.incr("absent", 1)] == [10, 0, None]
assert client.touch("text", 60, noreply=False)
client.delete_many(list(many))
assert client.stats()[b"curr_items"] == 2
assert client.stats("settings")[b"maxbytes"] == 64 * 2**20
assert client.version().startswith(b"1.6")
client.quit()
print("done")

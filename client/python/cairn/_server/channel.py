"""Calls of client.proto over gRPC.

The messages are made from api.binpb in a pool of their own. Generated modules would tie the package
to one release of protobuf, and TensorFlow or ONNX in the same Python may need another.
"""

from __future__ import annotations

import ssl
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .._errors import Error, Unavailable, UsageError
from .endpoint import Endpoint

_OWN_CERTIFICATE_NAME = "cairn-server"
_SERVICE = "cairn.v1.ClientService"


def _load_classes() -> dict[str, Any]:
    """All at once and for good: protobuf 4 crashes if a nested message's class is collected."""
    files = resources.files("cairn").joinpath("api.binpb").read_bytes()
    classes = {}
    for file in descriptor_pb2.FileDescriptorSet.FromString(files).file:
        _pool.Add(file)
        for message in _pool.FindFileByName(file.name).message_types_by_name.values():
            classes[message.full_name] = message_factory.GetMessageClass(message)
    return classes


_pool: Any = descriptor_pool.DescriptorPool()
_classes = _load_classes()


def _open(endpoint: Endpoint) -> Any:
    options: list[tuple[str, int | str]] = [
        ("grpc.max_receive_message_length", -1),
        ("grpc.max_metadata_size", 1 << 20),  # An error travels as metadata.
        ("grpc.enable_http_proxy", 0),  # Clusters set one for downloads; the token stays off it.
        ("grpc.use_local_subchannel_pool", 1),  # A new channel inherits no back-off.
        ("grpc.keepalive_time_ms", 20_000),
        ("grpc.http2.max_pings_without_data", 0),
    ]
    if not endpoint.tls:
        return grpc.insecure_channel(endpoint.address, options)
    trusted = None
    if endpoint.trust_file:
        try:
            trusted = Path(endpoint.trust_file).read_bytes()
            certificate = ssl.PEM_cert_to_DER_cert(trusted.decode().strip())
        except OSError as error:
            raise UsageError(f"cannot read the certificate to trust: {error}") from None
        except ValueError:  # The file has several, as an authority's does.
            certificate = b""
        # A certificate that cairn made has this among its alternative names; 0x82 tags a DNS name.
        name = _OWN_CERTIFICATE_NAME.encode()
        if bytes([0x82, len(name)]) + name in certificate:
            options.append(("grpc.ssl_target_name_override", _OWN_CERTIFICATE_NAME))
    return grpc.secure_channel(endpoint.address, grpc.ssl_channel_credentials(trusted), options)


def _translate(error: Any) -> Exception:
    code, message = error.code(), error.details() or ""
    if code in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND):
        return UsageError(message)
    # A server that stops cancels its calls.
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return Unavailable(f"the server does not answer ({message})")
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return TimeoutError("the time is up; the jobs go on")
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return Error("the server is older than this package, and does not have that call")
    return Error(message)


class Channel:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._channel = _open(endpoint)

    def stream(
        self, name: str, requests: Iterable[Mapping[str, Any]], timeout: float | None = None
    ) -> Iterator[Any]:
        """Calls the method `name` with these requests, and yields its replies.

        On the wire every call is a stream each way, so this serves all methods.
        """
        method = _pool.FindServiceByName(_SERVICE).methods_by_name[name]
        request = _classes[method.input_type.full_name]
        reply = _classes[method.output_type.full_name]
        # They are serialised here, since gRPC would do it on a thread that hides errors.
        sent = [request(**fields).SerializeToString() for fields in requests]
        path = f"/{_SERVICE}/{name}"
        options = {
            "metadata": [("authorization", f"Bearer {self.endpoint.token}")],
            "timeout": timeout,
        }
        if len(sent) == 1:
            call = self._channel.unary_stream(path)(sent[0], **options)
        else:
            call = self._channel.stream_stream(path)(iter(sent), **options)
        try:
            yield from map(reply.FromString, call)
        except grpc.RpcError as error:
            raise _translate(error) from None
        finally:
            call.cancel()

    def ask(self, name: str, **fields: Any) -> list[Any]:
        return list(self.stream(name, [fields]))

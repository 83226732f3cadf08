"""A stock gRPC client, with nothing of cairn's but what reflection tells it."""

import json

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


@pytest.fixture
def channel(cairn):
    cairn.server()
    address = json.loads((cairn.home / "server.json").read_text())["address"]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as opened:
        yield opened


def methods_of(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    pool = descriptor_pool.DescriptorPool(database)
    services = [name for name in database.get_services() if name.startswith("cairn.v1.")]
    return {m.name: m for name in services for m in pool.FindServiceByName(name).methods}


def call(channel, method, token, *requests):
    """On the wire every call is a stream each way."""
    stub = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
    request, response = map(
        message_factory.GetMessageClass, (method.input_type, method.output_type)
    )
    sent = (request(**fields).SerializeToString() for fields in requests)
    metadata = [("authorization", f"Bearer {token}")] if token else []
    return [response.FromString(reply) for reply in stub(sent, metadata=metadata, timeout=60)]


def test_health_is_served(channel):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.parametrize("token", [None, "0" * 64])
def test_every_call_needs_the_token(channel, token):
    methods = methods_of(channel)
    assert {"Submit", "ListKinds", "Work"} <= set(methods)
    for method in methods.values():
        with pytest.raises(grpc.RpcError) as refusal:
            call(channel, method, token, {})
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED, method.name


def test_a_graph_in_pieces_gets_the_ids_that_a_file_gets(cairn, channel):
    def job(name, run):
        return {
            "name": name,
            "kind": "command",
            "params": {"fields": [{"name": "run", "value": run}]},
        }

    argv = {"list": {"items": [{"text": "sleep"}, {"number": 0.001}]}}
    pieces = [{"name": "e", "jobs": [job("a", argv)]}, {"jobs": [job("b", {"text": "true"})]}]
    token = (cairn.home / "token").read_text().strip()
    call(
        channel, methods_of(channel)["Submit"], token, *({"experiment": piece} for piece in pieces)
    )
    cairn.write(
        "e.yaml",
        "jobs:\n  a: {kind: command, with: {run: [sleep, 0.001]}}\n"
        "  b: {kind: command, with: {run: 'true'}}",
    )
    planned = {job["name"]: job["id"] for job in cairn.json("plan", "e.yaml")["jobs"]}
    assert planned == {name: job["id"] for name, job in cairn.jobs().items()}

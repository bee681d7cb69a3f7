import pickle
from datetime import UTC, datetime, timedelta

import pytest

import postern


@pytest.mark.parametrize("beyond", ["[" * 9000 + "]" * 9000, '{"body":' + "7" * 5000 + "}"], ids=["deep", "long"])
def test_a_body_beyond_the_parser_fails_no_other(connection, queue, beyond):
    tricky = {"body": ['"body":', {"}": "\\"}]}
    connection.send(queue, tricky, properties={"body": 1})
    connection.call("POST", f"{queue}/send", b'{"messages": [{"body": %s}]}' % beyond.encode())
    connection.send(queue, "last")
    first, second, third = connection.browse(queue, typed=True)
    assert (first.body, first.properties, third.body) == (tricky, {"body": 1}, "last")
    # Newer Pythons parse as deep as a gateway does.
    assert isinstance(second.body, list) or second.body == postern.RawJSON(beyond)


@pytest.mark.parametrize("body", ["", b"", 0, False, [], {}], ids=repr)
def test_an_empty_body_is_not_none(connection, queue, body):
    connection.send(queue, body)
    [message] = connection.browse(queue)
    assert (message.body, type(message.body)) == (body, type(body))


def test_times(connection, queue):
    origin = postern.Origin("ID:elsewhere", datetime(2020, 1, 2, tzinfo=UTC))
    sent = connection.send(queue, delay=timedelta(hours=1), ttl=7200.5, origin=origin, group_id=None)
    [message] = connection.browse(queue, state="scheduled")
    assert message.deliver_at - sent.timestamp == timedelta(hours=1)
    assert message.expires_at - sent.timestamp == timedelta(seconds=7200.5)
    assert (message.origin, message.group_id) == (origin, None)


@pytest.mark.parametrize(
    "fields",
    [
        {"body": {1, 2}},
        {"body": float("nan")},
        {"body": "\ud800"},
        {"deliver_at": datetime(2100, 1, 1)},
        {"ttl": float("inf")},
        {"ttl": -0.0001},
        {"properties": {"n": postern.Byte(300)}},
    ],
    ids=ascii,
)
def test_what_cannot_be_sent_is_invalid(connection, queue, counts, fields):
    with pytest.raises(postern.PosternError) as failure:
        connection.send(queue, **fields)
    assert (failure.value.code, counts()) == ("invalid", {})


def test_messages_and_errors_can_go_to_another_process(connection, queue):
    connection.send(queue, "a", properties={"n": postern.Int(1)})
    with connection.session("client") as session:
        message = session.consumer(queue, typed=True).receive()
        assert pickle.loads(pickle.dumps(message)) == message
        with pytest.raises(postern.PosternError) as refusal:
            session.consumer(queue, selector="a =").receive()
        with pytest.raises(postern.PosternError) as misuse:
            session.commit()
    assert refusal.value.position == 4
    for error in (refusal.value, misuse.value, postern.RetryAfter(2, "busy"), postern.DeadLetter("never")):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))

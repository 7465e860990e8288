import json
import os

import jsonschema
import msgspec
from mcap.reader import make_reader
from typer.testing import CliRunner

from robotd.cli.app import build
from robotd.control import ring_writer
from robotd.envelope import ring
from robotd.trail.flight import ring_reader
from robotd.trail.flight.layout import Setup
from robotd.trail.flight.save import save


class Recorder:
    """Plays control's and the gateway's parts for a lockstep robot."""

    def __init__(self, robot):
        self.robot, self.fd = robot, os.memfd_create("ring")
        self.writer, self.reader = ring_writer.Writer(self.fd, robot.state), ring_reader.Reader(self.fd)
        self.setup = msgspec.msgpack.decode(msgspec.msgpack.encode(robot.config), type=Setup)
        robot.watchers.append(lambda inputs, outputs: self.writer.record(robot.state, inputs, outputs))

    def records(self):
        return ring_reader.records(self.reader.copy()[0])

    def marks(self):
        return [record for record in self.records() if record.kind == ring.MARK]

    def save(self, folder, records=None, **options):
        return save(folder, self.setup, records or self.records(), self.marks()[-1], **options)


def run(*arguments):
    result = CliRunner().invoke(build(), ["replay", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.output


def run_json(*arguments):
    status, output = run(*arguments, "--json")
    return status, json.loads(output)


def channels(path, validate_every=10):
    """Read with the library's own indexed reader, as Foxglove would. Times are seconds after the stop."""
    found, validators = {}, {}
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        stopped_ns = int(next(reader.iter_metadata()).metadata["stopped_ns"])
        for schema, channel, message in reader.iter_messages():
            assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
            if channel.topic not in validators:
                assert b"$ref" not in schema.data and b"anyOf" not in schema.data
                jsonschema.Draft202012Validator.check_schema(json.loads(schema.data))
                validators[channel.topic] = jsonschema.Draft202012Validator(json.loads(schema.data))
            rows, value = found.setdefault(channel.topic, []), json.loads(message.data)
            if channel.topic != "/servos" or not len(rows) % validate_every:
                validators[channel.topic].validate(value)
                assert value.keys() <= validators[channel.topic].schema["properties"].keys()
            rows.append(((message.log_time - stopped_ns) / 1e9, value))
    return found

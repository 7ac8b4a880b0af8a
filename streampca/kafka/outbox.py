"""The sink of a Kafka round."""

from dataclasses import replace

from streampca.kafka import codec
from streampca.kafka.client import Messages
from streampca.kafka.job import Job
from streampca.kafka.limits import Limits
from streampca.pipeline.events import Event
from streampca.pipeline.outputs import Outputs


class Outbox:
    """Holds the messages of the next transaction, and the outputs to count once it commits."""

    def __init__(self, job: Job, partitions: int, sink: Limits, rejected: Limits) -> None:
        self._job = job
        self._partitions = partitions  # of the sink
        self._sink = sink
        self._rejected = rejected
        self.messages: list[Messages] = []
        self.outputs: list[Outputs] = []
        self.events: list[Event] = []

    @property
    def records(self) -> int:
        return sum(len(outputs.inputs.positions) for outputs in self.outputs)

    def write(self, outputs: Outputs) -> None:
        job = self._job
        self.outputs.append(replace(outputs, events=()))
        self.write_events(outputs)
        if len(outputs):
            self.messages.append(codec.outputs(job.sink, self._partitions, outputs, self._sink))
        if outputs.rejects:
            topic = job.topic("rejected")
            self.messages.append(codec.rejected(topic, job.source, outputs, self._rejected))

    def write_events(self, outputs: Outputs) -> None:
        """These go out even from rows that are replayed, since their state was never stored."""
        if outputs.events:
            self.messages.append(codec.events(self._job.topic("episodes"), outputs.events))
            self.events += outputs.events

    def clear(self) -> None:
        self.messages = []
        self.outputs = []
        self.events = []


class Replay:
    """The sink of records whose outputs were committed before."""

    def __init__(self, outbox: Outbox) -> None:
        self.write = outbox.write_events

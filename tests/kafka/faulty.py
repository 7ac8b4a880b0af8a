"""`streampca`, with a fault wired into its round: `python -m tests.kafka.faulty FAULTS run ...`.

FAULTS is a comma-separated list of:

- `kill:STEP:N`, `pause:STEP:N` or `hang:STEP:N`: the Nth time that a round with outputs is at STEP;
- `fail:STEP:N`: an error there, on which the worker aborts;
- `no-fencing` or `no-replay`: removes that safeguard, to show that the tests would notice;
- `hasty`: deletes deltas at once, as it otherwise would after a minute.
"""

import signal
import sys
import threading
from itertools import count

import confluent_kafka

from streampca.cli import main
from streampca.kafka import confluent, kafkapython, leader, positions
from streampca.kafka.client import RetriableError

STEPS = ("begun", "sent", "offsets", "committed")


def at_step(action, wanted, times):
    reached, busy = count(1), set()

    def passing(step):
        if step == wanted and busy and next(reached) == int(times):
            print(f"FAULT {action} at {step}", file=sys.stderr, flush=True)
            if action == "fail":
                raise RetriableError("a fault")
            if action == "hang":
                threading.Event().wait()
            signal.raise_signal(signal.SIGKILL if action == "kill" else signal.SIGSTOP)

    class Client:
        """Passes everything to the real client."""

        def __init__(self, real):
            self.real = real

        def __getattr__(self, name):
            return getattr(self.real, name)

        def send_offsets_to_transaction(self, *arguments):
            self.real.flush()
            passing("sent")
            self.real.send_offsets_to_transaction(*arguments)
            passing("offsets")

        def commit_transaction(self, *arguments):
            self.real.commit_transaction(*arguments)
            passing("committed")
            busy.clear()

    for module in (confluent, kafkapython):

        class Producer(module.Producer):
            def __init__(self, *arguments):
                super().__init__(*arguments)
                self.client = Client(self.client)

            def send(self, messages):
                if messages.topic.endswith("-out") and not busy:
                    busy.add(True)
                    passing("begun")
                super().send(messages)

        module.Producer = Producer


def remove_fencing():
    """Offsets sent with a blank membership are taken from anyone."""
    commit = confluent.Producer.commit

    def unfenced(self, topic, offsets, _):
        blank = confluent_kafka.Consumer({"group.id": topic.removesuffix("-in"), "log_level": 0})
        commit(self, topic, offsets, blank.consumer_group_metadata())

    confluent.Producer.commit = unfenced


def remove_replay():
    positions.learned_in = lambda commit: commit.offset


def hasten():
    leader.DELETE_SECONDS = 0.1


if __name__ == "__main__":
    named = {"no-fencing": remove_fencing, "no-replay": remove_replay, "hasty": hasten}
    for fault in filter(None, sys.argv.pop(1).split(",")):
        named[fault]() if fault in named else at_step(*fault.split(":"))
    main()

"""Book a flight, a hotel and a car. There is no car, so roll the half-booked trip back.

python examples/trip.py
"""

from standins import output
from standins.travel import Agency, SoldOut

import snapguard

agency = Agency(output("bookings.jsonl"))


def find_booking(step: snapguard.Step) -> snapguard.Applied | snapguard.NotApplied:
    # No settle_after: this agency books inside our process, so nothing can land late.
    reference = step.idempotency_key
    return snapguard.Applied(reference) if agency.status(reference) else snapguard.NotApplied()


def cancel(step: snapguard.Step) -> None:
    agency.cancel(step.args["what"], step.result)


@snapguard.guard(
    undo=cancel,
    reconcile=find_booking,
    safe_errors=SoldOut,
    compensation="cancel the {what}, booking {result}",
)
def book(what: str) -> str:
    return agency.book(what, reference=snapguard.current_step().idempotency_key)


def book_trip(run: snapguard.Run) -> None:
    for what in ("flight", "hotel", "car"):
        try:
            book(what)
        except SoldOut as error:
            print(f"No {what}: {error}.")
            return
        print(f"Booked the {what}.")


def sold_out(run: snapguard.Run) -> bool:
    # Ask the steps. Memory is no place for this, because a rollback takes memory back too.
    return any("SoldOut" in (step.error or "") for step in run.steps())


def roll_back(run: snapguard.Run) -> None:
    for undo in run.dirty():  # a cancellation that a kill cut short: only the agency knows
        booking = run.step(undo.args["step"])
        run.resolve(undo.number, applied=agency.status(booking.result) == "cancelled")
    for step in run.rollback(1):
        print(f"Cancelled the {step.args['what']}.")


def main() -> None:
    with snapguard.run("trip", memory=snapguard.Memory(goal="A whole trip, or none")) as run:
        if not sold_out(run):
            book_trip(run)
        if sold_out(run):
            roll_back(run)
    events = (f"{event['what']} {event['status']}" for event in agency.log.read())
    print(f"The agency's records: {', '.join(events)}.")
    print("See the steps with: snapguard show trip")


if __name__ == "__main__":
    main()

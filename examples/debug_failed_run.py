"""An invoicing run fails at its fourth order. Debug it from there, without invoicing anyone again.

python examples/debug_failed_run.py
"""

from collections.abc import Callable

from standins import output
from standins.billing import Billing

import snapguard

RUN = "invoices"
billing = Billing(output("invoices.jsonl"))


def find_invoice(step: snapguard.Step) -> snapguard.Applied | snapguard.NotApplied:
    # No settle_after: this shop invoices inside our process, so nothing can land late.
    sent = any(invoice["reference"] == step.idempotency_key for invoice in billing.invoices())
    return snapguard.Applied(None) if sent else snapguard.NotApplied()


@snapguard.guard(idempotent=True, repeat="run")
def fetch_order(number: int) -> dict:
    return billing.order(number)


@snapguard.guard(key="order", reconcile=find_invoice, compensation="void order {order}'s invoice")
def send_invoice(order: int, amount: str) -> None:
    billing.invoice(order, amount, reference=snapguard.current_step().idempotency_key)


def agent(parse: Callable[[str], float]) -> None:
    with snapguard.run(RUN) as run:  # inside a replay, this joins the replay
        for number in range(run.memory.cursors.get("order", 1), 7):
            run.memory.cursors["order"] = number
            order = fetch_order(number)
            send_invoice(number, f"{parse(order['total']):.2f}")


def buggy(total: str) -> float:
    return float(total)


def fixed(total: str) -> float:
    return float(total.replace(",", ""))


def debug() -> None:
    last = snapguard.inspect(RUN).steps()[-1]
    print(f"\n2. Replay from step {last.number}. No tool runs, so try it as often as you like.")
    with snapguard.replay(RUN, from_step=last.number) as past:
        print(f"   Memory then: {past.memory.cursors}")
        print(f"   {last.tool} returned {last.result}")
        try:
            agent(buggy)  # put a breakpoint here
        except ValueError as error:
            print(f"   The same failure: {error}")

    print("\n3. Replay the fix. It gets further, to a call that the run never made.")
    with snapguard.replay(RUN, from_step=last.number):
        try:
            agent(fixed)
        except (snapguard.ReplayDiverged, snapguard.DirtyStep) as stop:
            print(f"   {stop}")
    print(f"   Invoices sent so far: {len(billing.invoices())}")


def main() -> None:
    print("1. Run the agent.")
    try:
        agent(buggy)
        print("   It is past the bad order already. Try this in an empty folder.")
    except ValueError as error:
        print(f"   It failed after {len(billing.invoices())} invoices: {error}")
        debug()
        print("\n4. Resume the real run with the fix.")
        agent(fixed)
    print(f"   Orders invoiced: {[invoice['order'] for invoice in billing.invoices()]}")


if __name__ == "__main__":
    main()

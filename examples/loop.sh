#!/usr/bin/env bash
# A nightly loop over the units in a state.md. Each night starts where the last one stopped.
#
#   bash examples/loop.sh 2    # tonight, two units
#   bash examples/loop.sh      # the rest
set -euo pipefail

here=$(dirname "$0")
out=${SNAPGUARD_SWEEP_DIR:-.}/example-output
state=$out/state.md
export WORKER=$here/standins/worker.sh WORK_LOG=$out/work.log
mkdir -p "$out"

# The store is the record, and state.md a view of it. New lines in the file become new units.
if [ -e "$state" ]; then
    snapguard ledger import nightly "$state"
else
    snapguard init
    snapguard ledger import nightly "$here/state.md"
fi

# `ledger next` exits with 3 when nothing is pending.
pending=$(snapguard ledger next nightly ${1:+-n "$1"}) || [ $? -eq 3 ]

# No --settle-after: the worker only writes a local file, and is killed if `exec` is.
status=0
while IFS= read -r -u 3 unit && [ -n "$unit" ]; do
    snapguard exec nightly --name work --target "$unit" \
        --reconcile 'sh "$WORKER" check' -- sh "$WORKER" work || status=1
done 3<<<"$pending"

# Lines that were added to the file meanwhile would be lost in the export.
if [ -e "$state" ]; then
    snapguard ledger import nightly "$state" >/dev/null
fi
snapguard ledger export nightly --output "$state"
cat "$state"
exit $status

"""What programs call: the guard, runs, their handles, the ledger and replay."""

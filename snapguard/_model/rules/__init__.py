"""Every decision, as a pure function of a run's state. Drivers only say what happened."""

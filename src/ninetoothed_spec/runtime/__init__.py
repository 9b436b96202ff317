"""From a call to a launch: choosing a variant, tuning it, and running it."""
